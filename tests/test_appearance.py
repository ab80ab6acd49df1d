"""The parts of the network's appearance, each against a known answer."""

import numpy as np
import pytest
import torch
from helpers import disc, matched, noisy
from scipy import ndimage
from scipy.spatial import KDTree
from sklearn.neural_network import MLPClassifier

from napari_shape_prior.compute.appearance import augmentation, pyramid
from napari_shape_prior.compute.appearance.annotations import (
    AnnotatedImage,
    Annotation,
    core_margin,
)
from napari_shape_prior.compute.appearance.augmentation import CropSampler
from napari_shape_prior.compute.appearance.backpropagation import (
    LEARNING_RATE,
    WEIGHT_DECAY,
    Perceptron,
)
from napari_shape_prior.compute.appearance.muon import Muon, orthogonalised
from napari_shape_prior.compute.appearance.network import NetworkGeometry
from napari_shape_prior.compute.appearance.normalisation import with_typical_range
from napari_shape_prior.compute.appearance.occluders import random_occluder_place
from napari_shape_prior.compute.appearance.prediction import Prediction
from napari_shape_prior.compute.appearance.targets import TrainingImage
from napari_shape_prior.compute.appearance.unusual_objects import offer_unusual_objects
from napari_shape_prior.compute.core.grid import Grid
from napari_shape_prior.compute.core.image import Image
from napari_shape_prior.compute.core.progress import finish
from napari_shape_prior.compute.core.results import objects_in
from napari_shape_prior.compute.detection.proposals import certainty_of, follow_flows
from napari_shape_prior.compute.shapes.distance import SignedDistance
from napari_shape_prior.samples import scenes


def mosaic(shape, spacing, count):
    """Voronoi cells that fill an image, of which none is a sliver."""
    positions = np.argwhere(np.ones(shape)) * spacing
    seeds = positions[np.random.default_rng(0).choice(len(positions), count)]
    for _ in range(3):
        nearest = KDTree(seeds).query(positions)[1]
        seeds = np.array([positions[nearest == k].mean(0) for k in range(count)])
    return nearest.reshape(shape) + 1


def horseshoe_around_a_disc():
    shoe = disc(radius=30) & ~disc(radius=18) & (np.indices((96, 96))[0] > 30)
    return shoe + 2 * disc(radius=18)


def targets_of(labels, spacing, slice_gaps):
    """What the network is taught for some instances, on their own pixels; and how it looks."""
    image = Image(np.float32(labels % 2), np.array(spacing, float))
    annotations = [
        Annotation(item, SignedDistance.of(item, image.spacing), 0, np.eye(labels.ndim), False)
        for item in objects_in(labels)
    ]
    one = AnnotatedImage(image, image.box, annotations)
    geometry = NetworkGeometry(labels.ndim, 1, 1, True, 1.0, slice_gaps)
    margin = core_margin(np.median([a.shape.inradius for a in one.annotations]))
    return TrainingImage.of(one, geometry, [margin]), geometry, margin


@pytest.mark.parametrize(
    ("make", "spacing"),
    [
        pytest.param(lambda: scenes.cells(3).labels, (1, 1), id="touching"),
        pytest.param(horseshoe_around_a_disc, (1, 1), id="concave"),
        pytest.param(lambda: mosaic((128, 128), (1, 1), 30), (1, 1), id="confluent"),
        pytest.param(lambda: mosaic((16, 64, 64), (3, 1, 1), 12), (3, 1, 1), id="anisotropic"),
    ],
)
def test_the_flows_of_objects_lead_back_to_the_same_objects(make, spacing):
    labels = make()
    targets, _, margin = targets_of(labels, spacing, {0: 3.0} if len(spacing) == 3 else {})
    found = follow_flows(targets.flows, labels > 0, targets.grid.step, margin)
    assert len(np.unique(found[labels > 0])) == labels.max()
    assert matched(found, labels).min() > 0.97


@pytest.mark.parametrize(
    ("shape", "spacing", "slice_gaps"),
    [
        ((96, 96), (1, 1), {}),
        ((20, 64, 64), (3, 1, 1), {0: 3.0}),
        ((56, 56, 56), (1, 1, 1), {0: 2.0, 1: 2.0, 2: 2.0}),
    ],
    ids=["2D", "thick slices", "three views"],
)
def test_flows_turn_with_the_crop(shape, spacing, slice_gaps, monkeypatch):
    """However a ball is turned, mirrored and cut, its flows point to its middle."""
    monkeypatch.setattr(augmentation, "_MARKED_SHARE", 0)  # a margin would cut it off
    ball = disc(shape, np.divide(shape, 2), 12, spacing)
    targets, geometry, _ = targets_of(ball.astype(int), spacing, slice_gaps)
    batch = CropSampler([targets], geometry, None).batch(60, 96, use_held_out=True)
    checked = 0
    for inputs, crop in zip(batch.inputs, batch.targets):
        inside = crop[0] > 0.9
        if inside.sum() < 150 or inside[[0, -1]].any() or inside[:, [0, -1]].any():
            continue
        inwards = np.argwhere(inside).mean(0) - np.argwhere(inside)
        flows = crop[-2:, inside].T
        cosine = (inwards * flows).sum() / (np.hypot(*inwards.T) * np.hypot(*flows.T)).sum()
        assert cosine > 0.95
        visible = inside & (crop[2] > 0.99)
        if geometry.ndim == 3 and crop[2].min() > 0.99 and abs(crop[-3, visible].mean()) > 0.4:
            # Across the slices, they point to the side on which the ball is larger.
            assert (inputs[-1].sum() > inputs[0].sum()) == (crop[-3, visible].mean() > 0)
        checked += 1
    assert checked > 20


@pytest.mark.parametrize("shape", [(16, 40), (40, 16)])
def test_orthogonalising_keeps_singular_vectors_and_evens_out_their_values(shape, random):
    left, _, right = np.linalg.svd(random.normal(size=shape), full_matrices=False)
    matrix = left * np.geomspace(300, 10, 16) @ right
    between = left.T @ orthogonalised(torch.tensor(matrix)).numpy() @ right.T
    assert np.allclose(between, np.diag(np.diag(between)), atol=1e-8)
    assert 0.65 < np.diag(between).min() < np.diag(between).max() < 1.25
    assert not orthogonalised(torch.zeros(shape)).any()


@pytest.mark.parametrize("gradient_size", [1e-4, 1e3])
def test_a_step_of_muon_goes_downhill_by_a_fraction_of_the_kernel(gradient_size, random):
    before = torch.tensor(random.normal(0, 5, (8, 6, 3, 3)), dtype=torch.float32)
    kernel = before.clone().requires_grad_()
    kernel.grad = torch.tensor(random.normal(0, gradient_size, before.shape), dtype=torch.float32)
    Muon([kernel], torch.float32).step(0.01)
    change = kernel.detach() - before
    assert float(change.norm() / before.norm()) == pytest.approx(0.01, rel=0.3)
    assert torch.cosine_similarity(change.flatten(), kernel.grad.flatten(), 0) < -0.9


def normalised(pixels):
    image = Image(np.float32(pixels), np.ones(2))
    return pyramid.normalised(with_typical_range(image, image.box, 1.0), image.box)[0][0]


def test_the_normalisation_puts_the_background_at_0_and_objects_near_1(cells):
    values = normalised(cells.image)
    assert abs(np.median(values[cells.labels == 0])) < 0.1
    assert 0.6 < np.median(values[ndimage.binary_erosion(cells.labels, iterations=3)]) < 1


@pytest.mark.parametrize(("gain", "offset"), [(1e-4, 0), (250, 0), (1, -3000), (0.1, 500)])
def test_the_normalisation_undoes_gain_and_offset(cells, gain, offset):
    changed = normalised(np.float64(cells.image) * gain + offset)
    assert np.allclose(changed, normalised(cells.image), atol=1e-3)


@pytest.mark.parametrize(
    ("after", "value"),
    [((0, 4), 0), ((0, 4), 4095), ((0, 60), 0), ((20, 20), 0), ((500, 500), 112)],
    ids=["black columns", "white columns", "a black margin", "a corner", "mostly empty"],
)
def test_the_normalisation_ignores_margins(cells, after, value):
    wider = np.pad(cells.image, [(0, width) for width in after], constant_values=value)
    difference = normalised(wider)[:256, :256] - normalised(cells.image)
    assert np.quantile(np.abs(difference), 0.95) < 0.15


def test_the_normalisation_ignores_a_bright_speck(cells):
    speck = disc(cells.image.shape, (9, 9), 4)
    difference = normalised(np.where(speck, 60_000, cells.image)) - normalised(cells.image)
    assert np.quantile(np.abs(difference), 0.95) < 0.05


@pytest.mark.parametrize("first", [(0, 0), (101, 67)])
def test_a_box_is_predicted_like_the_whole_image(cell_model, first):
    image = Image(scenes.cells(7, 400, 50).image, np.ones(2))
    appearance = cell_model.body.detector.appearance
    box = tuple(slice(start, start + 220) for start in first)
    whole, part = (finish(appearance.predict(image, b, None, "cpu")) for b in (image.box, box))
    context = int(appearance.context / part.grid.step.min())
    inner = (slice(context, -context),) * 2
    expected = whole.grid.resample(whole.inside[0], part.grid)[inner]
    assert (expected > 0).mean() > 0.05
    assert ((part.inside[0][inner] > 0) == (expected > 0)).mean() > 0.998
    assert np.abs(part.inside[0][inner] - expected).mean() < 0.1


@pytest.mark.parametrize("size", [(40, 40), (6, 150)])
def test_an_occluder_hides_a_like_share_of_thick_and_thin_objects(size, random):
    shape = SignedDistance.of(objects_in(np.ones(size, int))[0], np.ones(2))
    places = [random_occluder_place(shape, random) for _ in range(200)]
    shares = [
        (np.linalg.norm(shape.interior - at, axis=1) < radius).mean() for at, radius in places
    ]
    assert np.quantile(shares, [0.1, 0.9]) == pytest.approx([0.075, 0.365], abs=0.04)


def prediction_of(inside, hidden, flow=0.0):
    logits = np.where(inside, 8, -8).astype(np.float32)[None]
    flows = np.full((2, *inside.shape), flow / np.sqrt(2), np.float32)
    grid = Grid(np.zeros(2), np.ones(2), inside.shape)
    return Prediction(grid, logits, logits.copy(), np.float32(1 - 0.95 * hidden), flows)


@pytest.mark.parametrize(
    ("x", "intensity", "noise", "is_object"),
    [(70, 0.8, 0.02, True), (40, 0.8, 0.02, False), (70, 3.0, 0.02, False), (70, 0.8, 0, False)],
)
def test_a_hidden_patch_is_an_object_unless_it_covers_one_or_is_debris(
    x, intensity, noise, is_object
):
    cell, patch = (disc((96, 96), (48, column), 12) for column in (25, x))
    prediction = prediction_of(cell, patch)
    offer_unusual_objects(prediction, noisy(patch * intensity, noise)[None], 1.0)
    assert np.array_equal(prediction.inside[0] > 0, cell | (patch & is_object))
    assert (prediction.visibility[patch] == 1).all() == is_object
    if is_object:
        assert follow_flows(prediction.flows, patch, np.ones(2), 3.0).max() == 1


def test_short_flows_make_a_proposal_uncertain():
    cell = disc((96, 96), (48, 48), 12)
    (region,) = objects_in(cell.astype(int))
    unsure, sure = (certainty_of(region, prediction_of(cell, 0 * cell, f)) for f in (0.31, 0.9))
    assert unsure == pytest.approx(0.5, abs=0.01)
    assert sure > 1


@pytest.mark.filterwarnings("ignore:Stochastic Optimizer")
def test_a_perceptron_learns_as_scikit_learn_s_does(random):
    features = random.normal(size=(640, 5)).astype(np.float32)
    classes = features[:, :3] * features[:, 1:4] > 0
    ours = Perceptron((5, 8, 6, 3))
    for rows in np.split(np.arange(640), 20):
        ours.step(features[rows], classes[rows])
    settings = {"alpha": WEIGHT_DECAY, "learning_rate_init": LEARNING_RATE, "batch_size": 32}
    theirs = MLPClassifier((8, 6), max_iter=1, shuffle=False, random_state=0, **settings)
    expected = theirs.fit(features, classes).predict_proba(features)
    assert ours.probabilities(features) == pytest.approx(expected, abs=1e-5)
