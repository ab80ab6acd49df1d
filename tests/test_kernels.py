"""The compiled kernels against SciPy and scikit-image."""

import numpy as np
import pytest
from helpers import disc
from scipy import ndimage
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from skimage.draw import polygon2mask
from skimage.graph import MCP_Geometric

from napari_shape_prior.compute.core.filters import blur
from napari_shape_prior.compute.core.interpolation import (
    as_triples,
    farthest_points,
    resample,
    sample,
    sample_lines,
)
from napari_shape_prior.compute.core.results import objects_in
from napari_shape_prior.compute.shapes.distance import SignedDistance, _nearest
from napari_shape_prior.compute.shapes.midline import _dijkstra, midline
from napari_shape_prior.compute.shapes.polygons import arc_lengths, distance_to, filled

SHAPES = [(23, 31), (1, 17), (17, 1), (7, 12, 15), (1, 9, 11), (6, 2, 1)]


def interpolated(array, points):
    return ndimage.map_coordinates(array, np.moveaxis(points, -1, 0), order=1, mode="nearest")


def star(random, centre, radius, count=17):
    angles = np.sort(random.uniform(0, 2 * np.pi, count))
    radii = radius * random.uniform(0.4, 1, (count, 1))
    return centre + radii * np.c_[np.sin(angles), np.cos(angles)]


@pytest.mark.parametrize("shape", SHAPES)
def test_blur_is_a_gaussian_filter(shape, random):
    values = random.random(shape)
    sigma = np.array([0.7, 1.5, 5.0])[-len(shape) :]
    radius = np.ceil(2.5 * sigma).astype(int).tolist()
    expected = ndimage.gaussian_filter(values, sigma, mode="nearest", radius=radius)
    assert blur(values, sigma) == pytest.approx(expected, abs=1e-5)


def test_blur_leaves_channels_and_axes_of_no_width_alone(random):
    values = random.random((3, 20, 25))
    expected = ndimage.gaussian_filter1d(values, 2, axis=2, mode="nearest", radius=5)
    assert blur(values, np.array([0, 2.0])) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("shape", SHAPES)
def test_sample_interpolates_linearly_and_continues_the_edge(shape, random):
    values = random.random(shape)
    points = random.uniform(-3, np.add(shape, 2), (3, 200, len(shape)))  # over two batches
    points[0, :2] = np.zeros(len(shape)), np.subtract(shape, 1)
    assert sample(values, points) == pytest.approx(interpolated(values, points), abs=1e-5)


@pytest.mark.parametrize("shape", SHAPES)
def test_resample_is_a_diagonal_affine_transform(shape, random):
    values, ndim = random.random(shape), len(shape)
    first, step = np.array([0.3, -1.2, 2.5])[-ndim:], np.array([0.6, 1.7, 0.45])[-ndim:]
    size = (9, 14, 40)[-ndim:]
    expected = ndimage.affine_transform(values, np.diag(step), first, size, order=1, mode="nearest")
    assert resample(values, first, step, size) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("shape", SHAPES)
def test_sample_lines_reads_each_offset_along_each_direction(shape, random):
    values = random.random(shape)
    points = random.uniform(0, shape, (4, 11, len(shape)))
    directions = random.normal(size=points.shape)
    offsets = random.uniform(-4, 4, (4, 5))
    places = points[:, None] + offsets[:, :, None, None] * directions[:, None]
    found = sample_lines(values, points, directions, offsets)
    assert found == pytest.approx(interpolated(values, places), abs=1e-5)


@pytest.mark.parametrize("ndim", [2, 3])
def test_nearest_distances_are_those_of_a_kd_tree(ndim, random):
    points, queries = random.normal(size=(150, ndim)), random.normal(size=(77, ndim))
    squares = np.full(len(queries), 1e30, np.float32)
    _nearest(np.ascontiguousarray(as_triples(queries).T), as_triples(points), squares)
    assert np.sqrt(squares) == pytest.approx(KDTree(points).query(queries)[0], abs=1e-5)


@pytest.mark.parametrize("spacing", [(1.0, 1.0), (2.0, 1.0, 1.0)])
def test_the_distance_to_a_ball_holds_far_beyond_its_grid(spacing, random):
    spacing = np.array(spacing)
    centre = 16 / spacing
    ball = objects_in(disc(tuple(2 * centre.astype(int)), centre, 10.5, spacing).astype(int))[0]
    positions = random.uniform(-30, 60, (300, len(spacing)))
    positions[:100] = random.uniform(10, 22, (100, len(spacing)))
    expected = np.linalg.norm(positions - 16, axis=1) - 10.5
    assert SignedDistance.of(ball, spacing).exact_at(positions) == pytest.approx(expected, abs=1)


def test_each_farthest_point_is_the_farthest_from_those_before(random):
    points = random.random((200, 3))
    chosen = farthest_points(points, 12, first=5)
    assert chosen[0] == 5
    for k in range(1, 12):
        assert chosen[k] == cdist(points, points[chosen[:k]]).min(1).argmax()


@pytest.mark.parametrize("centre", [(20, 25), (2, 3), (38, 49), (-30, 25)])
def test_polygons_are_filled_as_by_scikit_image(centre, random):
    ring = star(random, centre, 19)
    for vertices in (ring, ring[::-1]):
        assert np.array_equal(filled([vertices], (40, 50)), polygon2mask((40, 50), vertices))


def test_further_rings_are_holes_or_parts_by_the_even_odd_rule(random):
    rings = [star(random, (20, 20), 19), star(random, (20, 20), 6), star(random, (22, 38), 12)]
    expected = np.logical_xor.reduce([polygon2mask((40, 50), ring) for ring in rings])
    assert np.array_equal(filled(rings, (40, 50)), expected)


def test_the_distance_to_a_curve_is_that_to_its_nearest_point():
    curve, step = np.array([[3.2, 4.1], [15.5, 9.0], [8.0, 27.3]]), np.array([2.0, 1.0])
    dense = np.concatenate([np.linspace(curve[k], curve[k + 1], 4000) for k in range(2)])
    pixels = np.moveaxis(np.indices((20, 30)), 0, -1)
    expected = np.minimum(KDTree(dense * step).query(pixels * step)[0], 6)
    assert distance_to(curve, (20, 30), step, 6) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(("shape", "step"), [((14, 19), (1.0, 1.0)), ((6, 9, 8), (2.5, 1.0, 1.0))])
def test_dijkstra_finds_the_shortest_paths_around_obstacles(shape, step, random):
    """The costs are equal, since scikit-image charges a move the mean of those at its two ends."""
    is_open = np.pad(random.random(shape) > 0.3, 1)
    source = tuple(np.argwhere(is_open)[0])
    expected = MCP_Geometric(np.where(is_open, 1.0, -1), sampling=step).find_costs([source])[0]
    expected = expected.ravel()
    moves = np.indices((3,) * len(shape)).reshape(len(shape), -1).T - 1
    moves = moves[moves.any(1)]
    first = np.ravel_multi_index(source, is_open.shape)
    before = np.empty(is_open.size, np.int64)
    last = _dijkstra(
        is_open.ravel().astype(float),
        int(first),
        moves @ np.array(is_open.strides),
        np.linalg.norm(moves * step, axis=1),
        before,
    )
    reached = np.flatnonzero(np.isfinite(expected))
    assert len(reached) > is_open.sum() / 2
    assert expected[last] == pytest.approx(expected[reached].max())
    for index in reached:
        path = [index]
        while path[-1] != first:
            path.append(before[path[-1]])
        positions = np.transpose(np.unravel_index(path, is_open.shape)) * step
        assert arc_lengths(positions)[-1] == pytest.approx(expected[index])


def test_the_midline_of_a_bent_rod_keeps_to_its_middle():
    """The shortest path would cut the corner, along the inner side at a radius of 25."""
    angles = np.linspace(0, np.pi, 200)
    arc = (10, 40) + 30 * np.c_[np.sin(angles), np.cos(angles)]
    rod = objects_in((distance_to(arc, (50, 80), np.ones(2), 6) < 5).astype(int))[0]
    line = midline(SignedDistance.of(rod, np.ones(2)))
    assert np.linalg.norm(line[2:-2] - (10, 40), axis=1) == pytest.approx(30, abs=1.5)
    assert arc_lengths(line)[-1] == pytest.approx(30 * np.pi + 10, rel=0.03)
