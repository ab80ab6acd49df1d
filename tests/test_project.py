"""Projects apart from any window: gestures, what a run keeps, and training."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tifffile
from helpers import MODELS, dice, disc, matched, mean_dice, noisy
from results_helpers import Study
from scipy import ndimage

import napari_shape_prior as nsp
from napari_shape_prior.api.assisting import Assistant
from napari_shape_prior.batch.changes import Change
from napari_shape_prior.batch.confirmed import beside
from napari_shape_prior.compute.appearance import network_training
from napari_shape_prior.compute.core.image import Image
from napari_shape_prior.compute.core.progress import finish
from napari_shape_prior.compute.core.results import objects_in
from napari_shape_prior.compute.pipeline import editing
from napari_shape_prior.compute.shapes.polygons import rings_of
from napari_shape_prior.project import landmarks
from napari_shape_prior.project.examples import examples_of
from napari_shape_prior.project.gestures import Gestures
from napari_shape_prior.project.learning import learning
from napari_shape_prior.project.outlines import Outlines
from napari_shape_prior.project.project import Project
from napari_shape_prior.project.suggestions import suggested_image
from napari_shape_prior.samples import scenes

FIELDS = [scenes.cells(seed, 160, 10) for seed in range(2)]


def one(mask):
    return objects_in(mask.astype(np.uint8))[0]


def project_of(tmp_path, images):
    (tmp_path / "images").mkdir()
    for number, image in enumerate(images):
        tifffile.imwrite(tmp_path / f"images/{number}.tif", image)
    return Project(tmp_path / "images")


def make(project, index, gesture, **chosen):
    """Save a gesture in an image, and return its outlines then."""
    structures = project.settings.kind != "instances"
    item = project.open(index)
    change = gesture(Gestures(Outlines(item, structures), project.model, **chosen))
    change = change if isinstance(change, Change) else finish(change)
    return Outlines(project.review.apply(item, change), structures)


def draw(project, index, mask, **chosen):
    return make(project, index, lambda g: g.draw(rings_of(0.5 - mask)[0]), **chosen)


def run(project):
    finish(project.running(None, {}, None))
    return Study(project.image_folder.parent, out=project.folder.path)


@pytest.mark.parametrize("ndim", [2, 3])
def test_unequal_balls_are_split_joined_and_dragged(ndim):
    shape, middle = (30,) * (ndim - 1) + (60,), (15,) * (ndim - 1)
    large, small = disc(shape, (*middle, 20), 12), disc(shape, (*middle, 37), 7)
    image, both = Image(noisy(large | small), np.ones(ndim)), one(large | small)
    clicks = [np.array([[*middle, x]]) for x in (12, 35)]
    parts = editing.split(image, both, clicks, None)
    assert min(dice(p.within(image.box), own) for p, own in zip(parts, (large, small))) > 0.9
    apart = [parts[0], parts[1].moved(np.array([0] * (ndim - 1) + [3]))]
    whole = editing.joined(image, apart, None)
    assert whole.largest_part() is whole
    moved = editing.dragged(
        image, one(large), np.array([*middle, 32]), np.array([*middle, 38]), None
    )
    assert np.flatnonzero(moved.within(image.box)[middle])[[0, -1]] == pytest.approx([9, 38], abs=1)


def test_a_prediction_that_swallowed_a_confirmed_object_keeps_its_other_part():
    left, right = (disc((40, 60), (20, x), 10) for x in (20, 38))
    (rest,) = beside([one(left | right)], [one(left)], [], False)
    assert dice(rest.within((slice(0, 40), slice(0, 60))), right) > 0.9
    assert beside([one(disc((40, 60), (20, 20), 14))], [one(left)], [], False) == []


def test_a_run_keeps_what_was_confirmed_and_rejected_and_renews_the_rest(tmp_path, cell_model):
    project, field = project_of(tmp_path, [FIELDS[0].image]), FIELDS[0]
    small = ndimage.binary_erosion(field.labels == 1, iterations=3)
    draw(project, 0, small)
    project.review.write_files()
    assert Study(tmp_path, out=project.folder.path).statuses() == {"0.tif": "partly outlined"}
    project.adopt(cell_model)
    assert run(project).labels("0").max() == 10
    make(project, 0, lambda g: g.delete_at(field.points[1]))
    project.adopt(replace(cell_model, summary="another"))
    labels = run(project).labels("0")
    assert np.array_equal(labels == 1, small)
    assert matched(labels, field.labels)[2:].min() > 0.8
    assert not labels[field.labels == 2].any()
    (example,) = finish(examples_of(project)).examples
    assert (len(example.objects), example.coverage.completeness < 1) == (1, True)
    assert dice(example.coverage.background.within(example.image.box), field.labels == 2) > 0.8
    make(project, 0, Gestures.finish)
    (example,) = finish(examples_of(project)).examples
    assert (len(example.objects), example.coverage.completeness) == (9, 1)


def test_a_killed_process_loses_no_gesture(tmp_path):
    study = Study(tmp_path).add("a", 0)
    study.run()
    script = (
        "import os, sys, numpy; from test_project import *; project = Project(Path(sys.argv[1]));"
        "make(project, 0, lambda g: g.delete_at(numpy.array([12, 12]))); os._exit(9)"
    )
    ran = subprocess.run([sys.executable, "-c", script, study.out], cwd=Path(__file__).parent)
    assert (ran.returncode, len(study.rows())) == (9, 6)
    Project(study.images, study.out)
    assert list(study.areas("a.tif")) == [2, 3, 4, 5, 6]
    assert not study.labels("a")[12, 12]


def test_a_click_uses_the_model_and_one_on_background_adds_nothing(tmp_path, cell_model):
    project = project_of(tmp_path, [FIELDS[0].image, noisy(disc((64, 64), 20, 8), 0.02)])
    with pytest.raises(ValueError, match="nothing was added"):
        make(project, 1, lambda g: g.add(np.array([50, 50])))
    project.adopt(cell_model)
    outlines = make(project, 0, lambda g: g.add(FIELDS[0].points[3]))
    assert dice(outlines.item.result.labels > 0, FIELDS[0].labels == 4) > 0.9


def test_an_object_that_was_left_out_is_listed_as_missed(cell_model):
    objects = objects_in(FIELDS[0].labels)
    assistant = Assistant(Image(FIELDS[0].image, np.ones(2)), cell_model)
    (hint,) = finish(assistant.missed(objects[1:], "cpu"))
    assert FIELDS[0].labels[hint.box] == 1


def test_a_worse_model_does_not_replace_the_earlier_one(tmp_path, cell_model, monkeypatch):
    for name in ("_ADAM_RATE", "_MUON_RATE"):  # the new network learns nothing
        monkeypatch.setattr(network_training, name, 0.0)
    project = project_of(tmp_path, [FIELDS[0].image])
    project.adopt(cell_model)
    for label in range(1, 6):
        draw(project, 0, FIELDS[0].labels == label)
    project.interim = nsp.load(MODELS / "format_1" / "instances.shapeprior")  # it has no network
    assert "earlier one stays" in finish(learning(project, {"steps": 10}))
    assert Project(project.folder.path).model.summary == cell_model.summary


def test_training_goes_on_from_the_last_network(tmp_path, cell_model):
    project = project_of(tmp_path, [FIELDS[0].image])
    project.adopt(cell_model)
    for label in range(1, 6):
        draw(project, 0, FIELDS[0].labels == label)
    steps = learning(project, {"encoder": "no such folder"})
    model = next(state.interim().model for state in steps if state.interim)
    result = finish(Assistant(Image(FIELDS[1].image, np.ones(2)), model).found(None))
    assert (matched(result.labels, FIELDS[1].labels) > 0.7).mean() >= 0.9


def test_named_structures_are_learned_from_drawings(tmp_path):
    scans = [scenes.organs(seed) for seed in range(5)]
    project = project_of(tmp_path, [scan.image for scan in scans])
    project.settings.kind, project.settings.names = "structures", ["a", "b", "c"]
    for index in range(4):
        for label in (3, 1, 2):
            draw(project, index, scans[index].labels == label, label=label)
    finish(learning(project, {"appearance": "filters"}))
    study = run(project)
    assert mean_dice(study.labels("4"), scans[4].labels) > 0.8
    assert [row["name"] for row in study.rows("4.tif")] == ["a", "b", "c"]


def test_sections_of_a_structure_add_up_and_can_be_redrawn(tmp_path):
    project = project_of(tmp_path, [noisy(disc((20, 40, 40), (10, 20, 20), 9))])
    project.settings.kind = "structures"
    for index, radius in ((6, 7), (10, 12), (10, 9)):
        ring = np.insert(rings_of(0.5 - disc((40, 40), 20, radius))[0], 0, index, 1)
        outlines = make(project, 0, lambda g, ring=ring: g.draw(ring), label=1)
    areas = outlines.item.result.labels.sum((1, 2))
    assert areas[areas > 0] == pytest.approx([np.pi * 7**2, np.pi * 9**2], rel=0.06)


@pytest.mark.parametrize("order", [(1, 2), (2, 1)])
def test_a_structure_drawn_inside_another_leaves_a_ring(tmp_path, order):
    discs = {1: disc((40, 40), 20, 15), 2: disc((40, 40), 20, 9)}
    project = project_of(tmp_path, [noisy(discs[1])])
    project.settings.kind = "structures"
    ring, middle = [draw(project, 0, discs[k], label=k) for k in order][-1].confirmed
    assert middle.mask.sum() == discs[2].sum()
    assert ring.mask.sum() == discs[1].sum() - discs[2].sum()


def test_landmarks_are_placed_from_nothing_and_learned(tmp_path):
    fishes = [scenes.fish(seed, (64, 88)) for seed in range(6)]
    project = project_of(tmp_path, [fish.image for fish in fishes])
    project.settings.kind = "landmarks"
    for index, fish in enumerate(fishes[:5]):
        for point in fish.points:
            make(project, index, lambda g, at=point: landmarks.placed(g.outlines, None, at))
    finish(learning(project, {}))
    run(project)
    (item,) = project.open(5).result.objects
    assert np.linalg.norm(item.points - fishes[5].points, axis=1).mean() < 3
    assert project.open(0).result.objects[0].points == pytest.approx(fishes[0].points)


def test_the_most_unusual_image_is_suggested(tmp_path):
    images = [FIELDS[0].image, scenes.organs(0).image, FIELDS[1].image]
    assert finish(suggested_image(project_of(tmp_path, images), 0))[0] == 1
