"""What the shape prior adds to one trained network, from starts, on plain and hidden objects.

The network alone has no threshold on quality, no search and no contour. It is scored by its
proposals and by a watershed, and the better mean counts. A row's ``error_share`` is its 1 - Dice
over that of the network alone.
"""

from dataclasses import replace
from functools import partial

import numpy as np
from common import row, scored, trained
from scipy import ndimage

import napari_shape_prior as nsp
from napari_shape_prior.api.images import fitted_to
from napari_shape_prior.compute.core.grid import Grid
from napari_shape_prior.compute.core.progress import finish
from napari_shape_prior.compute.detection.detector import predict
from napari_shape_prior.compute.detection.proposals import flood, propose, split_at
from napari_shape_prior.compute.shapes.distance import reinitialise
from napari_shape_prior.compute.shapes.starts import Start, positions_of
from napari_shape_prior.compute.shapes.templates import Templates

SETS = ["worms", "fetal_head", "nuclei"]
MODES = 10
MODE_LENGTH = 2
"""In standard deviations. The fit lets a blend vary by 0.6 of this."""


def nearest_label(labels):
    """For each pixel, the label of the nearest labelled one."""
    nearest = ndimage.distance_transform_edt(
        labels == 0, return_distances=False, return_indices=True
    )
    return labels[tuple(nearest)]


def pixels_at(grid, positions):
    return np.clip(np.round(grid.indices(positions)).astype(int), 0, np.array(grid.shape) - 1)


def by_proposals(maps, starts):
    """Each start gets the nearest proposal. Starts that share one divide it."""
    clicks = pixels_at(maps.evidence.grid, positions_of(starts))
    proposals = propose(maps.prediction, maps.index, maps.object_class, clicks)
    rows, labels = np.zeros((2, *maps.prediction.grid.shape), int)
    for number, item in enumerate(proposals, 1):
        rows[item.box][item.mask] = number
    claims = nearest_label(rows)[tuple(clicks.T)]
    for number in np.unique(claims[claims > 0]):
        item, owners = proposals[number - 1], np.flatnonzero(claims == number)
        parts = [replace(item, label=1)]
        if len(owners) > 1:
            margin = maps.object_class.core_margin
            parts = split_at(item, clicks[owners], maps.prediction, maps.index, margin)
        for part in parts:
            labels[part.box][part.mask] = owners[part.label - 1] + 1
    return labels


def by_watershed(maps, starts):
    """A watershed from the starts. One that was drawn holds every piece under it."""
    evidence, clicks = maps.evidence, pixels_at(maps.evidence.grid, positions_of(starts))
    markers = np.zeros(evidence.grid.shape, np.int32)
    markers[tuple(clicks.T)] = np.arange(len(clicks)) + 1
    margin = evidence.core_margin / evidence.grid.step
    wide = ndimage.maximum_filter(markers, 2 * np.round(margin / 2).astype(int) + 1)
    for number, start in enumerate(starts, 1):
        if not start.is_click:
            under = start.shape.at(evidence.grid.positions()) < 0
            wide[under & (evidence.inside_logits > 0)] = number
    return flood(evidence.inside_logits, evidence.core_logits, wide, margin)


def network_alone(model, divide, path, starts):
    """Labels from ``divide``, with the outlines of the network's logits at full resolution."""
    begun = nsp.review(path, starts)
    image = fitted_to(begun.source.frames[0], model, path.name)
    (maps,) = finish(predict(model.body.detector, image, image.box, "cpu"))
    grid, pixels = maps.evidence.grid, Grid.over(image.box, image.spacing)
    coarse = divide(maps, [Start(item, image.spacing) for item in begun.objects])
    coarse = np.where(ndimage.binary_dilation(coarse), nearest_label(coarse), 0)
    numbers = coarse[tuple(np.moveaxis(pixels_at(grid, pixels.positions()), -1, 0))]
    numbers *= grid.resample(maps.evidence.inside_logits, pixels) > 0
    labels = np.zeros_like(numbers)
    for number, item in enumerate(begun.objects, 1):
        whole = ndimage.binary_fill_holes(numbers == number)
        labels[whole & np.isin(numbers, (0, number))] = item.label
    return labels


def with_pca(model):
    """The model with the mean distance function and its principal modes as its only template.

    It bends as freely as the manifold's templates. With no other exemplar to move to, both the
    search and the projection of each contour use it, whatever the embedding says.
    """
    detector = model.body.detector
    (own,) = detector.classes
    old = own.prior.templates
    mean = old.fields.mean(0)
    centred = (old.fields - mean).reshape(len(old.fields), -1)
    _, values, axes = np.linalg.svd(centred, full_matrices=False)
    modes = MODE_LENGTH * values[:MODES, None] / np.sqrt(len(centred)) * axes[:MODES]
    # The mean of thin shapes is nearly empty, so it is cut at the level that keeps their area.
    mean = reinitialise(
        mean - np.float32(np.quantile(mean, (old.fields < 0).mean())), old.grid.step
    )
    fields = np.float32([mean, *(mean + modes.reshape(-1, *mean.shape))])
    blended = np.arange(1, len(fields))[None]
    templates = Templates(fields, old.grid, np.array([0]), blended, 1, old.flexibility)
    classes = (replace(own, prior=replace(own.prior, templates=templates)),)
    return replace(model, body=replace(model.body, detector=replace(detector, classes=classes)))


def with_prior(model, path, starts, **options):
    return nsp.segment(path, model, starts, **options).labels


def compare(model, title, folder):
    proposals, watershed = (
        scored(folder, partial(network_alone, model, divide))["dice"]
        for divide in (by_proposals, by_watershed)
    )
    alone = max(proposals, watershed)
    row(f"{title}, the network alone", dice=alone, proposals=proposals, watershed=watershed)
    arms = {
        "a PCA prior": partial(with_prior, with_pca(model)),
        "the paper's projection": partial(with_prior, model, projection="paper"),
        "the default": partial(with_prior, model),
        "the default with prior=0": partial(with_prior, model, prior=0),
    }
    for arm, segment in arms.items():
        dice = scored(folder, segment)["dice"]
        row(f"{title}, {arm}", dice=dice, error_share=(1 - dice) / (1 - alone))


def main(setup):
    for name in filter(setup.wants, SETS):
        model = trained("manifold", setup.data / name, setup.models)[0]
        for title, folder in setup.tests(name).items():
            compare(model, title, folder)
