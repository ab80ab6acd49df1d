"""Each force without a model must itself move a start onto a disc.

With ``begin="as-drawn"`` no region growing finds the disc first. Smoothing alone only shrinks an
outline, so every force has a start that lies inside the disc on at least one side.
"""

import numpy as np
import pytest
from helpers import dice, disc, distance, noisy, ring

import napari_shape_prior as nsp

RADIUS = 20
DISC = disc(radius=RADIUS)
RADII = distance(DISC.shape, 48)
NEAR = {"inside": ((48, 48), 17), "shifted": ((48, 51), 20), "outside": ((48, 48), 23)}
"""Starts within two edge scales of the boundary, where its gradient can be felt."""
FAR = {"inside": ((48, 48), 11), "shifted": ((52, 55), 20), "outside": ((48, 48), 28)}


def error(run, image, start, **options):
    """The greatest distance, in pixels, of a wrongly labelled pixel from the disc's boundary."""
    found = run(image, [ring(*start)], begin="as-drawn", **options).labels > 0
    return np.abs(RADII - RADIUS)[found != DISC].max(initial=0)


@pytest.mark.parametrize("start", FAR)
@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("force", ["auto", "region", "local-region"])
@pytest.mark.parametrize("run", [nsp.level_set, nsp.snake])
def test_a_region_force_finds_a_bright_or_dark_disc_from_afar(run, force, sign, start):
    assert error(run, sign * noisy(DISC), FAR[start], force=force) < 1


@pytest.mark.parametrize("start", NEAR)
@pytest.mark.parametrize("run", [nsp.level_set, nsp.snake])
def test_edges_attract_a_start_nearby(run, start):
    assert error(run, noisy(DISC, 0.04), NEAR[start], force="edges") < 1


@pytest.mark.parametrize("start", FAR)
@pytest.mark.parametrize("force", ["edge-distance", "gvf"])
def test_the_long_range_edge_forces_attract_a_snake_from_afar(force, start):
    assert error(nsp.snake, noisy(DISC, 0.04), FAR[start], force=force) < 1


@pytest.mark.parametrize("start", NEAR)
def test_a_ridge_attracts_a_snake_nearby(start):
    membrane = np.exp(-0.5 * ((RADII - RADIUS) / 2.5) ** 2)
    options = {"force": "ridges", "edge_scale": 2.5}
    assert error(nsp.snake, noisy(membrane, 0.04), NEAR[start], **options) < 1


@pytest.mark.parametrize(("start", "balloon"), [("inside", 0), ("outside", -1)])
def test_a_front_spreads_or_shrinks_until_it_meets_the_edge(start, balloon):
    """It stops at the foot of the edge, about two edge scales before its middle."""
    assert error(nsp.level_set, noisy(DISC, 0.04), FAR[start], force="front", balloon=balloon) < 3


@pytest.mark.parametrize("run", [nsp.level_set, nsp.snake])
def test_edges_alone_do_not_reach_a_distant_start(run):
    """So it is not region growing that finds the disc in the tests above."""
    start = ring((48, 48), 8)
    result = run(DISC.astype(float), [start], force="edges", begin="as-drawn", smoothing=0)
    assert dice(result.labels, disc(radius=8)) > 0.9
