"""What the search and the prior add to the same learned appearance."""

from dataclasses import replace

import numpy as np
from common import row, scored, trained
from scipy import ndimage
from skimage.segmentation import watershed

import napari_shape_prior as nsp
from napari_shape_prior.compute.appearance.pyramid import Pyramid
from napari_shape_prior.compute.core.grid import Grid
from napari_shape_prior.compute.shapes.templates import Templates


def appearance_alone(model, path, starts):
    """A watershed from the starts over the region part's maps, with holes filled."""
    begun = nsp.review(path, starts)
    picture = begun.source.frames[0]
    (sight,) = model.body.look(Pyramid.of(picture, picture.box, model.body.step))
    evidence, pixels = sight.evidence, Grid.over(picture.box, picture.spacing)
    inside, height = (
        evidence.grid.carry(values, pixels) for values in (evidence.inside, evidence.height)
    )
    labels = watershed(
        -height, ndimage.maximum_filter(begun.labels, 5), mask=inside > 0.5, compactness=0.1
    )
    return ndimage.binary_fill_holes(labels).astype(int) if model.structures else labels


def with_pca(model, modes=10):
    """The model with the mean distance function and its principal modes as its only template."""
    (family,) = model.body.classes
    old = family.manifold.templates
    mean = old.fields.mean(0)
    _, values, axes = np.linalg.svd(
        (old.fields - mean).reshape(len(old.fields), -1), full_matrices=False
    )
    moves = 2 * values[:modes, None] / np.sqrt(len(old.fields)) * axes[:modes]
    # The mean of thin shapes is nearly empty, so it is cut at the level that keeps their area.
    mean -= np.quantile(mean, (old.fields < 0).mean())
    fields = np.float32([mean, *(mean + moves.reshape(-1, *mean.shape))])
    templates = Templates(fields, old.grid, np.array([0]), np.arange(1, modes + 1)[None], 1, 0.0)
    search = replace(family.search, templates=templates)
    family = replace(family)
    vars(family)["search"] = search
    return replace(model, body=replace(model.body, families=(family,)))


def main(data):
    for name in ("worms", "fetal_head"):
        model = trained("manifold", data / name)[0]
        pca = with_pca(model)
        ways = {
            "appearance alone": lambda path, starts, m=model: appearance_alone(m, path, starts),
            "search and a PCA prior": lambda path, starts, m=pca: (
                nsp.segment(path, m, starts).labels
            ),
            "search, with the prior's force off": lambda path, starts, m=model: (
                nsp.segment(path, m, starts, prior=0).labels
            ),
            "search and the manifold": lambda path, starts, m=model: (
                nsp.segment(path, m, starts).labels
            ),
        }
        for way, segment in ways.items():
            row(f"{name}, {way}", dice=scored(data / name, segment)["dice"])
