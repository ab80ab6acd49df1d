import numpy as np
import pytest
from helpers import dice, disc, distance, noisy, ring
from scipy import ndimage
from scipy.spatial.distance import cdist
from shapely import LinearRing

import napari_shape_prior as nsp
from napari_shape_prior.compute.contours import snake
from napari_shape_prior.compute.contours.narrow_band import BAND, Force, evolve
from napari_shape_prior.compute.core.grid import Grid
from napari_shape_prior.compute.core.options import SnakeOptions
from napari_shape_prior.compute.shapes.distance import crossings, reinitialise
from napari_shape_prior.samples import scenes


def evolved(level, push, tension, duration, step=None, keep=False):
    step = np.ones(level.ndim) if step is None else np.array(step, float)
    force = Force(np.full(level.shape, push, np.float32), tension)
    while duration > 1e-6:
        level = reinitialise(level, step, BAND * step.max())
        duration -= evolve(level, step, force, keep, duration).time
    return level


def radius_of(phi, centre, step=1):
    return np.linalg.norm((crossings(phi) - centre) * step, axis=1).mean()


@pytest.mark.parametrize("ndim", [2, 3])
def test_a_ball_shrinks_by_its_curvature(ndim):
    phi = evolved(distance((48,) * ndim, 24) - 18, 0, 1, 40)
    assert radius_of(phi, 24) == pytest.approx(np.sqrt(18**2 - 2 * (ndim - 1) * 40), abs=0.35)


@pytest.mark.parametrize(("push", "step"), [(1, (1, 1)), (-0.5, (1, 1)), (1, (2, 1))])
def test_a_front_moves_at_its_speed(push, step):
    phi = evolved(distance((80, 80), 40, step) - 15, push, 0, 14, step)
    assert radius_of(phi, 40, step) == pytest.approx(15 + 14 * push, abs=0.7)


@pytest.mark.parametrize(("keep", "parts"), [(False, 1), (True, 2)])
@pytest.mark.parametrize("ndim", [2, 3])
def test_two_fronts_merge_or_stay_apart(ndim, keep, parts):
    shape = (24,) * (ndim - 1) + (40,)
    level = np.minimum(*(distance(shape, (*[12] * (ndim - 1), x)) for x in (13, 26))) - 4
    assert ndimage.label(evolved(level, 1, 0, 5, keep=keep) < 0)[1] == parts


@pytest.mark.parametrize(("topology", "count"), [("free", 2), ("keep", 2), ("merge", 1)])
def test_two_starts_in_one_object_join_only_if_asked(topology, count):
    mask = disc(centre=(48, 32), radius=18) | disc(centre=(48, 62), radius=18)
    result = nsp.level_set(noisy(mask), [(48, 32), (48, 62)], topology=topology)
    assert len(result.objects) == count
    assert dice(result.labels, mask) > 0.96


@pytest.mark.parametrize(("topology", "parts"), [("free", 2), ("keep", 1)])
def test_one_start_around_two_objects_splits_only_if_allowed(topology, parts):
    mask = disc(centre=(48, 30), radius=12) | disc(centre=(48, 64), radius=12)
    result = nsp.level_set(noisy(mask), disc(radius=38), topology=topology)
    assert ndimage.label(result.labels)[1] == parts
    assert dice(result.labels, mask) > 0.9


def test_a_snakes_energy_falls(random):
    cells = distance((96, 96), 48)
    external = 0.02 * (cells - 25) ** 2
    pull = -np.array(np.gradient(external), np.float32)
    curve = ring((48, 48), 32 + random.normal(0, 1, (80, 1)), 80)
    system = snake._system(80, True, np.empty(0, int), SnakeOptions(), 1.0)

    def energy():
        first, second = (
            np.roll(curve, 1, 0) - curve,
            np.roll(curve, 1, 0) - 2 * curve + np.roll(curve, -1, 0),
        )
        return (
            (first**2).sum() / 8
            + (second**2).sum() / 8
            + ndimage.map_coordinates(external, curve.T, order=1).sum()
        )

    energies = [energy()]
    for _ in range(5):
        snake._move(curve, *system, True, np.zeros((96, 96), np.float32), pull, np.ones(2))
        energies.append(energy())
    assert (np.diff(energies) < 0).all()


def test_the_semi_implicit_step_solves_the_pentadiagonal_system(random):
    curve = ring((48, 48), 30 + random.normal(0, 2, (24, 1)), 24)
    difference = np.roll(np.eye(24), 1, 1) - np.eye(24)
    laplacian = difference.T @ difference
    step = np.linalg.inv(np.eye(24) + 0.6 * (2 / 4 * laplacian + 3 / 4 * laplacian @ laplacian))
    expected = np.linalg.matrix_power(step, 12) @ curve
    system = snake._system(24, True, np.empty(0, int), SnakeOptions(elasticity=2, stiffness=3), 1.0)
    snake._move(
        curve,
        *system,
        True,
        np.zeros((96, 96), np.float32),
        np.zeros((2, 1, 1), np.float32),
        np.ones(2),
    )
    assert np.allclose(curve, expected)


def test_a_snake_is_resampled_as_it_grows_and_never_crosses_itself():
    horseshoe = disc(radius=40) & ~disc(radius=18)
    horseshoe[47:49, 48:] = False
    force = Force(np.where(ndimage.binary_dilation(horseshoe), 1, -1).astype(np.float32), 0.5)
    curve = snake.relax(
        ring((48, 20), 4)[::-1],
        Grid(np.zeros(2), np.ones(2), (96, 96)),
        force,
        SnakeOptions(),
        np.empty((0, 2)),
    )
    assert LinearRing(curve).is_simple
    assert len(curve) > 100


@pytest.mark.parametrize("force", ["auto", "region", "local-region", "edges", "front"])
def test_each_level_set_force_finds_a_disc(force):
    assert dice(nsp.level_set(noisy(disc()), [(46, 50)], force=force).labels, disc()) > 0.93


@pytest.mark.parametrize(
    "force", ["auto", "region", "local-region", "edges", "edge-distance", "gvf"]
)
def test_each_snake_force_finds_a_disc_from_a_drawn_start(force):
    result = nsp.snake(noisy(disc()), [ring((47, 49), 23)], force=force, begin="as-drawn")
    assert dice(result.labels, disc()) > 0.95


@pytest.mark.parametrize("run", [nsp.snake, nsp.level_set])
def test_a_balloon_inflates_until_an_edge_holds(run):
    result = run(
        noisy(disc(), 0.04), [ring((48, 48), 6)], force="edges", begin="as-drawn", balloon=0.5
    )
    assert dice(result.labels, disc()) > 0.93


def test_a_closed_snake_follows_a_ridge():
    membrane = np.exp(-0.5 * ((distance((96, 96), 48) - 20) / 1.5) ** 2)
    result = nsp.snake(
        noisy(membrane, 0.05), [ring((48, 48), 22)], force="ridges", begin="as-drawn"
    )
    assert dice(result.labels, disc()) > 0.96


@pytest.mark.parametrize("run", [nsp.snake, nsp.level_set])
def test_an_object_with_only_a_rim_is_found_by_its_edges(run):
    membrane = np.exp(-0.5 * ((distance((96, 96), 48) - 20) / 1.2) ** 2)
    assert dice(run(noisy(membrane, 0.04), [(48, 48)]).labels, disc()) > 0.87


@pytest.mark.parametrize("ends", ["fixed", "free"])
def test_an_open_snake_follows_a_filament(ends):
    sample = scenes.filament()
    rough = sample.points[15:86:14] + [[0, 0], [3, 0], [-3, 0], [3, 0], [-2, 0], [0, 0]]
    curve = nsp.snake(sample.image, [nsp.Outline("path", rough)], ends=ends).objects[0].curve
    assert np.median(cdist(curve, sample.points).min(1)) < 0.8
    goal = rough if ends == "fixed" else sample.points
    assert np.abs(curve[[0, -1]] - goal[[0, -1]]).max() < (0.01 if ends == "fixed" else 4)


def test_a_snake_passes_through_its_pins():
    curve = nsp.snake(noisy(disc()), [(48, 48)], pins=[(48, 73)]).objects[0].curve
    assert cdist(curve, [(48, 73)]).min() < 0.01


def test_stiffness_may_vary_along_the_curve():
    square = np.zeros((96, 96))
    square[28:68, 28:68] = 1
    start = [np.array([[48, 27], [27, 27], [27, 68], [68, 68], [68, 27.0]])]
    labels = nsp.snake(
        noisy(square, 0.03), start, begin="as-drawn", stiffness=[0, 0, 0, 1000, 1000, 1000]
    ).labels
    assert abs(int(labels[:48].sum()) - int(labels[48:].sum())) > 15


@pytest.mark.parametrize("shape", [(256, 256), (64, 64, 64)])
def test_a_noisy_lobed_object_is_filled_from_a_ball(shape):
    sample = scenes.lobed(shape)
    assert (
        dice(nsp.level_set(sample.image, disc(shape, sample.points[0], 6)).labels, sample.labels)
        > 0.975
    )


def test_a_result_can_be_run_on():
    image = noisy(disc(), 0.3)
    assert (
        dice(nsp.level_set(image, nsp.level_set(image, [(48, 48)]), smoothing=4).labels, disc())
        > 0.96
    )


def test_a_failed_start_is_reported_beside_a_good_one():
    result = nsp.level_set(noisy(disc(), 0.02), [(48, 48), (8, 8)])
    assert [item.label for item in result.objects] == [1]
    assert "Start 2" in result.problems[0]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"balloon": -1, "force": "edges"}, "vanished"),
        ({"balloon": 1, "force": "front"}, "filled the image"),
    ],
)
def test_a_contour_that_vanishes_or_fills_the_image_says_why(options, cause):
    with pytest.raises(ValueError, match=cause):
        nsp.level_set(noisy(np.zeros((64, 64))), [ring((32, 32), 9)], begin="as-drawn", **options)


def test_wrong_options_name_the_right_ones():
    with pytest.raises(TypeError, match="smoothing"):
        nsp.level_set(disc(), [(48, 48)], mu=1)
    with pytest.raises(ValueError, match="from 0 to 20"):
        nsp.level_set(disc(), [(48, 48)], smoothing=-1)
    with pytest.raises(ValueError, match="level set for a volume"):
        nsp.snake(np.ones((9, 9, 9)), [(4, 4, 4)])


@pytest.mark.parametrize("method", [nsp.level_set, nsp.snake])
def test_rows_very_far_apart_are_solved_as_rows_twenty_pixels_apart(method):
    scene = scenes.lobed((64, 64))
    far, near = (method(scene.image, [(32, 32)], spacing=(n, 1)).labels for n in (900, 20))
    assert np.array_equal(far, near)
    assert dice(far, scene.labels) > 0.98
