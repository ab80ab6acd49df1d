"""From clicks, against a random forest and a watershed as ilastik's users have them."""

import tempfile
from pathlib import Path

import numpy as np
from common import COMMAND, cases, row, scored, timed, trained, watched
from scipy import ndimage
from skimage.feature import multiscale_basic_features
from skimage.segmentation import watershed
from sklearn.ensemble import RandomForestClassifier

import napari_shape_prior as nsp
from napari_shape_prior.files.images import read_image
from napari_shape_prior.files.outlines import read_outlines


def described(path):
    image = read_image(path).data.astype(np.float32)
    image = image if image.ndim == 2 else image[..., :3].mean(-1)
    low, high = np.percentile(image, [1, 99.8])
    return multiscale_basic_features((image - low) / (high - low), sigma_min=1, sigma_max=16)


def points_in(starts):
    return np.concatenate([outline.vertices for outline in read_outlines(starts)])


def forest_for(folder):
    """40 trees that tell background, rim and inside."""
    random, rows, classes = np.random.default_rng(0), [], []
    every = list(cases(folder / "train"))
    for path, _, truth in every:
        kind = truth.any(0) * 1 + np.any(
            [ndimage.binary_erosion(mask, iterations=2) for mask in truth], 0
        )
        drawn = np.concatenate(
            [random.choice(np.flatnonzero(kind == k), 20_000 // len(every)) for k in range(3)]
        )
        rows.append(described(path).reshape(kind.size, -1)[drawn])
        classes.append(kind.ravel()[drawn])
    forest = RandomForestClassifier(40, max_depth=14, n_jobs=-1, random_state=0).fit(
        np.concatenate(rows), np.concatenate(classes)
    )

    def segment(path, starts):
        features = described(path)
        odds = forest.predict_proba(features.reshape(-1, features.shape[-1])).T.reshape(
            3, *features.shape[:2]
        )
        markers, points = np.zeros(odds.shape[1:], int), points_in(starts).round().astype(int)
        markers[tuple(points.T)] = np.arange(1, len(points) + 1)
        return watershed(-odds[2], markers, mask=(odds[0] < 0.25) | (markers > 0))

    return segment


def compare(folder, models, scratch):
    model = trained("manifold", folder, models)[0]
    theirs = scored(folder / "test", forest_for(folder))
    ours = scored(folder / "test", lambda path, starts: nsp.segment(path, model, starts).labels)
    row(f"{folder.name}, forest", **theirs)
    row(f"{folder.name}, ours", **ours, times_as_fast=theirs["s_per_image"] / ours["s_per_image"])
    every = list(cases(folder / "test"))
    model.save(scratch / "model")
    for attempt in ("compiling", "timed"):
        words = (
            "segment",
            folder / "test/images",
            "--starts",
            folder / "test/starts",
            "--model",
            scratch / "model",
        )
        seconds, memory = watched([*COMMAND, *words, "-o", scratch / f"{folder.name} {attempt}"])
    row(
        f"{folder.name}, command line",
        s_per_image=seconds / len(every),
        times_as_fast=theirs["s_per_image"] * len(every) / seconds,
        GB=memory,
    )
    clicks = [
        timed(nsp.segment, image, model, [p])[1]
        for path, starts, _ in every[:4]
        for image in [read_image(path).data]
        for p in points_in(starts)[:12]
    ]
    row(
        f"{folder.name}, one click",
        median_s=np.median(clicks),
        ninth_decile_s=np.quantile(clicks, 0.9),
    )


def main(setup):
    with tempfile.TemporaryDirectory() as scratch:
        for name in filter(setup.wants, ("worms", "nuclei")):
            compare(setup.data / name, setup.models, Path(scratch))
