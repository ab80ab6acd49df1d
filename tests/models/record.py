"""Save a small model of each kind in the current format, with an image and its result.

Run this once for each new format. The folders of released formats are never written again.
"""

from pathlib import Path

import numpy as np

import napari_shape_prior as nsp
from napari_shape_prior.files.models import FORMAT
from napari_shape_prior.samples import scenes

folder = Path(__file__).parent / f"format_{FORMAT}"
folder.mkdir()
for name in ("manifold", "asm", "landmarks", "atlas"):
    make = (
        (lambda seed: scenes.organs(seed, (64, 64)))
        if name == "atlas"
        else (lambda seed: scenes.fish(seed, (64, 88)))
    )
    samples, image = [make(seed) for seed in range(5)], make(100).image
    labels = [s.points if name == "landmarks" else s.labels for s in samples]
    model = nsp.train(name.replace("landmarks", "asm"), [s.image for s in samples], labels)
    model.save(folder / f"{name}.shapeprior")
    np.savez_compressed(
        folder / f"{name}.npz", image=image, labels=nsp.segment(image, model).labels
    )
