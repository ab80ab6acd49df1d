"""Threshold dynamics against the resting places that the level set equation has."""

import numpy as np
import pytest
from helpers import distance

from napari_shape_prior.compute.contours.contour import Contour, Window
from napari_shape_prior.compute.contours.narrow_band import Force
from napari_shape_prior.compute.contours.threshold_dynamics import REACH, move_by_thresholds
from napari_shape_prior.compute.core.image import Image


def moved(level, propagation, curvature, calls, spacing=(1.0, 1.0)):
    image = Image(np.zeros(level.shape), np.array(spacing))
    contour = Contour.at_zero(1, Window(image, image.box, np.ones(level.ndim, int)), level)
    for _ in range(calls):
        contour = move_by_thresholds(contour, Force(np.float32(propagation), curvature))
    return contour


def radius_of(contour):
    return np.linalg.norm(contour.shape.boundary - 32, axis=1).mean()


@pytest.mark.parametrize("first", [10, 26])
@pytest.mark.parametrize("curvature", [0, 1, 4])
def test_a_circle_rests_where_propagation_balances_curvature(curvature, first):
    radii = distance((64, 64), 32)
    contour = moved(radii - first, np.clip((20 - radii) / 8, -1, 1), curvature, 40)
    # (20 - r) / 8 = curvature / r
    assert radius_of(contour) == pytest.approx(10 + np.sqrt(100 - 8 * curvature), abs=0.4)


def test_one_call_moves_no_further_than_its_reach():
    contour = moved(distance((64, 64), 32) - 10, np.ones((64, 64)), 0.2, 1)
    assert REACH - 0.5 < radius_of(contour) - 10 < REACH + 0.7


def test_a_thin_wall_on_thick_slices_keeps_its_place():
    radii = distance((64, 64), 32)
    wall = np.array([np.abs(radii - middle) - 1.5 for middle in (10, 16, 20, 22)])
    contour = moved(wall, np.tanh(-wall / 2), 0.2, 4, (8.0, 1.0, 1.0))
    assert ((contour.phi < 0) != (wall < 0)).sum() < 0.05 * (wall < 0).sum()
