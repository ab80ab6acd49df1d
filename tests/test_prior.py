"""What the shape prior does to outlines: it bridges what is hidden, and leaves what is plain."""

import numpy as np
import pytest
from helpers import dice, disc, mean_dice
from scipy import ndimage

import napari_shape_prior as nsp
from napari_shape_prior.samples import scenes

SEEDS = range(100, 104)


def start_in(sample):
    return np.argwhere(sample.labels).mean(0)[None]


def partly_hidden(sample):
    """The image of a fish with a chequered patch on its back, and the patch."""
    patch = disc(sample.image.shape, sample.points[2], 20)
    rows, columns = np.indices(patch.shape) // 4
    return np.where(patch, 170 + 70 * ((rows + columns) % 2), sample.image), patch


def errors(model, **options):
    """The wrong pixels under the patches of some hidden fish, as a share of the hidden area."""
    wrong = hidden = 0
    for sample in map(scenes.fish, SEEDS):
        image, patch = partly_hidden(sample)
        found = nsp.segment(image, model, start_in(sample), **options).labels
        assert dice(found * ~patch, sample.labels * ~patch) > 0.95
        wrong += (found != sample.labels)[patch].sum()
        hidden += sample.labels[patch].sum()
    return wrong / hidden


@pytest.mark.parametrize("method", ["level-set", "snake"])
@pytest.mark.parametrize(("projection", "limit"), [("local", 0.2), ("paper", 0.3)])
def test_the_prior_bridges_a_hidden_part(fish_manifold, method, projection, limit):
    assert errors(fish_manifold, method=method, projection=projection) < limit


def test_without_the_prior_a_hidden_part_is_outlined_worse(fish_manifold):
    assert errors(fish_manifold, prior=0) > 1.5 * errors(fish_manifold)


@pytest.mark.parametrize("method", ["level-set", "snake"])
def test_the_papers_projection_gives_an_outline_of_its_own(fish_manifold, method):
    sample = scenes.fish(100)
    image, _ = partly_hidden(sample)
    local, paper = (
        nsp.segment(image, fish_manifold, start_in(sample), method=method, projection=way).labels
        for way in ("local", "paper")
    )
    assert 0.95 < dice(local, paper) < 1


def test_a_hidden_fish_is_found_whole_without_a_start(fish_manifold):
    sample = scenes.fish(100)
    assert dice(nsp.segment(partly_hidden(sample)[0], fish_manifold).labels, sample.labels) > 0.95


@pytest.mark.parametrize("seed", SEEDS)
def test_the_inferred_part_of_an_outline_is_the_hidden_one(fish_manifold, seed):
    sample = scenes.fish(seed)
    image, patch = partly_hidden(sample)
    hidden, plain = (nsp.segment(one, fish_manifold).objects[0] for one in (image, sample.image))
    edge = (sample.labels > 0) & ~ndimage.binary_erosion(sample.labels)
    assert hidden.scores["inferred"] == pytest.approx(patch[edge].mean(), abs=0.06)
    assert (np.linalg.norm(hidden.inferred - sample.points[2], axis=1) < 24).mean() > 0.8
    assert plain.scores["inferred"] < 0.04


def test_next_to_nothing_of_plain_cells_is_inferred(cell_model, cells):
    assert np.median(nsp.segment(cells.image, cell_model).table["inferred"]) < 0.02


@pytest.mark.parametrize("clicked", [True, False])
@pytest.mark.parametrize("lesion", ["growth", "bite"])
def test_a_plainly_abnormal_structure_keeps_its_outline(fish_manifold, lesion, clicked):
    sample = scenes.fish(100)
    normal, place = sample.labels > 0, disc(sample.image.shape, sample.points[2], 12)
    truth = normal | place if lesion == "growth" else normal & ~place
    inside, outside = (np.median(sample.image[mask]) for mask in (normal, ~normal))
    light = ndimage.gaussian_filter(np.where(truth, inside, outside), 0.9)
    light += np.random.default_rng(0).normal(size=light.shape) * np.sqrt(light - 100)
    image = np.where(ndimage.binary_dilation(place, iterations=2), light, sample.image)
    starts = start_in(sample) if clicked else None
    result, usual = (nsp.segment(one, fish_manifold, starts) for one in (image, sample.image))
    assert (result.labels == truth)[truth != normal].mean() > 0.85
    assert mean_dice(result.labels, truth) > 0.97
    assert result.table["atypicality"][0] > usual.table["atypicality"][0]
