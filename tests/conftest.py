import os
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest
from helpers import trained
from hypothesis import HealthCheck, settings

import napari_shape_prior as nsp
from napari_shape_prior.compute.core.options import AppearanceOptions, ManifoldOptions
from napari_shape_prior.samples import scenes, shapes

# PyTorch's threads are very slow when they share their cores with another test process.
os.environ.setdefault("OMP_NUM_THREADS", "1")
FEW_STEPS, DEFAULT_STEPS = 150, AppearanceOptions.steps

try:
    import qtpy.QtWidgets  # noqa: F401
except ImportError:  # Qt's system libraries are missing
    collect_ignore = ["test_panels.py", "test_review_panel.py"]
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


def set_default_steps(patch, steps):
    """Scripts and commands get the constructor's default, and panels show the field's."""
    for kind in (AppearanceOptions, ManifoldOptions):
        patch.setitem(kind.__init__.__kwdefaults__, "steps", steps)
        patch.setattr(next(f for f in fields(kind) if f.name == "steps"), "default", steps)


@pytest.fixture(scope="session", autouse=True)
def short_training():
    """A network of the default length takes a minute."""
    with pytest.MonkeyPatch.context() as patch:
        set_default_steps(patch, FEW_STEPS)
        yield


@pytest.fixture(scope="session")
def cell_model():
    return trained("manifold", scenes.cells, 4)


@pytest.fixture(scope="session")
def full_cell_model():
    """With the steps that users get. A short training hardly tells what is hidden."""
    return trained("manifold", scenes.cells, 4, steps=DEFAULT_STEPS)


@pytest.fixture(scope="session")
def cells():
    return scenes.cells(100)


@pytest.fixture(scope="session")
def organs():
    return scenes.organs(100)


@pytest.fixture(scope="session")
def organ_models():
    return {
        "manifold": trained("manifold", scenes.organs, 10, appearance="filters"),
        "asm": trained("asm", scenes.organs, 10),
        "atlas": trained("atlas", scenes.organs, 10),
    }


@pytest.fixture(scope="session")
def fish_model():
    samples = [scenes.fish(seed) for seed in range(16)]
    return nsp.train("asm", [s.image for s in samples], [s.points for s in samples])


@pytest.fixture(scope="session")
def fish_manifold():
    """A network needs more steps to tell what is hidden than to tell what is inside."""
    return trained("manifold", scenes.fish, 16, steps=2 * FEW_STEPS)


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
