"""Training a manifold model: its options, its encoder, and the kinds of image that it takes."""

import os
import shutil
import subprocess
import sys
from dataclasses import fields, replace

import numpy as np
import pytest
import torch
from helpers import MODELS, SAMPLE_DATA, disc, matched, noisy, trained
from huggingface_hub import try_to_load_from_cache
from safetensors.numpy import load_file, save_file

import napari_shape_prior as nsp
from napari_shape_prior.compute.core.options import EmbeddingOptions, ManifoldOptions
from napari_shape_prior.files import encoder
from napari_shape_prior.samples import scenes, shapes

SHORTEST = 10
"""The fewest steps that a network may train for."""
EMBEDDINGS = {"metric": "hausdorff", "dimension": 1, "neighbours": 3, "kernel_width": 0.1}


def few_cells(seed):
    return scenes.cells(seed, 96, 5)


def briefly_trained(**options):
    return trained("manifold", few_cells, 2, **{"steps": SHORTEST} | options)


def weights_of(model):
    return model.body.detector.appearance.weights


def same_weights(first, second):
    return all(map(np.array_equal, weights_of(first).values(), weights_of(second).values()))


@pytest.fixture(scope="module")
def brief_model():
    return briefly_trained()


@pytest.fixture
def encoder_folder(brief_model, tmp_path):
    """A copy of the file that the first training downloaded."""
    folder = tmp_path / "encoder"
    folder.mkdir()
    shutil.copy(try_to_load_from_cache(encoder.REPOSITORY, encoder.FILE), folder / encoder.FILE)
    return folder


def test_no_training_option_goes_untested():
    below = {"label_values", "outlined", "appearance", "steps", "encoder", "device"}
    below.add("label_table")  # in test_label_tables.py
    assert {own.name for own in fields(EmbeddingOptions)} == EMBEDDINGS.keys()
    assert {own.name for own in fields(ManifoldOptions)} == EMBEDDINGS.keys() | below


def shape_results(**options):
    """A model's coordinates, and what it makes of damaged fish: segmented, and projected."""
    manifold = nsp.ShapeManifold.fit(shapes.fishes(30), **options)
    wholes = shapes.fishes(12, seed=1)
    damaged = [shapes.damaged(mask, k) for k, mask in enumerate(wholes)]
    return {
        "coordinates": manifold.coordinates,
        "segmented": [nsp.segment(noisy(d), manifold, w).labels for d, w in zip(damaged, wholes)],
        "projected": [manifold.project(mask, projection="paper").mask for mask in damaged[:2]],
    }


@pytest.fixture(scope="module")
def default_shape_results():
    return shape_results()


@pytest.mark.parametrize("name", EMBEDDINGS)
def test_each_option_of_the_embedding_changes_masks_and_coordinates(name, default_shape_results):
    results = shape_results(**{name: EMBEDDINGS[name]})
    changed = {k for k in results if not np.array_equal(results[k], default_shape_results[k])}
    assert changed >= {"coordinates", "projected"}
    # By default only the members of a simplex count, not their weights.
    assert "segmented" in changed or name == "kernel_width"


@pytest.mark.parametrize(
    "options", [{"steps": 20}, {"appearance": "filters"}, {"label_values": "structures"}], ids=str
)
def test_each_other_option_changes_the_masks(options, brief_model):
    sample, changed = few_cells(0), briefly_trained(**options)
    masks = [nsp.segment(sample.image, m, sample.points).labels for m in (brief_model, changed)]
    assert not np.array_equal(*masks)


def test_saying_how_much_is_outlined_changes_the_masks(brief_model):
    """So brief a training may estimate either, so the option says the other."""
    other = "all" if "Only some objects" in brief_model.summary else "some"
    sample, changed = few_cells(0), briefly_trained(outlined=other)
    masks = [nsp.segment(sample.image, m, sample.points).labels for m in (brief_model, changed)]
    assert not np.array_equal(*masks)


def test_training_twice_gives_the_same_file(brief_model, tmp_path):
    torch.manual_seed(123)
    briefly_trained().save(tmp_path / "second")
    brief_model.save(tmp_path / "first")
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()


def test_a_network_leaves_the_user_s_random_numbers_alone(brief_model, tmp_path):
    brief_model.save(tmp_path / "m")
    state = torch.get_rng_state()
    nsp.segment(few_cells(0).image, tmp_path / "m")
    assert torch.equal(torch.get_rng_state(), state)


def test_the_encoder_is_read_from_the_folder_that_is_named(brief_model, encoder_folder):
    path = encoder_folder / encoder.FILE
    weights = {name: array.copy() for name, array in load_file(path).items()}
    save_file(weights | {"conv1.weight": -weights["conv1.weight"]}, path)
    assert not same_weights(briefly_trained(encoder=str(encoder_folder)), brief_model)


def test_a_folder_without_the_right_encoder_gets_its_message(tmp_path):
    with pytest.raises(ValueError, match=r"There is no file .*model\.safetensors"):
        briefly_trained(encoder=str(tmp_path))
    (tmp_path / encoder.FILE).write_bytes(b"<html>Not found</html>")
    with pytest.raises(ValueError, match=r"Cannot read model\.safetensors"):
        briefly_trained(encoder=tmp_path)
    save_file({"conv1.weight": np.zeros((8, 3, 3, 3), np.float32)}, tmp_path / encoder.FILE)
    with pytest.raises(ValueError, match="does not hold a ResNet-18"):
        briefly_trained(encoder=tmp_path)


def test_offline_training_says_what_to_do_and_the_advice_works(encoder_folder, tmp_path):
    own = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    offline = own | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "empty")}
    examples = [SAMPLE_DATA / "cells/train" / part / "000.png" for part in ("images", "labels")]

    def train(*flags):
        words = ["train", "manifold", *examples, "-o", tmp_path / "m", f"--steps={SHORTEST}"]
        command = [sys.executable, "-m", "napari_shape_prior", *words, *flags]
        return subprocess.run(command, env=offline, capture_output=True, text=True)

    refused = train()
    assert refused.returncode == 1
    assert "Traceback" not in refused.stderr
    for advice in ("Connect to the internet", "--encoder", "--appearance filters"):
        assert advice in refused.stderr
    assert not (tmp_path / "m").exists()
    done = train("--encoder", encoder_folder)
    assert done.returncode == 0, done.stderr
    assert "conv1.weight" in weights_of(nsp.load(tmp_path / "m"))


@pytest.mark.parametrize("device", ["cuda", "mps"])
def test_a_device_that_is_not_there_gets_its_message(device, brief_model):
    if getattr(torch, device).is_available():
        pytest.skip(f"this machine has a {device} device")
    with pytest.raises(ValueError, match=f"finds no {device} device.*leave the device at cpu"):
        briefly_trained(device=device)
    with pytest.raises(ValueError, match=f"finds no {device} device"):
        nsp.segment(few_cells(0).image, brief_model, device=device)


@pytest.mark.parametrize("channels", [3, 5])
def test_objects_that_only_the_last_channel_shows_are_found(channels):
    def make(seed):
        sample = few_cells(seed)
        decoys = [few_cells(1000 * k + seed).image for k in range(1, channels)]
        return replace(sample, image=np.stack([*decoys, sample.image]))

    model, unseen = trained("manifold", make, 8, axes="CYX", steps=80), make(100)
    assert model.channels == channels
    labels = nsp.segment(unseen.image, model, axes="CYX").labels
    assert matched(labels, unseen.labels).mean() > 0.85


def heart(seed):
    """A cavity (3) in a ring (2), with a crescent (1) on any side."""
    random = np.random.default_rng(seed)
    centre, angle = random.uniform(40, 56, 2), random.uniform(0, 2 * np.pi)
    outer = random.uniform(12, 20)
    beside = centre + outer * np.array([np.sin(angle), np.cos(angle)])
    labels = np.uint8(disc(centre=beside, radius=outer * random.uniform(0.6, 1.1)))
    labels[disc(centre=centre, radius=outer)] = 2
    labels[disc(centre=centre, radius=outer * random.uniform(0.55, 0.8))] = 3
    return labels


@pytest.mark.parametrize("count", [4, 12])
def test_a_ring_its_cavity_and_a_neighbour_are_structures_whichever_way_they_face(count):
    model = nsp.train("manifold", None, [heart(seed) for seed in range(count)])
    assert "recurring structures (1, 2, 3)" in model.summary


def test_a_ring_its_cavity_and_a_neighbour_are_found_facing_a_new_way():
    def scan(seed):
        return noisy(np.take([0.4, 0.9, 0.1, 0.9], heart(seed)), seed=seed)

    seeds = range(10)
    model = nsp.train("manifold", list(map(scan, seeds)), list(map(heart, seeds)), steps=80)
    for seed in (100, 101, 102):
        found, truth = nsp.segment(scan(seed), model).labels, heart(seed)
        assert ((found == truth) & (truth > 0)).sum() > 0.93 * ((found > 0) | (truth > 0)).sum()


WITHOUT_TORCH = """
import sys
import numpy as np
from click.testing import CliRunner
import napari_shape_prior as nsp
from napari_shape_prior.cli import main

for words in ("--help", "train manifold --help", "segment --help", "compare --help"):
    assert CliRunner().invoke(main, words).exit_code == 0
network, recorded, copy = sys.argv[1:]
nsp.load(network).save(copy)
image = np.load(recorded + ".npz")["image"]
click = np.argwhere(np.load(recorded + ".npz")["labels"]).mean(0)[None]
nsp.level_set(image, click), nsp.snake(image, click), nsp.segment(image, recorded + ".shapeprior")
print("torch" in sys.modules)
"""


def test_torch_is_imported_only_to_train_or_run_a_network(brief_model, tmp_path):
    brief_model.save(tmp_path / "m")
    paths = tmp_path / "m", MODELS / "format_1" / "manifold", tmp_path / "copy"
    command = [sys.executable, "-c", WITHOUT_TORCH, *paths]
    assert subprocess.check_output(command, text=True).strip() == "False"
