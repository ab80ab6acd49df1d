"""Mutated files give a result or our own error, under caps on time and memory."""

import io
import json
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from helpers import MODELS, disc
from roifile import ROI_OPTIONS, ImagejRoi

import napari_shape_prior as nsp
from napari_shape_prior.files.landmarks import read_tps

TEXTS = {
    "a.tps": b"LM=2\n1 2\n3.5 4\nCURVES=1\nPOINTS=1\n5 6\nIMAGE=a.png\nSCALE=0.1\n",
    "a.pts": b"version: 1\nn_points: 3\n{\n1 2\n3 4\n9 1\n}\n",
    "a.csv": b"index,shape-type,vertex-index,axis-0,axis-1\n"
    b"0,polygon,0,1,1\n0,polygon,1,9,1\n0,polygon,2,9,9\n",
}
NASTY = [
    b"",
    b"-1",
    b"9" * 30,
    b"1e308",
    b"nan",
    b"\0",
    b"\xff",
    b"[" * 5000,
    b",",
    b"\n",
    b'"',
    b"9999999",
]


def mutated(content, random):
    for _ in range(random.integers(1, 4)):
        at = random.integers(len(content) + 1)
        piece = NASTY[random.integers(len(NASTY))] if random.random() < 0.6 else random.bytes(1)
        content = content[:at] + piece + content[at + random.integers(4) :]
    return content


def mutated_header(content, random):
    """A model's description with one value, at any depth, replaced or removed."""
    node = document = json.loads(content)
    while True:
        key = random.choice(list(node) if isinstance(node, dict) else len(node))
        if not (isinstance(node[key], dict | list) and node[key] and random.random() < 0.8):
            break
        node = node[key]
    if random.random() < 0.1:
        del node[key]
    else:
        node[key] = [None, -1, "x", "0.npy", [], {}, 1e300][random.integers(7)]
    return json.dumps(document)


def mutated_model(path, random):
    """A model whose archive is sound, with one value of its description or one array spoilt."""
    out = io.BytesIO()
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(out, "w") as new:
        spoilt = random.choice(old.namelist()) if random.random() < 0.4 else "model.json"
        for name in old.namelist():
            content = old.read(name)
            if name == spoilt == "model.json":
                content = mutated_header(content, random)
            elif name == spoilt:
                content = mutated(content[:128], random) + content[128:]
            new.writestr(name, content)
    return out.getvalue()


def models_of_each_format(folder):
    old = [MODELS / "format_1" / f"{name}.shapeprior" for name in ("atlas", "manifold", "asm")]
    for path in old:
        nsp.load(path).save(folder / path.name)
    return [*old, *(folder / path.name for path in old)]


def fuzz(folder):
    import resource

    random, image = np.random.default_rng(0), disc((32, 32), 16, 9)
    labels = image + 2 * (disc((32, 32), 4, 4) & ~disc((32, 32), 4, 2))
    for name in ("a.geojson", "a.zip"):
        nsp.save(nsp.review(image, labels), folder / name)
    spline = ImagejRoi.frompoints([(4.5, 4), (20, 6), (9, 25)], name="0001-0012-0012")
    spline.options |= ROI_OPTIONS.SPLINE_FIT
    seeds = TEXTS | {
        "a.geojson": (folder / "a.geojson").read_bytes(),
        "a.roi": zipfile.ZipFile(folder / "a.zip").read("1.roi"),
        "composite.roi": zipfile.ZipFile(folder / "a.zip").read("2.roi"),
        "spline.roi": spline.tobytes(),
    }
    models = models_of_each_format(folder)
    resource.setrlimit(resource.RLIMIT_AS, (6 << 30, 6 << 30))
    for name, content in [*seeds.items(), ("a.shapeprior", b""), ("b.shapeprior", b"")] * 250:
        path = folder / name
        path.write_bytes(
            mutated(content, random) if content else mutated_model(random.choice(models), random)
        )
        try:
            {".tps": read_tps, ".shapeprior": nsp.load}.get(
                path.suffix, lambda p: nsp.review(image, p)
            )(path)
        except ValueError as error:
            assert str(error).startswith((f"Cannot read {name}", "Start ", "Outline ")), error
            assert not isinstance(error.__cause__, MemoryError)


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory needs Linux")
def test_mutated_files_raise_only_our_own_errors(tmp_path):
    done = subprocess.run(
        [sys.executable, __file__, tmp_path], timeout=300, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


if __name__ == "__main__":
    fuzz(Path(sys.argv[1]))
