"""Objects as a record stores them, and the fingerprints by which an edit is found."""

import base64
import zlib
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from ..compute.core.results import Object, Result, objects_in
from ..compute.core.runtime import Array
from .digests import digest_of_text

_FINGERPRINT_DIGITS = 12


def _packed(item: Object) -> dict[str, Any]:
    return {
        "box": [[int(span.start), int(span.stop)] for span in item.box],
        "mask": base64.b64encode(zlib.compress(np.packbits(item.mask).tobytes())).decode(),
    }


def encoded(item: Object) -> dict[str, Any]:
    """All of an object as JSON values: its whole mask, scores, curve and landmarks."""
    return _packed(item) | {
        "label": int(item.label),
        "frame": None if item.frame is None else int(item.frame),
        "scores": {name: float(value) for name, value in item.scores.items()},
        "curve": None if item.curve is None else item.curve.tolist(),
        "closed": bool(item.closed),
        "class": item.class_name,
        "edited": item.edited,
        "points": None if item.points is None else item.points.tolist(),
        "semilandmarks": list(item.semilandmarks),
    }


def decoded(stored: dict[str, Any]) -> Object:
    shape = [stop - start for start, stop in stored["box"]]
    bits = np.frombuffer(zlib.decompress(base64.b64decode(stored["mask"])), np.uint8)
    return Object(
        stored["label"],
        tuple(slice(start, stop) for start, stop in stored["box"]),
        np.unpackbits(bits, count=int(np.prod(shape))).reshape(shape).astype(bool),
        stored["scores"],
        curve=None if stored["curve"] is None else np.array(stored["curve"]),
        closed=stored["closed"],
        frame=stored["frame"],
        class_name=stored.get("class", ""),
        edited=stored.get("edited", False),
        points=None if stored["points"] is None else np.array(stored["points"]),
        semilandmarks=tuple(stored.get("semilandmarks", ())),
    )


def key_of(item: Object) -> str:
    """An object's label and frame, which no other object of its image has."""
    return f"{item.label}/{item.frame or 0}"


def fingerprint(item: Object) -> str:
    """A short digest of the pixels that an object covers."""
    tight = item.cropped()
    box = [(int(span.start), int(span.stop)) for span in tight.box]
    return digest_of_text(f"{box} {np.packbits(tight.mask).tobytes().hex()}")[:_FINGERPRINT_DIGITS]


def fingerprints(objects: Iterable[Object]) -> dict[str, str]:
    return {key_of(item): fingerprint(item) for item in objects if item.mask.any()}


def revision_of(objects: Iterable[Object]) -> str:
    """A digest that changes whenever an object is added, removed, renumbered or reshaped."""
    return digest_of_text(repr(sorted(fingerprints(objects).items())))


def objects_of_labels(labels: Array, shape: tuple[int, ...], timed: bool) -> list[Object]:
    """One object for each value in each frame of a label image, whose frames have a ``shape``."""
    return [
        replace(item, frame=frame if timed else None)
        for frame, plane in enumerate(labels.reshape(-1, *shape))
        for item in objects_in(plane)
    ]


def visible_objects(result: Result) -> list[Object]:
    """The objects as the label image shows them, where each pixel has only one."""
    return objects_of_labels(result.labels, result.shape, bool(result.frames))
