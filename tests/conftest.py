import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import napari_shape_prior as nsp
from napari_shape_prior.samples import scenes, shapes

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


def trained(method, make, count):
    samples = [make(seed) for seed in range(count)]
    return nsp.train(method, [s.image for s in samples], [s.labels for s in samples])


@pytest.fixture(scope="session")
def cell_model():
    return trained("manifold", scenes.cells, 4)


@pytest.fixture(scope="session")
def cells():
    return scenes.cells(100)


@pytest.fixture(scope="session")
def organs():
    return scenes.organs(100)


@pytest.fixture(scope="session")
def organ_models():
    return {method: trained(method, scenes.organs, 10) for method in ("manifold", "asm", "atlas")}


@pytest.fixture(scope="session")
def fish_model():
    samples = [scenes.fish(seed) for seed in range(16)]
    return nsp.train("asm", [s.image for s in samples], [s.points for s in samples])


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
