from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import SimpleITK
from helpers import dice, disc, mean_dice, noisy
from scipy import ndimage
from scipy.spatial.transform import Rotation

import napari_shape_prior as nsp
from napari_shape_prior.compute.methods.atlas.label_classes import classes_of
from napari_shape_prior.compute.methods.atlas.network_guide import shared_out
from napari_shape_prior.compute.methods.atlas.patches import Block
from napari_shape_prior.compute.methods.atlas.posteriors import LabelPosteriors
from napari_shape_prior.samples import scenes


def known_transform(ndim, kind):
    linear = Rotation.from_rotvec([0, 0, 0.15] if ndim == 2 else [0.1, -0.08, 0.12]).as_matrix()[
        :ndim, :ndim
    ]
    linear = linear * (1.08 if kind != "rigid" else 1)
    return linear @ (np.eye(ndim) + 0.06 * np.eye(ndim, k=1) * (kind == "affine")), np.array(
        [2.5, -1.7, 1.2]
    )[:ndim]


@pytest.mark.parametrize("kind", ["rigid", "similarity", "affine"])
@pytest.mark.parametrize("shape", [(128, 128), (48, 48, 48)])
def test_known_transforms_are_recovered_despite_gain_and_bias(shape, kind):
    sample, middle = scenes.organs(0, shape), np.array(shape) / 2
    linear, shift = known_transform(len(shape), kind)
    offset = middle + shift - linear @ middle
    fixed = ndimage.affine_transform(
        sample.image.astype(float), linear, offset, order=1, mode="nearest"
    )
    fixed = 7 * fixed * np.linspace(0.7, 1.3, shape[-1]) - 300
    points = np.argwhere(sample.labels)[::20]
    found = nsp.register(fixed, sample.image, kind).fixed_to_moving(points)
    assert np.linalg.norm(found - (points @ linear.T + offset), axis=1).mean() < 0.3


@pytest.mark.parametrize("kind", ["deformable", "radial-basis"])
def test_a_smooth_warp_is_recovered_and_does_not_fold(kind, random):
    moving = ndimage.gaussian_filter(random.normal(size=(128, 128)), 2.5)
    grid = np.indices(moving.shape, float)
    truth = grid + 3 * np.sin(grid[::-1] / 20)
    found = nsp.register(ndimage.map_coordinates(moving, truth, mode="nearest"), moving, kind)
    mapped = np.moveaxis(found.fixed_to_moving(np.moveaxis(grid, 0, -1)), -1, 0)
    assert np.linalg.norm(mapped - truth, axis=0)[12:-12, 12:-12].mean() < 0.4
    (a, b), (c, d) = map(np.gradient, mapped)
    assert (a * d - b * c).min() > 0


@pytest.mark.parametrize("kind", ["rigid", "similarity", "affine", "radial-basis"])
def test_landmarks_settle_a_transform(kind, random):
    linear, shift = known_transform(2, kind)
    points = random.uniform(0, 96, (12, 2))
    found = nsp.register(
        disc(), disc(), kind, landmarks=(points[:6], points[:6] @ linear.T + shift)
    )
    assert np.allclose(found.fixed_to_moving(points), points @ linear.T + shift)


def raters(random, sensitivities, specificities):
    truth = disc((200, 200), 100, 60)
    chance = (np.where(truth, p, 1 - q) for p, q in zip(sensitivities, specificities))
    return [(random.random(truth.shape) < c).astype(np.uint8) for c in chance]


def test_staple_recovers_planted_performance_and_agrees_with_itk(random):
    sensitivities, specificities = [0.95, 0.8, 0.7, 0.9, 0.85], [0.9, 0.97, 0.85, 0.8, 0.95]
    votes = raters(random, sensitivities, specificities)
    fused = nsp.fuse_labels(votes, "staple")
    assert np.allclose(fused.performance, np.c_[specificities, sensitivities], atol=0.015)
    theirs = SimpleITK.GetArrayFromImage(
        SimpleITK.STAPLE(list(map(SimpleITK.GetImageFromArray, votes)), 1)
    )
    assert ((theirs > 0.5) == fused.labels).mean() > 0.999


def test_a_majority_vote_counts_votes():
    votes = [np.full((4, 4), value) for value in (7, 7, 900)]
    fused = nsp.fuse_labels(votes)
    assert (fused.labels == 7).all()
    assert np.allclose(fused.probability(900), 1 / 3, atol=1e-3)
    assert np.allclose(fused.uncertainty, 1 / 3, atol=1e-3)


@pytest.mark.parametrize("method", ["global", "weighted", "patch", "joint"])
def test_the_atlas_that_looks_like_the_target_outvotes_two_others(method, organs):
    others = [scenes.organs(1), scenes.organs(1)]
    given = {"target": organs.image, "images": [s.image for s in (organs, *others)]}
    fused = nsp.fuse_labels([s.labels for s in (organs, *others)], method, **given)
    assert (
        mean_dice(fused.labels, organs.labels) > 0.98 > mean_dice(others[0].labels, organs.labels)
    )


def test_joint_fusion_counts_a_repeated_atlas_about_once(random):
    target = random.normal(size=(1, 21, 21)).astype(np.float32)
    first, second = (
        target + random.normal(0, 1.5, target.shape).astype(np.float32) for _ in range(2)
    )
    cells = np.flatnonzero(np.pad(np.ones((11, 11)), 5))
    block = Block(
        target, np.array([first] * 4 + [second]), cells, np.array([0, 4, 4]), np.zeros(3, int)
    )
    assert block.joint_weights()[4].mean() > 0.38
    assert block.local_weights()[4].mean() < 0.3


@pytest.mark.parametrize("fusion", ["majority", "global", "weighted", "staple", "patch", "joint"])
def test_each_fusion_labels_a_new_scan(fusion, organ_models, organs):
    result = nsp.segment(organs.image, organ_models["atlas"], fusion=fusion)
    assert mean_dice(result.labels, organs.labels) > 0.95
    assert np.allclose(sum(result.probability(k) for k in range(4)), 1, atol=0.01)
    assert dice(result.warped(next(iter(result.atlas_fits)))[1], organs.labels) > 0.9


def test_an_atlas_that_fails_to_register_is_named_and_left_out(organs, random):
    samples = [scenes.organs(seed) for seed in range(5)]
    images = [s.image for s in samples[:4]] + [
        ndimage.gaussian_filter(random.normal(size=(128, 128)), 2)
    ]
    result = nsp.segment(
        organs.image,
        nsp.train("atlas", images, [s.labels for s in samples], learn_correction=False),
    )
    assert "example 5" in result.problems[0]
    assert mean_dice(result.labels, organs.labels) > 0.95


def test_bad_atlases_and_targets_are_named(organ_models, organs, random):
    with pytest.raises(ValueError, match="example 2 has no labels"):
        nsp.train("atlas", [organs.image] * 2, [organs.labels, 0 * organs.labels], outlined="all")
    with pytest.raises(ValueError, match="must match"):
        nsp.train("atlas", [organs.image] * 2, [organs.labels, organs.labels[1:]])
    refused = nsp.segment(random.normal(size=(128, 128)), organ_models["atlas"])
    assert "no overlap" in refused.problems[0]
    with pytest.raises(ValueError, match="target="):
        nsp.fuse_labels([organs.labels] * 2, "joint")


def wandering(seed, angle=None):
    """A ring, its cavity and a neighbour, turned and anywhere in a cluttered field."""
    random = np.random.default_rng(seed)
    angle = random.uniform(-0.6, 0.6) if angle is None else angle
    centre, radius = random.uniform(35, 93, 2), random.uniform(9, 12)
    beside = centre + (radius + 10) * np.array([np.sin(angle), np.cos(angle)])
    labels = np.zeros((128, 128), np.uint8)
    for value, (at, size) in enumerate([(beside, 9), (centre, radius + 4), (centre, radius)], 1):
        labels[disc(labels.shape, at, size)] = value
    clutter = 0.4 + ndimage.gaussian_filter(random.normal(size=labels.shape), 3)
    return noisy(np.where(labels, np.array([0, 0.75, 0.1, 1])[labels], clutter), 0.04), labels


@pytest.fixture(scope="module")
def guided_model(tmp_path_factory):
    images, labels = map(list, zip(*map(wandering, range(6))))
    path = tmp_path_factory.mktemp("atlases") / "guided.shapeprior"
    nsp.train("atlas", images, labels, appearance="network", steps=60).save(path)
    return nsp.load(path)


@pytest.mark.parametrize("angle", [0.3, 1.7, 3.0])
def test_the_network_finds_anatomy_anywhere_and_in_any_pose(guided_model, angle):
    image, labels = wandering(100, angle)
    assert guided_model.body.network is not None
    assert mean_dice(nsp.segment(image, guided_model).labels, labels) > 0.93


def test_a_volume_that_is_turned_far_is_labelled_like_a_plain_one():
    samples = [scenes.organs(seed, (28, 32, 32)) for seed in (0, 1, 2, 100)]
    for sample in samples:  # so that no other pose looks the same
        sample.image[:12, :14, :14] = sample.image.max()
    images, labels = [s.image for s in samples], [s.labels for s in samples]
    model = nsp.train("atlas", images[:3], labels[:3])
    turn = partial(np.transpose, axes=(1, 2, 0))
    plain = mean_dice(nsp.segment(images[3], model).labels, labels[3])
    assert plain > 0.85
    assert mean_dice(nsp.segment(turn(images[3]), model).labels, turn(labels[3])) > plain - 0.02


def test_one_atlas_is_enough(organs):
    model = nsp.train("atlas", scenes.organs(0).image, scenes.organs(0).labels)
    assert mean_dice(nsp.segment(organs.image, model).labels, organs.labels) > 0.93


def test_atlases_whose_labels_have_no_common_layout_stop_training(random):
    labels = []
    for _ in range(4):
        labels.append(np.zeros((96, 96), np.uint8))
        for value in range(1, 7):
            labels[-1][disc((96, 96), random.uniform(8, 88, 2), 5)] = value
    with pytest.raises(ValueError, match="cannot be aligned"):
        nsp.train("atlas", [noisy(own > 0) for own in labels], labels, outlined="all")


def test_many_labels_are_grouped_by_brightness_and_share_their_class():
    labels = np.arange(13).repeat(4)
    classes = classes_of([(np.r_[0, np.tile([0.1, 0.4, 0.7, 1], 3)][labels], labels)], 13)
    assert (classes[0], len(set(classes[1:5]))) == (0, 4)
    assert (classes[1:].reshape(3, 4) == classes[1:5]).all()
    box = (slice(0, 1),)
    votes = LabelPosteriors((1,), {k: (box, np.float16([v])) for k, v in ((1, 0.1), (2, 0.3))})
    shared = shared_out([np.float32([0.8])], votes, np.array([0, 1, 1]))
    assert [shared.of(k)[0] for k in range(3)] == pytest.approx([0.2, 0.2, 0.6], abs=0.01)


@pytest.fixture(scope="module")
def unseen_end():
    """A model of balls, and a longer body whose end does not show in its image."""
    shape = (32, 32, 40)
    balls = [disc(shape, (16, 16, 18), radius).astype(np.uint8) for radius in (8, 9, 10)]
    model = nsp.train("atlas", [noisy(ball) for ball in balls], balls)
    return (
        replace(model, familiar=None),
        noisy(balls[1], seed=1),
        balls[1] | disc(shape, (16, 16, 23), 9),
    )


@pytest.mark.parametrize("hint", ["pins", "a slice"])
def test_pins_or_a_corrected_slice_mend_the_volume_around_them(unseen_end, hint):
    model, image, truth = unseen_end
    section = truth * (np.arange(32) == 16)[:, None, None]
    pins = np.array([[16, 16, 31.5], [16, 22, 29.5], [10, 16, 29.5]])
    given = {"pins": pins} if hint == "pins" else {"starts": section}
    before, after = (nsp.segment(image, model, **own).labels for own in ({}, given))
    assert dice(before[:15], truth[:15]) < 0.86
    assert dice(after[:15], truth[:15]) > 0.9
    assert hint == "pins" or np.array_equal(after[16], truth[16])


def test_a_saved_model_follows_hints_as_it_did_before(unseen_end, tmp_path):
    model, image, _ = unseen_end
    model.save(tmp_path / "a.shapeprior")
    both = model, nsp.load(tmp_path / "a.shapeprior")
    assert np.array_equal(*(nsp.segment(image, own, pins=[[16, 16, 31.5]]).labels for own in both))


def test_a_corrected_slice_stays_whole_far_beyond_the_atlases(unseen_end):
    model, image, truth = unseen_end
    wide = np.pad(image, ((0, 0), (0, 0), (0, 30)), "edge")
    section = np.zeros(wide.shape, np.uint8)
    section[16, :, :40], section[16, 14:18, 20:66] = truth[16], 1
    assert np.array_equal(nsp.segment(wide, model, section).labels[16], section[16])


def test_a_start_says_which_of_two_is_meant(unseen_end):
    model, image, _ = unseen_end
    pair = np.concatenate([image, image], 2)
    for x in (18, 58):
        found = nsp.segment(pair, model, np.array([[16, 16, x]])).labels
        assert dice(found, disc(pair.shape, (16, 16, x), 9)) > 0.9
    with pytest.raises(ValueError, match="no label 2"):
        nsp.segment(pair, model, np.array([[16, 16, 18], [16, 16, 58]]))
