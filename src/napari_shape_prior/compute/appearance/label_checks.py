"""Notice labels that belong to another image, or that are shifted, before learning from them.

An outline runs along edges. Its agreement with an image is the correlation of their gradients'
directions, whatever their signs, in standard deviations of that correlation over all shifts.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement

import numpy as np
from scipy import fft

from ..core.examples import Example
from ..core.filters import blur
from ..core.grid import Box, bounds, box_between, intersection
from ..core.image import Image
from ..core.results import Object
from ..core.runtime import Array, floats

CHANCE = 3.0
"""An agreement below this is no more than chance gives."""
_CLEAR, _MAX_SHARE = 7.0, 0.35
"""Labels are misplaced if they agree at least this well elsewhere, and where they are by less than
this share of that."""
_LIKELY, _MAX_LIKELY_SHARE = 4.5, 0.5
"""The same for a shift that many examples have in common."""
_MAX_EXAMPLES, _MANY_OBJECTS = 12, 5
_SIDE = {2: 320, 3: 64}
"""In pixels of the reduced image: the largest part of an example that is looked at."""
_OBJECT_WIDTH = 48
"""Images are reduced until a typical object is about so many pixels wide."""
_TOLERANCE = 1
"""In those pixels. Outlines that are drawn this far off an edge are not shifted."""


@dataclass(frozen=True, eq=False)
class _Finding:
    """An example's ``agreement``, and the ``other`` image or the ``shift`` that beats it.

    It ``is_sure`` if it holds whatever the other examples show.
    """

    example: Example
    agreement: float
    is_sure: bool
    other: Example | None = None
    shift: Array | None = None

    def is_like(self, finding: _Finding) -> bool:
        if self.shift is None or finding.shift is None:
            return self.other is not None and finding.other is not None
        return bool(np.abs(self.shift - finding.shift).max() <= np.abs(self.shift).max() / 3)


def check_labels(examples: Sequence[Example]) -> float:
    """Raise a ValueError for misplaced labels. Returns the examples' median agreement.

    A few outlines may follow other objects by chance. So a finding counts only for an example with
    many, or if half of the examples have a like one.
    """
    outlined = [e for e in examples if e.has_image and e.objects and e.objects[0].points is None]
    outlined = outlined[:_MAX_EXAMPLES]
    findings = [_examined(example, outlined) for example in outlined]
    for one in findings:
        if not one.is_sure and sum(map(one.is_like, findings)) < max(2, len(findings) / 2):
            continue
        if one.other is not None:
            raise ValueError(
                f"The labels of {one.example.name} seem to belong to another image: they follow "
                f"the edges of {one.other.name}, and not its own. Check how images and labels "
                "pair up."
            )
        if one.shift is not None:
            raise ValueError(
                f"The labels of {one.example.name} seem to be shifted: they would follow its edges "
                f"if moved by {tuple(one.shift.tolist())} pixels along its axes. Check that they "
                "were not drawn on a cropped or registered copy."
            )
    return float(np.median([one.agreement for one in findings] or np.inf))


def _examined(example: Example, everyone: Sequence[Example]) -> _Finding:
    box, stride = _region(example)
    outlines = _directions(_label_layers(example, box, stride))
    scores = _agreement(_edges(example.image, box, stride), outlines)
    here = _unshifted(scores)
    found = _Finding(example, here, len(_objects_in(example, box)) >= _MANY_OBJECTS)
    for other in everyone if here < _CLEAR else ():
        if other is not example and other.image.shape == example.image.shape:
            there = _unshifted(_agreement(_edges(other.image, box, stride), outlines))
            if _is_clear(there, here):
                return replace(found, other=other)
    if scores.max() < _LIKELY or here > _MAX_LIKELY_SHARE * scores.max():
        return found
    found = replace(found, is_sure=found.is_sure and _is_clear(scores.max(), here))
    best = np.array(np.unravel_index(scores.argmax(), scores.shape))
    return replace(found, shift=(best - np.array(scores.shape) // 2) * stride)


def _is_clear(elsewhere: float, here: float) -> bool:
    return elsewhere >= _CLEAR and here < _MAX_SHARE * elsewhere


def _region(example: Example) -> tuple[Box, Array]:
    """A box around the most central object, and by how many pixels along each axis to reduce it."""
    image = example.image
    width = np.median([item.mask.sum() * image.spacing.prod() for item in example.objects])
    stride = image.stride(width ** (1 / image.ndim) / _OBJECT_WIDTH)
    middles = np.array([np.mean(bounds(item.box), 0) for item in example.objects])
    middle = middles[np.abs(middles - np.median(middles, 0)).sum(1).argmin()]
    side = _SIDE[image.ndim] * stride
    low = np.clip(middle - side / 2, 0, np.maximum(image.shape - side, 0))
    return box_between(low, low + side, image.shape), stride


def _objects_in(example: Example, box: Box) -> list[Object]:
    return [item for item in example.objects if item.mask[intersection(box, item.box)[1]].any()]


def _label_layers(example: Example, box: Box, stride: Array) -> Array:
    """The objects as channels, so that few of those that touch share one."""
    layers = np.zeros((*np.diff(bounds(box), axis=0)[0], 3), np.uint8)
    for number, item in enumerate(_objects_in(example, box)):
        there, here = intersection(box, item.box)
        layers[..., number % 3][there] |= item.mask[here]
    image = Image(layers, example.image.spacing)
    return image.read(image.box, stride)[0]


def _edges(image: Image, box: Box, stride: Array) -> Array:
    channels = image.read(box, stride)[0]
    return _directions([channel / (channel.std() or 1) for channel in channels])


def _directions(channels: Array | Sequence[Array]) -> Array:
    """The traceless structure tensor (components, *shape), in proportion to the gradient."""
    ndim, total = channels[0].ndim, np.float32(0)
    for channel in channels:
        smooth = blur(channel, np.ones(ndim))
        slopes = [
            np.gradient(smooth, axis=a) if n > 1 else 0 * smooth for a, n in enumerate(smooth.shape)
        ]
        squares = sum(slope**2 for slope in slopes)
        tensor = [
            slopes[i] ** 2 - squares / ndim if i == j else 2**0.5 * slopes[i] * slopes[j]
            for i, j in combinations_with_replacement(range(ndim), 2)
        ]
        total = total + floats(tensor) / (np.sqrt(squares) + 1e-9)
    return np.asarray(total)


def _agreement(edges: Array, outlines: Array) -> Array:
    """For each circular shift of the outlines. No shift is in the middle."""
    shape, axes = edges.shape[1:], range(1, edges.ndim)
    spectrum = (fft.rfftn(edges, axes=axes) * fft.rfftn(outlines, axes=axes).conj()).sum(0)
    scores = fft.fftshift(fft.irfftn(spectrum, shape))
    return (scores - scores.mean()) / (scores.std() + 1e-12)


def _unshifted(scores: Array) -> float:
    middle = np.array(scores.shape) // 2
    return float(
        scores[box_between(middle - _TOLERANCE, middle + _TOLERANCE + 1, scores.shape)].max()
    )
