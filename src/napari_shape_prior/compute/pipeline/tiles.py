"""Segment a large image tile by tile, so that an object on a seam appears once, whole."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from ..core.grid import Box, bounds, pad_box
from ..core.image import Image
from ..core.progress import Solver, as_one_step
from ..core.results import Object, Result, overlapping, without_overlap
from ..core.runtime import Array
from ..shapes.starts import Start

SIDE = {2: 1024, 3: 128}
"""Of a tile, in steps of the grid that the model works on."""
_ALIGNMENT = 64
"""Tiles begin at multiples of so many steps, so that they share the grid of every pyramid level."""
_SEAM_WIDTH = 0.1
"""Of the margin: a tile also keeps the objects whose middle lies this far beyond it."""
_MIN_DUPLICATE_OVERLAP = 0.6
"""Two objects that share more of the smaller one's pixels are one."""


class _Crop:
    """A box of an array that is read only when it is sliced."""

    def __init__(self, data: Any, box: Box) -> None:
        self._data, self._low = data, bounds(box)[0].tolist()
        self.shape = (*(s.stop - s.start for s in box), *data.shape[len(box) :])

    def __getitem__(self, box: Box) -> Any:
        return self._data[tuple(slice(s.start + a, s.stop + a) for s, a in zip(box, self._low))]


def cropped(image: Image, box: Box) -> Image:
    """A box of an image as an image, without reading it."""
    return replace(image, data=_Crop(image.data, box))


def _tiles(shape: tuple[int, ...], side: Array) -> Iterator[Box]:
    for low in product(*(range(0, n, s) for n, s in zip(shape, side))):
        yield tuple(slice(a, min(a + s, n)) for a, s, n in zip(low, side.tolist(), shape))


def _contains(box: Box, pixel: Array) -> bool:
    return all(s.start <= p < s.stop for s, p in zip(box, pixel))


def tiled(
    image: Image,
    starts: Sequence[Start] | None,
    solve: Callable[[Image, list[Start] | None], Solver[Result]],
    step: float,
    margin: float,
    exclusive: bool,
) -> Solver[Result]:
    """Each tile is solved with a ``margin``, and keeps the objects whose middle lies in it.

    Near a seam both tiles keep an object, and the one that saw more around it prevails. ``step``,
    that of the model's grid, and ``margin`` are lengths. If ``exclusive``, objects do not overlap.
    """
    unit = _ALIGNMENT * image.stride(step)
    units_across = np.maximum(np.round(SIDE[image.ndim] * step / image.spacing / unit), 1)
    side = units_across.astype(int) * unit
    halo = np.ceil(margin / image.spacing / unit).astype(int) * unit
    image = image.surveyed()
    places = np.array([np.round(start.position / image.spacing) for start in starts or []])
    tiles = list(_tiles(image.shape, side))
    found: list[tuple[float, int, Object]] = []
    problems: list[str] = []
    for number, tile in enumerate(tiles):
        outer = pad_box(tile, halo, image.shape)
        low, high = bounds(outer)
        tile_starts = labels = None
        if starts is not None:
            near = np.flatnonzero(((places >= low) & (places < high)).all(1)).tolist()
            labels = {starts[k].label for k in near if _contains(tile, places[k])}
            tile_starts = [replace(starts[k], item=starts[k].item.moved(-low)) for k in near]
            if not labels:
                continue
        steps = solve(cropped(image, outer), tile_starts)
        result = yield from as_one_step(
            steps, f"Tile {number + 1} of {len(tiles)}", number / len(tiles)
        )
        problems += result.problems
        for item in (item.moved(low) for item in result.objects):
            middle = np.mean(bounds(item.box), 0)
            first, last = bounds(tile)
            inset = min((middle - first).min(), (last - middle).min())
            is_kept = item.label in labels if labels else inset > -_SEAM_WIDTH * halo.min()
            if is_kept:
                found.append((-inset, len(found), item))
    objects = [item for _, _, item in sorted(found)]
    if starts is None:
        objects = sorted(
            _without_duplicates(objects), key=lambda item: tuple(np.mean(bounds(item.box), 0))
        )
        objects = [replace(item, label=label) for label, item in enumerate(objects, 1)]
    if exclusive:
        objects = [item for item in without_overlap(objects) if item.mask.any()]
    return Result(
        image.shape,
        tuple(sorted(objects, key=lambda item: item.label)),
        tuple(dict.fromkeys(problems)),
    )


def _without_duplicates(objects: list[Object]) -> list[Object]:
    """Drop each object that is mostly the same as an earlier one."""
    duplicates = set()
    for i, j, both in overlapping(objects):
        if i not in duplicates and both.sum() > _MIN_DUPLICATE_OVERLAP * min(
            objects[i].mask.sum(), objects[j].mask.sum()
        ):
            duplicates.add(j)
    return [item for k, item in enumerate(objects) if k not in duplicates]
