import numpy as np
import pytest
from helpers import disc, mean_dice, ring
from scipy.spatial import procrustes as scipy_procrustes

import napari_shape_prior as nsp
from napari_shape_prior.compute.core.results import Object
from napari_shape_prior.compute.methods.asm.pdm import PointModel, aligned_to, posterior, procrustes
from napari_shape_prior.compute.methods.asm.semilandmarks import resampled, usual_counts
from napari_shape_prior.compute.shapes.alignment import rotation_matrices
from napari_shape_prior.compute.shapes.polygons import along
from napari_shape_prior.files.landmarks import Record, read_tps, write_tps
from napari_shape_prior.samples import scenes


def posed(points, random):
    return points @ rotation_matrices(random.uniform(0, 6, (1, 1)))[0] * random.uniform(
        5, 50
    ) + random.normal(0, 30, 2)


@pytest.fixture
def planted(random):
    modes = np.linalg.qr(random.normal(size=(24, 2)))[0].T.reshape(2, 12, 2)
    weights = random.normal(size=(2000, 2)) * [0.2, 0.08]
    return modes, ring((0, 0), 1, 12) + np.tensordot(weights, modes, 1) + random.normal(
        0, 0.003, (2000, 12, 2)
    )


def test_alignment_agrees_with_scipys(random):
    first = random.normal(size=(10, 2))
    second = posed(first + random.normal(0, 0.2, first.shape), random)
    mean, theirs, _ = scipy_procrustes(first, second)
    assert np.allclose(aligned_to(second, mean), theirs / np.linalg.norm(theirs))


def test_generalised_procrustes_removes_every_pose(random):
    shape = random.normal(size=(10, 2))
    assert procrustes(np.array([posed(shape, random) for _ in range(6)])).std(0).max() < 1e-9


def test_planted_modes_variances_and_noise_are_recovered(planted):
    model = PointModel.fit(planted[1], 2)
    assert np.allclose(np.abs((model.components * planted[0]).sum((1, 2))), 1, atol=0.01)
    assert np.allclose(model.variances, [0.04, 0.0064], rtol=0.1)
    assert model.noise == pytest.approx(0.003**2, rel=0.1)


def test_the_posterior_is_the_gaussian_conditional(planted):
    model, known = PointModel.fit(planted[1], 2), np.arange(12) < 5
    loadings, offsets = model.loadings.reshape(2, -1), planted[1][0] - model.mean
    covariance, seen = loadings.T @ loadings + model.noise * np.eye(24), known.repeat(2)
    expected = covariance[np.ix_(~seen, seen)] @ np.linalg.solve(
        covariance[np.ix_(seen, seen)], offsets.ravel()[seen]
    )
    latent, _ = posterior(model.loadings, offsets, known[:, None, None] * np.eye(2) / model.noise)
    assert np.allclose((latent @ loadings)[~seen], expected)


def test_a_mode_is_bounded_by_three_standard_deviations(planted, random):
    model = PointModel.fit(procrustes(planted[1][:200]), 2)
    spread = np.sqrt(model.variances[0])
    projected = model.project(posed(model.shape(np.array([6 * spread])), random))
    assert model.weights(aligned_to(projected, model.mean))[0] == pytest.approx(
        3 * spread, rel=0.05
    )


@pytest.mark.parametrize(("appearance", "most"), [("learned", 1.5), ("profiles", 3)])
def test_landmarks_are_found_with_no_start(fish_model, appearance, most):
    samples = [scenes.fish(seed) for seed in range(100, 104)]
    found = [
        nsp.segment(s.image, fish_model, appearance=appearance).objects[0].points for s in samples
    ]
    assert np.linalg.norm(np.array(found) - [s.points for s in samples], axis=2).mean() < most


def test_a_pinned_point_stays(fish_model):
    sample = scenes.fish(100)
    pin = sample.points[2] + [-5, 0]
    assert np.allclose(
        nsp.segment(sample.image, fish_model, pins=[pin]).objects[0].points[2], pin, atol=1e-3
    )


def test_missing_landmarks_are_completed(fish_model):
    points = scenes.fish(100).points
    holed = np.where((np.arange(9) == 3)[:, None], np.nan, points)
    assert np.abs(nsp.Morphometrics(fish_model).complete(holed) - points).max() < 1.5


def test_landmarks_are_not_found_in_other_images(fish_model, organs):
    assert nsp.segment(scenes.fish(100).image, fish_model).objects[0].scores["fit"] > 0.85
    assert nsp.segment(organs.image, fish_model).refused


def test_several_structures_share_one_model(organ_models, organs):
    assert mean_dice(nsp.segment(organs.image, organ_models["asm"]).labels, organs.labels) > 0.96


def test_morphometrics_describe_the_specimens(fish_model, tmp_path):
    shapes = nsp.Morphometrics(fish_model)
    table, quality, points = shapes.table(), shapes.quality(), scenes.fish(0).points
    assert table["centroid_size_px"][0] == pytest.approx(np.linalg.norm(points - points.mean(0)))
    assert np.var(table["mode_1"], ddof=1) == pytest.approx(shapes.variances[0])
    assert quality["compactness"][-1] > 0.99
    assert quality["generalisation"][-1] < quality["generalisation"][0]
    assert shapes.save(tmp_path / "fish.csv")[2].read_text().count("LM=9") == 16


def test_new_specimens_join_the_examples_in_groups(fish_model, tmp_path):
    samples = [scenes.fish(seed) for seed in (0, 1)]
    records = [
        Record.at(2 * s.points, s.image.shape, {"IMAGE": f"{k}.png"}) for k, s in enumerate(samples)
    ]
    write_tps(tmp_path / "landmarks.tps", records)
    (tmp_path / "sex.csv").write_text("Image;sex\n0;f\n1.PNG;m\nexample 3;m\n")
    shapes = nsp.Morphometrics(fish_model).including(tmp_path).including(tmp_path)
    shapes = shapes.grouped(tmp_path / "sex.csv", "sex")
    table = shapes.table()
    assert table["group"] == ["", "", "m", *[""] * 13, "f", "m"]
    assert table["mode_1"][16:] == pytest.approx(table["mode_1"][:2], abs=1e-6)
    assert table["centroid_size_px"][16] == pytest.approx(2 * table["centroid_size_px"][0])
    males = [aligned_to(scenes.fish(seed).points, shapes.mean) for seed in (1, 2)]
    assert np.allclose(shapes.group_means()["m"], np.mean(males, 0), atol=1e-6)
    assert [r.image for r in read_tps(shapes.save(tmp_path / "a.csv")[3])] == ["f", "m"]
    with pytest.raises(ValueError, match="is the table of groups"):
        shapes.save(tmp_path / "sex.csv")
    with pytest.raises(ValueError, match="Choose one of: sex"):
        shapes.grouped(tmp_path / "sex.csv", "age").table()


def test_curves_get_equally_many_evenly_spaced_points():
    def specimen(*columns):
        points = np.array([[5, 5], *[[0, x] for x in columns]], float)
        return Object.of_points(points, (10, 10), semilandmarks=(len(columns),) * bool(columns))

    specimens = [specimen(0, 1, 8), specimen(0, 8), specimen(0, 5, 6, 8), specimen()]
    assert usual_counts(specimens) == (3,)
    *traced, untraced = (resampled("a", item, (3,), np.ones(2)).points for item in specimens)
    assert all(points[:, 1].tolist() == [5, 0, 4, 8] for points in traced)
    assert np.isnan(untraced[1:]).all()
    with pytest.raises(ValueError, match="a has 1 curve"):
        resampled("a", specimens[0], (3, 3), np.ones(2))


def test_curves_are_learned_found_and_written_as_semilandmarks(tmp_path):
    def record(sample, count):
        curve = along(sample.points[:2], np.linspace(0, 1, count) ** 2)
        return Record.at(sample.points[2:], sample.image.shape, {}, [curve])

    *samples, new = [scenes.fish(seed) for seed in range(10)]
    write_tps(tmp_path / "a.tps", [record(s, 3 + k % 3) for k, s in enumerate(samples)])
    nsp.train("asm", [s.image for s in samples], tmp_path / "a.tps").save(tmp_path / "a.shapeprior")
    nsp.save(nsp.segment(new.image, nsp.load(tmp_path / "a.shapeprior")), tmp_path / "b.tps")
    (found,) = read_tps(tmp_path / "b.tps")
    assert (len(found.points), [len(curve) for curve in found.curves]) == (7, [4])
    even = along(new.points[:2], np.linspace(0, 1, 4))
    assert np.linalg.norm(found.pixels(new.image.shape)[7:] - even, axis=1).mean() < 3


def test_a_landmark_on_a_missing_part_is_inferred_and_marked(fish_model):
    sample = scenes.fish(100)
    torn = np.where(disc(sample.image.shape, sample.points[2], 8), sample.image[0, 0], sample.image)
    whole, item = (nsp.segment(image, fish_model).objects[0] for image in (sample.image, torn))
    assert not len(whole.inferred)
    assert item.points[2].tolist() in item.inferred.tolist()
    assert np.linalg.norm(item.points[2] - sample.points[2]) < 4


def test_drawn_polygons_with_matching_vertices_are_used_as_they_are():
    samples = [scenes.fish(seed) for seed in range(8)]
    model = nsp.train("asm", [s.image for s in samples], [[s.points] for s in samples])
    assert nsp.Morphometrics(model).mean.shape == (9, 2)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda p: p[:-1], "has 8 landmarks"),
        (lambda p: p[[2, 1, 0, *range(3, 9)]], "another order"),
        (lambda p: [128, 0] + p * [-1, 1], "mirror image"),
    ],
)
def test_an_odd_specimen_is_named(spoil, cause):
    samples = [scenes.fish(seed) for seed in range(8)]
    points = [spoil(s.points) if k == 5 else s.points for k, s in enumerate(samples)]
    with pytest.raises(ValueError, match=f"example 6.*{cause}"):
        nsp.train("asm", [s.image for s in samples], points)


def test_a_mask_of_another_topology_is_named():
    masks = [disc(radius=20 + k) & ~disc(radius=8 * (k == 2)) for k in range(5)]
    with pytest.raises(ValueError, match="example 3 has another topology"):
        nsp.train("asm", masks, masks)
