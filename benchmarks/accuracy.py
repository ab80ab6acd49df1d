"""Every method on every set that it suits, with default settings."""

import numpy as np
from common import cases, matches, row, scored, timed, trained

import napari_shape_prior as nsp
from napari_shape_prior.files.landmarks import read_tps
from napari_shape_prior.samples import shapes

CASES = [  # the set, the model, the kind of contour, and whether starts are given
    ("worms", "manifold", None, True),
    ("nuclei", "manifold", None, True),
    ("nuclei", None, "level-set", True),
    ("nuclei", None, "snake", True),
    ("fibroblasts", "manifold", None, True),
    ("bacteria", "manifold", None, True),
    ("embryos", "manifold", None, True),
    ("fetal_head", "manifold", None, True),
    ("fetal_head", "manifold", "snake", True),
    ("fetal_head", "asm", None, True),
    ("fetal_head", "asm", None, False),
    ("heart", "manifold", None, False),
    ("hippocampus", "manifold", None, False),
    ("hippocampus", "asm", None, False),
    ("hippocampus", "atlas", None, False),
    ("heart", "atlas", None, False),
    ("brain", "atlas", None, False),
]
INSTANCES = ["worms", "nuclei", "fibroblasts", "bacteria", "embryos"]


def segmentation(setup, name, method, way, started):
    """Only manifold models are scored on the hidden copy too."""
    model, seconds = trained(method, setup.data / name, setup.models) if method else (None, np.nan)

    def segment(path, starts):
        return nsp.segment(path, model, starts if started else None, method=way).labels

    for title, folder in setup.tests(name).items():
        if title == name or method == "manifold":
            row(
                f"{title}, {method or 'no model'}, {way or 'default'}, "
                f"{'starts' if started else 'no starts'}",
                **scored(folder, segment),
                training_s=seconds,
            )


def detection(folder, models):
    model, every = trained("manifold", folder, models)[0], list(cases(folder / "test"))
    nsp.segment(every[0][0], model)  # loads the code, which is not to be timed
    runs = [timed(lambda p=path: nsp.segment(p, model).labels) for path, _, _ in every]
    at_half, mean = matches([case[2] for case in every], [labels for labels, _ in runs])
    row(
        f"{folder.name}, detection",
        match=at_half,
        mean_match=mean,
        s_per_image=np.mean([s for _, s in runs]),
    )


def landmarks(folder, models):
    (model, seconds), errors, times = trained("asm", folder, models), [], []
    for record in read_tps(folder / "test/landmarks.tps"):
        result, taken = timed(nsp.segment, folder / "test/images" / record.image, model)
        errors.append(
            np.linalg.norm(result.objects[0].points - record.pixels(result.shape), axis=1)
        )
        times.append(taken)
    row(
        f"{folder.name}, asm, no starts",
        error_px=np.mean(errors),
        s_per_image=np.median(times),
        training_s=seconds,
    )


def projection():
    manifold, masks = (
        nsp.ShapeManifold.fit(shapes.crosses()),
        [shapes.posed_cross(seed) for seed in range(60)],
    )
    for way in ("local", "paper"):
        figures = {}
        for name, given in (
            ("clean", masks),
            ("damaged", list(map(shapes.damaged, masks, range(60)))),
        ):
            found = [manifold.project(mask, projection=way).mask for mask in given]
            figures[name] = np.mean(
                [2 * (a & b).sum() / (a.sum() + b.sum()) for a, b in zip(found, masks)]
            )
        row(f"crosses in unknown poses, {way} projection", **figures)


def main(setup):
    for name, *case in CASES:
        if setup.wants(name):
            segmentation(setup, name, *case)
    for name in filter(setup.wants, INSTANCES):
        detection(setup.data / name, setup.models)
    if setup.wants("wings"):
        landmarks(setup.data / "wings", setup.models)
    if setup.wants("crosses"):
        projection()
