"""What label values mean: structures, instances, classes of objects, and nested objects."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest
import tifffile
from click.testing import CliRunner
from helpers import disc, matched, noisy
from scipy import ndimage

import napari_shape_prior as nsp
from napari_shape_prior.api.gathering import gather
from napari_shape_prior.api.images import Layout
from napari_shape_prior.api.training import interpreted
from napari_shape_prior.cli import main
from napari_shape_prior.compute.core.progress import finish
from napari_shape_prior.compute.shapes.polygons import Outline
from napari_shape_prior.samples import scenes

SHAPE = (128, 160)


def field(seed):
    """Twelve discs, of which those of class 2 are dimmer. Also their numbers and their nuclei."""
    random = np.random.default_rng(seed)
    numbers, nuclei = np.zeros((2, *SHAPE), np.uint8)
    for k, centre in enumerate(((y, x) for y in (24, 64, 104) for x in (20, 60, 100, 140)), 1):
        centre = centre + random.uniform(-3, 3, 2)
        numbers[disc(SHAPE, centre, random.uniform(11, 15))] = k
        nuclei[disc(SHAPE, centre + random.uniform(-3, 3, 2), random.uniform(4, 6))] = k
    classes = np.r_[0, random.permutation([1, 2] * 6)][numbers]
    light = np.take([0, 1, 0.55], classes) + 0.8 * (nuclei > 0)
    return noisy(ndimage.gaussian_filter(light, 1), 0.05, seed), classes, numbers, nuclei


FIELDS, NEW = [field(seed) for seed in range(3)], field(9)
IMAGES = [one[0] for one in FIELDS]


def meaning(images, labels):
    gathered, found = interpreted(finish(gather(list(zip(images, labels)), Layout(), [])), "auto")
    return gathered.examples, found


def test_the_meaning_of_label_values_is_worked_out():
    scans = [scenes.organs(seed) for seed in range(6)]
    crops = [scenes.cells(seed, 80, 1) for seed in range(8)]
    fish = [scenes.fish(seed, (88, 120)) for seed in range(6)]
    for samples, expected in [(scans, "structures"), (crops, "instances"), (fish, "structures")]:
        assert meaning([s.image for s in samples], [s.labels for s in samples])[1] == expected
    assert meaning(IMAGES, [one[2] for one in FIELDS])[1] == "instances"
    examples, found = meaning(IMAGES, [one[1] for one in FIELDS])
    assert found == "classes"
    assert sorted(item.class_name for item in examples[0].objects) == ["1"] * 6 + ["2"] * 6


def test_cells_that_share_a_value_are_separate_instances():
    model = nsp.train("manifold", None, [one[1] for one in FIELDS], label_values="instances")
    assert "from 36 objects" in model.summary


def test_named_outlines_are_classes_even_where_a_name_occurs_once():
    def square(x, name):
        return Outline("polygon", np.array([[9, x], [9, x + 9], [19, x + 9], [19, x]]), name=name)

    first = [square(5, "live"), square(25, "live"), square(45, "dead"), square(65, "Ignore*")]
    examples, found = meaning(IMAGES[:2], [first, [square(5, "dead"), square(25, "live")]])
    assert found == "classes"
    assert [[item.class_name for item in e.objects] for e in examples] == [
        ["live", "live", "dead"],
        ["dead", "live"],
    ]
    assert examples[0].coverage.background.box[1].start == 65


def test_a_layer_for_each_organ_gives_named_structures():
    scans = [scenes.organs(seed) for seed in range(2)]
    labels = {name: [s.labels == k for s in scans] for k, name in [(3, "heart"), (1, "lung")]}
    model = nsp.train("atlas", [s.image for s in scans], labels)
    assert model.names == {1: "heart", 2: "lung"}
    assert matched(nsp.segment(scans[0].image, model).labels == 1, 1 * (scans[0].labels == 3)) > 0.9


def test_reviewed_results_add_to_examples_whose_values_are_classes():
    numbered = nsp.review(IMAGES[1], FIELDS[1][2])
    named = [
        replace(o, class_name=str(FIELDS[1][1][o.box][o.mask].max())) for o in numbered.objects
    ]
    examples, found = meaning(IMAGES[:2], [FIELDS[0][1], replace(numbered, objects=tuple(named))])
    assert found == "classes"
    for example in examples:
        assert sorted(item.class_name for item in example.objects) == ["1"] * 6 + ["2"] * 6


def test_a_folder_for_each_class_gives_each_object_its_class(tmp_path):
    for name in ("images", "labels/live", "labels/dead", "new"):
        (tmp_path / name).mkdir(parents=True)
    for k, (image, classes, *_) in enumerate(FIELDS):
        tifffile.imwrite(tmp_path / f"images/{k}.tif", image)
        for value, name in enumerate(["live", "dead"], 1):
            tifffile.imwrite(tmp_path / f"labels/{name}/{k}.tif", np.uint8(classes == value))
    tifffile.imwrite(tmp_path / "new/a.tif", NEW[0])
    for command in (
        "train manifold {0}/images {0}/labels --appearance filters -o {0}/m.shapeprior",
        "segment {0}/new --model {0}/m.shapeprior -o {0}/out --workers 1",
    ):
        ran = CliRunner().invoke(main, [word.format(tmp_path) for word in command.split()])
        assert ran.exit_code == 0, ran.output
    rows = list(
        csv.DictReader((tmp_path / "out/measurements.csv").read_text("utf-8-sig").splitlines())
    )
    labels = tifffile.imread(tmp_path / "out/a.tif")
    expected = [["", "live", "dead"][NEW[1][labels == int(row["label"])].max()] for row in rows]
    assert len(rows) == 12
    assert [row["class"] for row in rows] == expected
    features = json.loads((tmp_path / "out/outlines/a.geojson").read_text())["features"]
    assert [f["properties"]["classification"]["name"] for f in features] == expected


def test_values_that_nothing_predicts_are_no_classes():
    labels = [np.where(numbers > 0, 1 + numbers % 2, 0) for _, _, numbers, _ in FIELDS]
    model = nsp.train("manifold", IMAGES, labels, appearance="filters")
    assert "taken for instances" in model.summary
    assert "class" not in nsp.measure(nsp.segment(NEW[0], model))


def test_nested_objects_come_out_as_linked_pairs(tmp_path):
    labels = [(numbers > 0).astype(np.uint8) + (nuclei > 0) for _, _, numbers, nuclei in FIELDS]
    nsp.train("manifold", IMAGES, labels, appearance="filters").save(tmp_path / "m.shapeprior")
    model = nsp.load(tmp_path / "m.shapeprior")
    result = nsp.segment(NEW[0], model)
    table = nsp.measure(result)
    assert table["class"] == ["1"] * 12 + ["2"] * 12
    assert sorted(table["part_of"][12:]) == table["label"][:12]
    assert table["label"][12:] == [100 + whole for whole in table["part_of"][12:]]
    assert sum(table["area_px2"][:12]) == pytest.approx((NEW[2] > 0).sum(), rel=0.05)
    assert matched(result.labels, NEW[3]).min() > 0.85
    again = nsp.measure(nsp.review(NEW[0], result, model))
    assert again["fit"] == pytest.approx(table["fit"], abs=0.1)
    assert nsp.measure(nsp.segment(NEW[0], model, result))["class"] == table["class"]
