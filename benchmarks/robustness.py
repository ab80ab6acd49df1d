"""Partial outlines, changed images, refusal, and how well ``fit`` estimates the overlap."""

from functools import cache

import numpy as np
from common import cases, dices, matches, overlaps_by_label, row, trained
from scipy.stats import spearmanr

import napari_shape_prior as nsp
from napari_shape_prior.files.folders import IMAGES, listed

SETS = [
    "worms",
    "nuclei",
    "fibroblasts",
    "bacteria",
    "embryos",
    "fetal_head",
    "heart",
    "hippocampus",
]
FOREIGN_IMAGES = 5
"""Of each other set."""
CONTAINED_IN = {"hippocampus": "brain"}
"""A model may rightly find its structure there."""


@cache
def results(model, folder):
    return [(truth, nsp.segment(path, model)) for path, _, truth in cases(folder)]


def score(model, folder):
    """With no starts: Dice for structures, and TP / (TP + FP + FN) for instances."""
    pairs = [(truth, result.labels) for truth, result in results(model, folder)]
    if model.structures:
        return np.concatenate([dices(*pair) for pair in pairs]).mean()
    return matches(*zip(*pairs))[0]


def changed_copies(setup, name, model):
    test = setup.data / name / "test"
    for copy in sorted(setup.changed.glob(f"{name}.*")) if setup.changed else ():
        if (copy / "train").is_dir():
            found = score(trained("manifold", copy, setup.models)[0], test)
        else:
            found = score(model, copy / "test")
        row(copy.name, score=found, share_of_unchanged=found / score(model, test))


def foreign_images(setup, name, model):
    """Images of other dimensions or channels are an error, and are not counted."""
    with_rows = []
    for other in (folder for folder in sorted(setup.data.iterdir()) if folder.name != name):
        if other.name == CONTAINED_IN.get(name):
            continue
        paths = listed(other / "test/images", IMAGES)[:FOREIGN_IMAGES] if other.is_dir() else []
        for path in paths:
            try:
                with_rows.append(bool(nsp.segment(path, model).objects))
            except ValueError:
                continue
    row(f"{name} on other sets", images=len(with_rows), share_with_rows=np.mean(with_rows))


def fits_and_overlaps(model, folder):
    for truth, result in results(model, folder):
        overlaps = overlaps_by_label(truth, result.labels, model.structures)
        for item in result.objects:
            yield item.scores["fit"], overlaps[min(item.label, len(overlaps)) - 1]


def fit_row(title, pairs):
    fit, overlap = np.transpose(pairs)
    wrong = overlap < 0.5
    row(
        title,
        objects=len(fit),
        rank_correlation=spearmanr(fit, overlap).statistic,
        bias=np.mean(fit - overlap),
        mean_error=np.abs(fit - overlap).mean(),
        share_wrong=wrong.mean(),
        wrong_in_doubtful_tenth=wrong[fit <= np.quantile(fit, 0.1)].sum() / max(wrong.sum(), 1),
    )


def main(setup):
    everything = []
    for name in filter(setup.wants, SETS):
        model, test = (
            trained("manifold", setup.data / name, setup.models)[0],
            setup.data / name / "test",
        )
        refused = sum(result.refused for _, result in results(model, test))
        row(name, score=score(model, test), refused=refused)
        pairs = list(fits_and_overlaps(model, test))
        fit_row(f"{name}, fit", pairs)
        everything += pairs
        changed_copies(setup, name, model)
        if model.structures:
            foreign_images(setup, name, model)
    fit_row("all sets, fit", everything)
