"""Save a small model of each kind in the current format, with an image and its result.

Run this once for each new format. The folders of released formats are never written again.
Beside each model, an npz file holds an ``image``, any ``starts``, the ``labels`` that the model
gave, and the ``truth`` unless the model gives landmarks.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

import napari_shape_prior as nsp
from napari_shape_prior.files.models import FORMAT
from napari_shape_prior.samples import scenes

UNSEEN = 100
FILTERS = {"appearance": "filters"}

fish = partial(scenes.fish, shape=(64, 88))
cells = partial(scenes.cells, size=128, count=8)


def stained_cells(seed):
    sample = cells(seed)
    light = (sample.image[..., None] - 100.0) * [1.0, 1.8, 0.6]
    return replace(sample, image=np.uint8(np.clip(240 - light, 0, 255)))


@dataclass(frozen=True)
class Kind:
    method: str
    make: Callable[[int], scenes.Sample]
    examples: int
    options: dict = field(default_factory=dict)
    clicked: bool = False
    with_images: bool = True
    landmarks: bool = False


# A network takes megabytes, so only one of the models has one.
KINDS = {
    "network": Kind("manifold", cells, 3, {"steps": 150}),
    "manifold": Kind("manifold", fish, 5, FILTERS),
    "instances": Kind("manifold", cells, 3, FILTERS),
    "colour": Kind("manifold", stained_cells, 3, FILTERS, clicked=True),
    "volume": Kind("manifold", partial(scenes.organs, shape=(28, 36, 36)), 4, FILTERS),
    "shapes": Kind("manifold", cells, 3, clicked=True, with_images=False),
    "asm": Kind("asm", fish, 5, FILTERS),
    "landmarks": Kind("asm", fish, 5, FILTERS, landmarks=True),
    "atlas": Kind("atlas", partial(scenes.organs, shape=(64, 64)), 5, FILTERS),
}


def record(kind, path):
    samples, unseen = [kind.make(seed) for seed in range(kind.examples)], kind.make(UNSEEN)
    images = [s.image for s in samples] if kind.with_images else None
    labels = [s.points if kind.landmarks else s.labels for s in samples]
    model = nsp.train(kind.method, images, labels, **kind.options)
    model.save(path.with_suffix(".shapeprior"))
    arrays = {"image": unseen.image}
    if kind.clicked:
        arrays["starts"] = unseen.points
    if not kind.landmarks:
        arrays["truth"] = unseen.labels
    arrays["labels"] = nsp.segment(unseen.image, model, arrays.get("starts")).labels
    np.savez_compressed(path.with_suffix(".npz"), **arrays)


if __name__ == "__main__":
    folder = Path(__file__).parent / f"format_{FORMAT}"
    folder.mkdir()
    for name, kind in KINDS.items():
        record(kind, folder / name)
