"""The Gauss-Newton fit of a template, part by part."""

from dataclasses import replace

import numpy as np
import pytest

from napari_shape_prior.compute.core.grid import Grid
from napari_shape_prior.compute.shapes import fitting
from napari_shape_prior.compute.shapes.alignment import rotation_matrices
from napari_shape_prior.compute.shapes.distance import reinitialise
from napari_shape_prior.compute.shapes.templates import Templates

SCALE = 12


@pytest.fixture(scope="module", params=[2, 3])
def placed(request):
    """An ellipsoid with two neighbours to blend with, scaled, rotated and shifted."""
    ndim = request.param
    grid = Grid(np.full(ndim, -2.0), np.full(ndim, 0.125), (33,) * ndim)
    semi_axes = np.array([[0.8, 1.0, 1.5], [1.0, 0.8, 1.4], [0.7, 1.2, 1.3]])[:, -ndim:]
    levels = [np.linalg.norm(grid.positions() / axes, axis=-1) - 1 for axes in semi_axes]
    fields = np.array([reinitialise(level, grid.step) for level in levels])
    templates = Templates(fields, grid, np.array([0]), np.array([[1, 2]]), 1, 0.1)
    rotation = rotation_matrices(np.array([[0.4, -0.7, 0.2]])[:, : 2 * ndim - 3])
    return templates.place(np.array([0]), SCALE * rotation, np.full((1, ndim), 5.0))


def jacobian_of(placed):
    points = placed.templates.points
    boundary, normals = placed.canonical_boundary[0], placed.canonical_normals[0]
    out = np.full((fitting._prior_sigmas(placed, 1).shape[1], len(boundary)), np.nan, np.float32)
    fitting._jacobian(points.differences[0], points.boundary_basis[0], boundary, normals, out)
    return out


def finite_differences(placed, count, step=0.01):
    """How far each parameter moves the placed boundary along its normals, in canonical units."""
    rows = []
    for change in step * np.eye(count, dtype=np.float32)[:, None]:
        move = (
            fitting._changed(placed, change).boundary - fitting._changed(placed, -change).boundary
        )
        rows.append((move * placed.normals).sum(2)[0] / (2 * step * SCALE))
    return np.array(rows)


def test_the_jacobian_equals_finite_differences_of_the_boundary(placed):
    jacobian = jacobian_of(placed)
    assert np.abs(jacobian).max(1).min() > 0.05  # every parameter moves something
    assert jacobian == pytest.approx(finite_differences(placed, len(jacobian)), abs=1e-3)


def test_the_jacobian_holds_for_a_deformed_template(placed, random):
    bend = random.normal(0, 0.04, placed.bend.shape).astype(np.float32)
    deformed = replace(placed, blend=np.float32([[0.3, -0.2]]), bend=bend)
    jacobian = jacobian_of(deformed)
    error = np.abs(jacobian - finite_differences(deformed, len(jacobian))).max(1)
    blends = 3 * placed.templates.ndim - 2 + np.arange(2)
    assert np.delete(error, blends).max() < 1e-3
    assert error[blends].max() < 0.01  # these rows neglect how the bend turns the normals


def test_refinement_recovers_a_pose_although_a_fifth_of_the_boundary_is_wrong(placed):
    ndim = placed.templates.ndim
    rotation = rotation_matrices(np.full((1, 2 * ndim - 3), 0.08)).astype(np.float32)
    truth = replace(placed, linear=placed.linear @ rotation * 1.1, shift=placed.shift + 1)
    along = truth.canonical_boundary[..., -2]
    is_wrong = along > np.quantile(along, 0.8)

    def observe(now, _):
        offset = ((truth.boundary - now.boundary) * now.normals).sum(2)
        return offset + 6 * is_wrong, np.ones_like(offset)

    reaches = np.array([4, 2, 1, 0.5, 0.5, 0.5])[:, None]
    found = fitting.refine(placed, observe, reaches, bend_scale=0)
    assert np.abs(placed.boundary - truth.boundary).max() > 2
    assert np.abs(found.boundary - truth.boundary).max() < 0.2


@pytest.mark.parametrize("size", [1, 2, 24, 51])
def test_the_cholesky_solve_equals_numpy(size, random):
    factor = random.normal(size=(size, size + 3))
    system, side = factor @ factor.T + np.eye(size), random.normal(size=size)
    expected = np.linalg.solve(system, side)
    fitting._cholesky_solve(np.tril(system), side)
    assert side == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize("edge", [-0.4, -0.125, 0.0, 0.3])
def test_the_peak_of_a_profile_lies_on_its_edge(edge):
    profile = 1 / (1 + np.exp((fitting.NORMAL_OFFSETS - edge) / 0.08))
    offset, weight = fitting.peak(profile[None, :, None], np.array([10.0]))
    assert offset[0, 0] == pytest.approx(10 * edge, abs=0.4)
    assert weight[0, 0] > 0.8


@pytest.mark.parametrize(("level", "direction"), [(1, 1), (0, -1)])
def test_a_flat_profile_points_towards_the_boundary(level, direction):
    profile = np.full((1, len(fitting.NORMAL_OFFSETS), 1), level)
    offset, weight = fitting.peak(profile, np.array([10.0]), balloon=0.2)
    assert (offset[0, 0], weight[0, 0]) == pytest.approx((10 * direction, 0.2), abs=1e-3)
