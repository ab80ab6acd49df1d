"""From each earlier model format to the values of the present one.

A migration spells out every name and number, so that it does not change when the code does.
Format 1 nested its header, and gave an array as the name of its file.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..compute.core.archive import Archive, Value
from ..compute.core.runtime import Array
from ..compute.methods.atlas.label_classes import classes_of

_MAX_PRIOR = 6.0
"""Format 1 silenced the prior where both classifiers were sure and had proved reliable. Now the
prior's weights stay under this multiple of the classifiers'."""


def from_format_1(model: Mapping[str, Any], arrays: Mapping[str, Array]) -> dict[str, Value]:
    archive = Archive()
    archive.put(**_picked(model, "method summary structures pixel unit channels tps_scale"))
    archive.put(spacing=np.array(model["spacing"], float), direction=arrays.get(model["direction"]))
    (archive / "names").put(**model["names"])
    migrate = {"manifold": _manifold, "asm": _asm, "atlas": _atlas}[model["method"]]
    migrate(_with_arrays(model["body"], arrays), archive / "body")
    return archive.values


def _with_arrays(value: Any, arrays: Mapping[str, Array]) -> Any:
    """A part of the header with arrays in place of their files' names. Users' names stay text."""
    if isinstance(value, dict):
        return {
            k: v if k in ("name", "names") else _with_arrays(v, arrays) for k, v in value.items()
        }
    if isinstance(value, list):
        return [_with_arrays(part, arrays) for part in value]
    return arrays.get(value, value) if isinstance(value, str) else value


def _picked(old: Mapping[str, Any], names: str) -> dict[str, Any]:
    return {name: old[name] for name in names.split()}


def _mlp(old: Mapping[str, Any], new: Archive) -> None:
    for number, (weights, bias) in enumerate(zip(old["weights"], old["biases"])):
        (new / "layers" / number).put(weights=weights, bias=bias)


def _manifold(old: Mapping[str, Any], new: Archive) -> None:
    _detector(old, new / "detector")
    rows = [_energy_weights(family) for family in old["families"]]
    for projection in ("local", "paper"):
        for term in rows[0]:
            (new / "weights" / projection).put(
                **{term: np.array([row[term] for row in rows], float)}
            )


def _energy_weights(family: Mapping[str, Any]) -> dict[str, float]:
    if family["boundary"] is None:
        regions, boundary, near, far, bias = 0.5, 0.0, 0.3, 4.0, 0.0
    else:
        regions, boundary, near, far, _, bias = np.asarray(family["weights"], float).tolist()
    habits = family["habits"]
    if family["boundary"] is not None and habits["sure_inside"] and habits["sure_outside"]:
        share = min(1.0, _MAX_PRIOR * (regions + boundary) / max(near + far, 1e-9))
        near, far = share * near, share * far
    return {
        "regions": regions,
        "boundary": boundary,
        "guess": 0.0,
        "near": near,
        "far": far,
        "hidden": 0.0,
        "overlap": 0.0 if habits["overlapping"] else 2.0,
        "bias": bias,
    }


def _detector(old: Mapping[str, Any], new: Archive) -> None:
    new.put(step=old["step"], overlapping=old["families"][0]["habits"]["overlapping"])
    if (regions := old["regions"]) is not None:
        appearance = new / "appearance"
        appearance.put(
            recipe="filter-bank-1", step=old["step"], **_picked(regions, "first oriented")
        )
        _mlp(regions["network"], appearance)
    for number, family in enumerate(old["families"]):
        _object_class(family, new / "classes" / number)


def _object_class(old: Mapping[str, Any], new: Archive) -> None:
    manifold, habits = old["manifold"], old["habits"]
    templates, prior = manifold["templates"], new / "prior"
    fields, step = templates["fields"], templates["grid"]["step"]
    smallest = (np.asarray(fields) < 0).sum() / len(fields) * np.prod(step * manifold["radii"][0])
    new.put(label=old["label"], core_margin=old["rim"], connected=habits["connected"])
    new.put(min_volume=0.25 * smallest)
    if old["boundary"] is None:
        (new / "expected").put(quality=0.6, template_quality=0.85, residual=0.5)
    else:
        # Regions that had not proved reliable were never accepted without a search.
        residual = 0.5 if habits["sure_inside"] and habits["sure_outside"] else 1e-3
        quality = habits["quality"]
        (new / "expected").put(quality=0.95 * quality, template_quality=quality, residual=residual)
        (new / "boundary").put(recipe="boundary-profile-1")
        _mlp(old["boundary"], new / "boundary")
    prior.put(min_radius=manifold["radii"][0], max_radius=manifold["radii"][1])
    prior.put(max_rotation=manifold["tilt"])
    (prior / "templates").put(exemplars=templates["anchors"])
    (prior / "templates").put(**_picked(templates, "neighbours coarse flexibility"))
    (prior / "manifold").put(fields=fields, **_picked(manifold, "metric gaps"))
    (prior / "manifold" / "grid").put(**_picked(templates["grid"], "origin step"))
    (prior / "manifold" / "embedding").put(**manifold["embedding"])


def _asm(old: Mapping[str, Any], new: Archive) -> None:
    _detector(old["finder"], new / "detector")
    new.put(recipe="active-shape-1", point_classes=old["part"], sampling_steps=old["grains"])
    new.put(**_picked(old, "faces learned freedom"))
    (new / "point_model").put(**old["points"])
    (new / "profiles").put(**old["profiles"])
    for number, points in enumerate(old["anchored"]):
        (new / "exemplar_points" / number).put(points=points)
    for number, network in enumerate(old["spots"]):
        _mlp(network, new / "patch_classifiers" / number)
    (new / "specimens").put(**_picked(old, "aligned sizes scales"))
    (new / "specimens" / "names").put(**{str(k): name for k, name in enumerate(old["names"])})


def _atlas(old: Mapping[str, Any], new: Archive) -> None:
    library = old["library"]
    new.put(recipe="atlas-1", trust=old["trust"], label_values=library["values"])
    pairs = [(atlas["image"], atlas["labels"]) for atlas in library["atlases"]]
    new.put(classes=classes_of(pairs, len(library["values"])))
    (new / "template").put(image=library["template"]["values"], correlation=library["fit"])
    (new / "template" / "grid").put(**_picked(library["template"]["grid"], "origin step"))
    if old["correction"] is not None:
        _mlp(old["correction"], new / "correction")
    for number, atlas in enumerate(library["atlases"]):
        own = new / "atlases" / number
        own.put(descriptor=atlas["portrait"], **_picked(atlas, "name image labels"))
        (own / "grid").put(**_picked(atlas["grid"], "origin step"))
        (own / "from_template").put(**atlas["from_template"])
