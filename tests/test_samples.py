"""The paper's figure 3: a shape prior bridges the hidden part of a fish."""

import numpy as np
import pytest
from scipy import ndimage

from napari_shape_prior.compute.shapes.polygons import filled
from napari_shape_prior.samples import figure_3, menu, scenes


def dice(found, truth):
    return 2 * (found & truth).sum() / (found.sum() + truth.sum())


def test_the_sample_shows_the_papers_figure_3():
    layers = {attributes["name"]: data for data, attributes, _ in menu.hidden_fish()}
    image, whole = layers["partly hidden fish"], layers["whole fish"] > 0
    initial, without, with_prior, reprojected = (
        filled(layers[name], image.shape)
        for name in ("initial contour", "without the prior", "with the prior", "reprojected")
    )
    assert dice(initial, whole) < 0.85
    assert dice(without, whole) == pytest.approx(0.89, abs=0.02)
    assert dice(with_prior, whole) > 0.96
    assert dice(reprojected, whole) > 0.95

    hidden = ndimage.binary_erosion(whole & (image < np.median(image[~whole])), iterations=2)
    assert hidden.sum() > 0.1 * whole.sum()
    assert without[hidden].mean() < 0.02
    assert with_prior[hidden].mean() > 0.9


def test_the_prior_helps_with_other_hidden_fish_too():
    manifold, gains = figure_3.fish_manifold(), []
    for sample in map(scenes.hidden_fish, range(5)):
        found, whole = figure_3.outcomes(sample, manifold), sample.labels > 0
        gains.append(dice(found.with_prior, whole) - dice(found.without_prior, whole))
    assert min(gains) > 0
    assert np.mean(gains) > 0.04
