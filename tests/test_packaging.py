"""The package works however it was installed."""

import subprocess
import sys
from importlib.resources import files

WITHOUT_A_CACHE = """
import sys, tempfile
import numpy as np

def refuse(*arguments, **options):
    raise PermissionError("read-only")

tempfile.TemporaryFile = refuse  # by which Numba tests each folder
sys.modules["SimpleITK"] = sys.modules["ngff_zarr"] = None  # importing them now fails

import napari_shape_prior as nsp
from napari_shape_prior.compute.core.interpolation import _sample, sample

nsp.segment
print(sample(np.float32([[0, 2], [4, 6]]), np.float32([[0.5, 0.5]]))[0], _sample.stats.cache_path)
"""


def test_kernels_run_where_numba_can_write_no_cache():
    run = subprocess.run([sys.executable, "-c", WITHOUT_A_CACHE], capture_output=True, text=True)
    assert run.stdout.split() == ["3.0", "None"], run.stderr


def test_the_manifest_is_a_plain_file_in_the_package():
    manifest = files("napari_shape_prior") / "napari.yaml"
    assert not manifest.is_symlink()
    assert manifest.read_text("utf-8").startswith("name: napari-shape-prior")


TRAINING = """
import sys
import napari_shape_prior as nsp
from napari_shape_prior.samples import scenes

cells = scenes.cells(0, 96, 5)
nsp.segment(cells.image, nsp.train("manifold", cells.image, cells.labels, steps=10))
print("torch" in sys.modules, "torch._dynamo" in sys.modules, "triton" in sys.modules)
"""


def test_training_does_not_load_triton_which_crashes_beside_mesa():
    run = subprocess.run([sys.executable, "-c", TRAINING], capture_output=True, text=True)
    assert run.stdout.split() == ["True", "False", "False"], run.stderr
