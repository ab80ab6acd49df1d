import numpy as np
import pytest
from helpers import cross_with_a_hidden_part, dice, disc
from scipy import ndimage
from scipy.spatial.distance import cdist, directed_hausdorff

import napari_shape_prior as nsp
from napari_shape_prior.compute.manifold import metrics
from napari_shape_prior.compute.manifold.embedding import Embedding, adjacency
from napari_shape_prior.compute.shapes.distance import reinitialise
from napari_shape_prior.samples import shapes
from napari_shape_prior.samples.shapes import posed_cross


def test_fast_marching_gives_the_distance_to_a_circle():
    exact = np.hypot(*(np.indices((40, 80)) * [[[2]], [[1]]] - 40.0)) - 20
    assert np.abs(reinitialise(3 * exact, np.array([2.0, 1.0])) - exact)[exact > -15].mean() < 0.3


def test_the_sobolev_distance_counts_values_and_gradients():
    ramp = np.tile(0.1 * np.arange(10.0), (10, 1))
    described = metrics.features(np.array([0 * ramp, 2 * ramp]), 0.1, "sobolev")
    expected = np.sqrt(0.01 * ((2 * ramp) ** 2).sum() + 0.01 * 90 * 2**2)
    assert metrics.distances(described, described, "sobolev")[0, 1] == pytest.approx(expected)


def test_the_other_distances_match_their_definitions():
    a, b = disc(radius=20), disc(centre=(48, 55), radius=14)
    fields = np.array([ndimage.distance_transform_edt(~m) - m for m in (a, b)], np.float32)

    def apart(metric):
        described = metrics.features(fields, 1.0, metric)
        return metrics.distances(described, described, metric)[0, 1]

    assert apart("symmetric-difference") == pytest.approx((a ^ b).sum())
    assert apart("hausdorff") == pytest.approx(
        directed_hausdorff(np.argwhere(a), np.argwhere(b))[0]
    )


@pytest.fixture
def sheet(random):
    points = random.uniform(0, 1, (200, 2)) * [2.6, 1]
    return points, cdist(points, points)


def test_the_embedding_solves_the_generalised_eigenproblem(sheet):
    embedding = Embedding.fit(sheet[1])
    weights = adjacency(sheet[1], embedding.neighbours, embedding.width)
    degree, y = np.diag(weights.sum(1)), embedding.eigenvectors
    assert np.allclose((degree - weights) @ y, degree @ y * embedding.eigenvalues)


def test_harmonics_are_passed_over(sheet):
    found = Embedding.fit(sheet[1]).coordinates
    assert found.shape[1] == 2
    assert all(abs(np.corrcoef(found[:, k], sheet[0][:, k])[0, 1]) > 0.8 for k in range(2))


def test_the_out_of_sample_map_is_the_kernel_weighted_mean(sheet):
    embedding = Embedding.fit(sheet[1])
    apart = cdist([[1, 0.5]], sheet[0])
    weights = np.exp(-(apart**2) / (2 * embedding.width**2))
    assert np.allclose(embedding.extend(apart), weights @ embedding.eigenvectors / weights.sum())
    assert np.isfinite(embedding.extend(apart + 1e4)).all()


def test_barycentric_weights_give_back_the_point(sheet):
    embedding = Embedding.fit(sheet[1])
    point = embedding.coordinates[:20].mean(0)
    members, weights = embedding.simplex(point)
    assert len(members) == 3
    assert np.allclose(weights @ embedding.coordinates[members], point)
    assert embedding.simplex(point + 100)[1].sum() == pytest.approx(1)


def test_unseen_crosses_in_unknown_poses_project_onto_themselves(crosses):
    masks = [posed_cross(seed) for seed in range(10)]
    assert np.mean([dice(crosses.project(m).mask, m) for m in masks]) > 0.96


def test_damaged_crosses_are_repaired(crosses):
    masks = [posed_cross(seed) for seed in range(10)]
    repaired = [crosses.project(shapes.damaged(m, k)).mask for k, m in enumerate(masks)]
    assert np.mean(list(map(dice, repaired, masks))) > 0.92


def test_the_papers_projection_repairs_too(crosses):
    masks = [posed_cross(seed) for seed in range(6)]
    broken = [shapes.damaged(m, k) for k, m in enumerate(masks)]
    repaired = [crosses.project(m, projection="paper").mask for m in broken]
    assert (
        np.mean(list(map(dice, repaired, masks))) > np.mean(list(map(dice, broken, masks))) + 0.04
    )


def test_the_shape_at_an_example_is_that_example(crosses):
    assert dice(crosses.shape_at(crosses.coordinates[7]), crosses.examples[7]) > 0.97


def test_a_stranger_is_more_atypical_than_a_member(crosses):
    member, stranger = (crosses.project(m).scores["atypicality"] for m in (posed_cross(1), disc()))
    assert stranger > max(1, 2 * member)


@pytest.mark.parametrize("metric", ["sobolev", "symmetric-difference", "hausdorff"])
@pytest.mark.parametrize(
    "masks", [shapes.fishes(5), [disc()] * 5, shapes.fishes(2)], ids=["five", "identical", "two"]
)
def test_few_or_identical_examples_work(masks, metric):
    manifold = nsp.ShapeManifold.fit(masks, metric=metric)
    for projection in ("local", "paper"):
        assert dice(manifold.project(masks[0], projection=projection).mask, masks[0]) > 0.85


def test_volumes_project_in_any_pose(random):
    def bent(seed, axes):
        z, y, x = np.indices((44, 44, 44))[list(axes)] - 21.5
        a, b = np.random.default_rng(seed).uniform([14, 0.01], [18, 0.03])
        return (z / 5) ** 2 + ((y - b * x**2) / 7) ** 2 + (x / a) ** 2 < 1

    manifold = nsp.ShapeManifold.fit([bent(seed, random.permutation(3)) for seed in range(10)])
    whole = bent(50, (2, 0, 1))
    assert dice(manifold.project(whole & ~disc(whole.shape, (21, 26, 21), 5)).mask, whole) > 0.9


def test_a_model_of_shapes_alone_bridges_a_hidden_part(crosses):
    image, whole, _ = cross_with_a_hidden_part()
    start = ndimage.binary_erosion(whole, iterations=3)
    with_prior, without = (
        dice(nsp.level_set(image, start, model=m).labels, whole) for m in (crosses, None)
    )
    assert with_prior > max(0.93, without)


@pytest.mark.parametrize(
    ("masks", "cause"),
    [
        ([disc()], "at least 2"),
        ([disc(), disc(radius=0)], "Mask 2 is empty"),
        ([disc(), np.ones((9, 9, 9), bool)], "3D"),
    ],
)
def test_bad_examples_are_named(masks, cause):
    with pytest.raises(ValueError, match=cause):
        nsp.ShapeManifold.fit(masks)
