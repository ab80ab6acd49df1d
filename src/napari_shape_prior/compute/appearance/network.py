"""Region appearance from a 2D network with a pretrained encoder.

A volume is seen slice by slice, with the neighbouring slices as channels. If its slices are thin,
it is sliced along all three axes, and the three predictions are averaged.
"""

import json
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import expit

from ..core.archive import Archive
from ..core.grid import Box, Grid
from ..core.image import Image
from ..core.progress import Progress, Solver, subtask
from ..core.runtime import Array
from .annotations import AnnotatedImage
from .normalisation import as_network_input, with_typical_range
from .prediction import MAX_LOGIT, Prediction
from .pyramid import Pyramid, normalised
from .unusual_objects import offer_unusual_objects

if TYPE_CHECKING:
    from .unet import UNet

RECIPE = "resnet18-unet-1"
"""Names all that gives saved weights their meaning: the layers, normalisation and outputs."""

_INSTANCE_DIAMETER, _STRUCTURE_DIAMETER = 24, 46
"""In network pixels. A crop then holds an instance with its neighbours, or all the structures."""
_MIN_INRADIUS = 2.5
"""In network pixels, so that a thin object is not lost."""
_MIN_STEP = 0.5
"""Images are enlarged at most twice. More costs time, and shows nothing new."""
_MAX_ANISOTROPY = 3
"""Thicker slices than this, in network pixels or the image's, are not cut across."""
_MIN_SLICE_GAP = 2
"""In network pixels. Slices that lie closer would show much the same."""
_NEIGHBOURS = {0: 0, 1: 1, 3: 3}
"""Slices on each side that the network sees as channels, by the number of ways of slicing."""
_CONTEXT, _MARGIN = 32, 8
"""In network pixels: how far the network looks, and how far the image is padded."""
_SIDE_MULTIPLE = 16
_BATCH_PIXELS = 300_000
"""Slices go through the network in batches of about this size, which stays near the cache."""


@dataclass(frozen=True, eq=False)
class NetworkGeometry:
    """How the network looks at an image, and what its outputs mean.

    step
        The length of a network pixel, in the model's pixels.
    slice_gaps
        For a volume, each axis along which it is sliced, with the distance between slices.
    has_flows
        The outputs are the inside logits, the core logits, the visibility logit and then, for
        instances, the flows: across the slices first, and then along their rows and columns.
    """

    ndim: int
    channels: int
    classes: int
    has_flows: bool
    step: float
    slice_gaps: Mapping[int, float]

    @classmethod
    def choose(
        cls, images: Sequence[AnnotatedImage], classes: int, instances: bool
    ) -> NetworkGeometry:
        """The scale at which the outlined objects have a size that suits the network."""
        spacing = np.median([one.image.spacing for one in images], 0)
        ndim, thickest = len(spacing), int(spacing.argmax())
        in_plane = tuple(axis for axis in range(ndim) if ndim == 2 or axis != thickest)
        inradii = [a.shape.inradius for one in images for a in one.annotations]
        areas: list[float] = []
        for one in (one for one in images if one.annotations):
            pixel = one.image.spacing[list(in_plane)].prod()
            own = [a.item.mask.sum(in_plane).max() * pixel for a in one.annotations]
            areas += own if instances else [sum(own)]
        diameter = 2 * np.sqrt(np.median(areas) / np.pi)
        step = diameter / (_INSTANCE_DIAMETER if instances else _STRUCTURE_DIAMETER)
        step = max(float(min(step, np.median(inradii) / _MIN_INRADIUS)), _MIN_STEP)
        gaps = np.maximum(spacing, _MIN_SLICE_GAP * step)
        axes = (
            range(ndim)
            if spacing.max() <= _MAX_ANISOTROPY * max(spacing.min(), step)
            else [thickest]
        )
        slice_gaps = {axis: float(gaps[axis]) for axis in axes} if ndim == 3 else {}
        return cls(ndim, images[0].image.channels, classes, instances, step, slice_gaps)

    @property
    def neighbours(self) -> Array:
        """The slices that make one input, counted from the middle one."""
        count = _NEIGHBOURS[len(self.slice_gaps)]
        return np.arange(-count, count + 1)

    @property
    def inputs(self) -> int:
        return self.channels * len(self.neighbours)

    @property
    def outputs(self) -> int:
        return 2 * self.classes + 1 + (self.ndim if self.has_flows else 0)

    @property
    def views(self) -> list[list[int]]:
        """For each way of slicing, the image's axes in the order in which the network has them."""
        if self.ndim == 2:
            return [[0, 1]]
        return [[axis, *(a for a in range(3) if a != axis)] for axis in self.slice_gaps]


@dataclass(frozen=True, eq=False)
class NetworkAppearance:
    """``weights`` are the network's state, as float16 arrays. Only ``predict`` needs PyTorch."""

    geometry: NetworkGeometry
    weights: Mapping[str, Array]
    _networks: dict[str, UNet] = field(default_factory=dict, init=False, repr=False)

    @property
    def context(self) -> float:
        return _CONTEXT * self.geometry.step

    def with_intensity_range(self, image: Image, box: Box) -> Image:
        return with_typical_range(image, box, self.geometry.step)

    def predict(
        self, image: Image, box: Box, pyramid: Pyramid | None, device: str
    ) -> Solver[Prediction]:
        geometry = self.geometry
        channels, grid = normalised(image, box, image.stride(geometry.step))
        total = np.zeros((geometry.outputs, *grid.shape), np.float32)
        views, classes = geometry.views, geometry.classes
        for number, axes in enumerate(views):
            steps = self._add_view(channels, grid, axes, device, total)
            yield from subtask(steps, number / len(views), (number + 1) / len(views))
        total /= len(views)
        logits = np.clip(total[: 2 * classes], -MAX_LOGIT, MAX_LOGIT)
        flows = total[2 * classes + 1 :] if geometry.has_flows else None
        visibility = expit(total[2 * classes])
        prediction = Prediction(grid, logits[:classes], logits[classes:], visibility, flows)
        if geometry.has_flows:
            offer_unusual_objects(prediction, channels, geometry.step)
        return prediction

    def _add_view(
        self, channels: Array, grid: Grid, axes: list[int], device: str, total: Array
    ) -> Solver[None]:
        """Add the outputs for one way of slicing to ``total`` (outputs, *grid.shape)."""
        geometry = self.geometry
        own = Grid(grid.origin[axes], grid.step[axes], tuple(grid.shape[a] for a in axes))
        seen = self._network_grid(own, axes[0])
        volume = np.array([own.resample(channel.transpose(axes), seen) for channel in channels])
        slices = as_network_input(volume).reshape(len(channels), -1, *seen.shape[-2:])
        count, size = slices.shape[1], max(1, _BATCH_PIXELS // slices[0, 0].size)
        outputs = np.empty((geometry.outputs, *slices.shape[1:]), np.float32)
        for first in range(0, count, size):
            yield Progress("Running the network", first / count)
            middles = np.arange(first, min(first + size, count))
            rows = np.clip(middles[:, None] + geometry.neighbours, 0, count - 1)
            batch = slices[:, rows].swapaxes(0, 1).reshape(len(rows), -1, *slices.shape[2:])
            outputs[:, middles] = self._forward(batch, device).swapaxes(0, 1)
        scalars = 2 * geometry.classes + 1
        targets = [*range(scalars), *(scalars + axis for axis in axes)]
        for target, output in zip(targets, outputs):
            back = seen.resample(output.reshape(seen.shape), own)
            total[target] += back.transpose(np.argsort(axes))

    def _network_grid(self, own: Grid, first_axis: int) -> Grid:
        """The network's pixels over a grid whose first axis, in a volume, crosses the slices."""
        step = np.full(len(own.shape), self.geometry.step)
        margin, multiple = np.full(len(step), _MARGIN), np.full(len(step), _SIDE_MULTIPLE)
        if len(step) == 3:
            step[0], margin[0], multiple[0] = self.geometry.slice_gaps[first_axis], 0, 1
        count = np.round((own.end - own.origin) / step).astype(int) + 1 + 2 * margin
        # Pixels lie at multiples of the step, so that a box is seen as the whole image would be.
        first = np.floor(own.origin / step / multiple + 1e-6) * multiple - margin
        count += np.ceil(own.origin / step - margin - first - 1e-3).astype(int)
        return Grid(first * step, step, tuple((-(-count // multiple) * multiple).tolist()))

    def _forward(self, batch: Array, device: str) -> Array:
        import torch

        from .unet import UNet, computing_on, moved_to

        if device not in self._networks:
            with torch.random.fork_rng(devices=[]):  # the caller's random numbers stay as they are
                network = UNet(self.geometry.inputs, self.geometry.outputs).eval()
            network.load_state_dict({name: torch.tensor(w) for name, w in self.weights.items()})
            self._networks[device] = moved_to(network, device)
        with torch.inference_mode(), computing_on(device):
            return self._networks[device](torch.from_numpy(batch).to(device)).cpu().numpy()

    def write(self, archive: Archive) -> None:
        geometry = self.geometry
        archive.put(recipe=RECIPE, channels=geometry.channels, step=geometry.step)
        archive.put(has_flows=geometry.has_flows, weight_shapes=_checksum(self.weights))
        (archive / "slice_gaps").put(**{str(a): gap for a, gap in geometry.slice_gaps.items()})
        (archive / "weights").put(**self.weights)

    @classmethod
    def read(cls, archive: Archive, ndim: int, classes: int) -> NetworkAppearance:
        archive.check_recipe(RECIPE)
        gaps, weights = archive / "slice_gaps", archive / "weights"
        geometry = NetworkGeometry(
            ndim,
            archive.integer("channels"),
            classes,
            archive.flag("has_flows"),
            archive.number("step"),
            {axis: gaps.number(str(axis)) for axis in range(3) if gaps.has(str(axis))},
        )
        archive.require(len(geometry.slice_gaps) in ((0,) if ndim == 2 else (1, 3)), "slice_gaps")
        weights.array("conv1.weight", None, geometry.inputs, None, None)
        weights.array("head.bias", 4 * geometry.outputs)
        arrays = {name: weights.any_array(name) for name in weights.names()}
        archive.require(_checksum(arrays) == archive.integer("weight_shapes"), "weights")
        return cls(geometry, arrays)


def _checksum(weights: Mapping[str, Array]) -> int:
    """Of the layers' names and shapes, so that loading can check them without PyTorch."""
    return zlib.crc32(json.dumps({k: w.shape for k, w in weights.items()}, sort_keys=True).encode())
