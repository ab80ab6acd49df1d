import os
from dataclasses import fields
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock
from helpers import trained
from hypothesis import HealthCheck, settings

import napari_shape_prior as nsp
from napari_shape_prior.compute.appearance.mlp import MLPTrainer
from napari_shape_prior.compute.core.options import (
    AppearanceOptions,
    AsmTrainingOptions,
    AtlasTrainingOptions,
    ManifoldOptions,
)
from napari_shape_prior.samples import scenes, shapes

# PyTorch's threads are very slow when they share their cores with another test process.
os.environ.setdefault("OMP_NUM_THREADS", "1")
network_training = import_module("napari_shape_prior.compute.appearance.network_training")
DEFAULT_BATCH, TAKE_STEPS = network_training._BATCH_PIXELS, MLPTrainer.take_steps
WITHOUT_NETWORK = AsmTrainingOptions, AtlasTrainingOptions
"""These methods use filters, unless a test asks for the network."""
FEW_STEPS, DEFAULT_STEPS = 150, AppearanceOptions.steps

try:
    import qtpy.QtWidgets  # noqa: F401
except ImportError:  # Qt's system libraries are missing
    collect_ignore = ["test_panels.py", "test_project_panel.py"]
else:
    pytest_plugins = ["pytestqt.plugin"]

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=12,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


def set_default(patch, name, value):
    """Scripts and commands get the constructor's default, and panels show the field's."""
    for kind in (AppearanceOptions, ManifoldOptions, *WITHOUT_NETWORK):
        patch.setitem(kind.__init__.__kwdefaults__, name, value)
        patch.setattr(next(f for f in fields(kind) if f.name == name), "default", value)


def take_smaller_steps(trainer, steps, batch_size, use_held_out):
    TAKE_STEPS(trainer, steps, batch_size // 2, use_held_out)


@pytest.fixture(scope="session", autouse=True)
def short_training():
    """A network of the default length takes a minute or two, and perceptrons take many seconds."""
    with pytest.MonkeyPatch.context() as patch:
        set_default(patch, "steps", FEW_STEPS)
        for kind in WITHOUT_NETWORK:
            patch.setitem(kind.__init__.__kwdefaults__, "appearance", "filters")
        patch.setattr(network_training, "_BATCH_PIXELS", DEFAULT_BATCH // 2)
        patch.setattr(MLPTrainer, "take_steps", take_smaller_steps)
        yield


@pytest.fixture
def with_filters(monkeypatch):
    """Spares a test of something else the time of training a network."""
    set_default(monkeypatch, "appearance", "filters")


@pytest.fixture(scope="session")
def shared(tmp_path_factory, worker_id):
    """Trains a named model in the first test process that needs it. The others load it."""
    folder = tmp_path_factory.getbasetemp()
    folder = folder if worker_id == "master" else folder.parent

    def model(name, train):
        path = folder / f"{name}.shapeprior"
        with FileLock(f"{path}.lock"):
            if not path.exists():
                train().save(path)
        return nsp.load(path)

    return model


@pytest.fixture(scope="session")
def cell_model(shared):
    return shared("cells", lambda: trained("manifold", scenes.cells, 4))


@pytest.fixture(scope="session")
def full_cell_model():
    """Trained as users' models are. A short training hardly tells what is hidden."""
    return with_whole_batches(scenes.cells, 4, DEFAULT_STEPS)


def with_whole_batches(make, count, steps):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(network_training, "_BATCH_PIXELS", DEFAULT_BATCH)
        patch.setattr(MLPTrainer, "take_steps", TAKE_STEPS)
        return trained("manifold", make, count, steps=steps)


@pytest.fixture(scope="session")
def cells():
    return scenes.cells(100)


@pytest.fixture(scope="session")
def organs():
    return scenes.organs(100)


@pytest.fixture(scope="session")
def organ_models(shared):
    methods = {"manifold": {"appearance": "filters"}, "asm": {}, "atlas": {}}
    return {
        name: shared(name, partial(trained, name, scenes.organs, 10, **options))
        for name, options in methods.items()
    }


@pytest.fixture(scope="session")
def fish_model(shared):
    samples = [scenes.fish(seed) for seed in range(16)]
    images, points = [s.image for s in samples], [s.points for s in samples]
    return shared("fish", partial(nsp.train, "asm", images, points))


@pytest.fixture(scope="session")
def fish_manifold():
    """A network needs more steps to tell what is hidden than to tell what is inside."""
    return with_whole_batches(scenes.fish, 16, 2 * FEW_STEPS)


@pytest.fixture(scope="session")
def crosses():
    return nsp.ShapeManifold.fit(shapes.crosses())


@pytest.fixture(scope="session")
def formats():
    """Files as other programs save them. They are not ours to distribute."""
    folder = Path(os.environ.get("SHAPE_PRIOR_FORMATS", "no such folder"))
    if not folder.is_dir():
        pytest.skip("SHAPE_PRIOR_FORMATS does not name a folder of other programs' files")
    return folder


@pytest.fixture
def random():
    return np.random.default_rng(0)
