"""A small picture of a result's outlines on its image, for checking it at a glance."""

from collections import Counter
from pathlib import Path

import numpy as np
import PIL.Image
from PIL import ImageDraw

from ..compute.core.grid import bounds
from ..compute.core.results import Object, Result
from ..compute.core.runtime import Array
from ..compute.shapes.polygons import rings_of

_SIDE, _QUALITY = 800, 80
"""The picture's longer side in pixels, and its JPEG quality."""
_PERCENTILES = (0.2, 99.8)
_COLOURS = ("#ffe119", "#42d4f4", "#f032e6", "#7cfc00", "#ff7f2a", "#ff9ea8")
"""Light ones, which show on grey. Touching objects mostly get different ones."""
_DOT_RADIUS = 3


def save_overlay(result: Result, path: Path) -> None:
    """Of a time-lapse it shows the first frame, and of a volume the slice with most objects."""
    image = result.source.frames[0]
    objects = [item for item in result.objects if not item.frame]
    plane = [slice(index := _fullest_slice(objects), index + 1)] if image.ndim == 3 else []
    sides, step = np.array(image.shape[-2:]), image.spacing[-2:]
    zoom = step * _SIDE / (sides * step).max()
    stride = np.r_[[1] * len(plane), np.maximum(1 / zoom, 1)].astype(int)
    channels = image.read((*plane, *image.box[-2:]), stride)[0]
    picture = _picture(channels.reshape(len(channels), *channels.shape[-2:]))
    picture = picture.resize(np.maximum(sides * zoom, 1).astype(int)[::-1].tolist())
    pen, classes = ImageDraw.Draw(picture), sorted({item.class_name for item in objects})

    def placed(pixels: Array) -> list[list[float]]:
        return ((pixels + 0.5) * zoom - 0.5)[:, ::-1].tolist()

    for item in objects:
        kind = classes.index(item.class_name) if len(classes) > 1 else item.label - 1
        colour = _COLOURS[kind % len(_COLOURS)]
        if item.points is not None and item.curve is None and not plane:
            for centre in placed(item.points[np.isfinite(item.points).all(1)]):
                pen.circle(centre, _DOT_RADIUS, colour)
            continue
        section = item.within((*plane, *item.box[-2:])).reshape(item.mask.shape[-2:])
        for ring in rings_of(0.5 - section) if section.any() else ():
            pen.polygon(placed(ring + bounds(item.box)[0][-2:]), outline=colour)
    picture.save(path, quality=_QUALITY, subsampling=0)


def _fullest_slice(objects: list[Object]) -> int:
    pixels: Counter[int] = Counter()
    for item in objects:
        pixels.update(dict(enumerate(item.mask.sum((1, 2)).tolist(), item.box[0].start)))
    return max(pixels, key=pixels.__getitem__, default=0)


def _picture(channels: Array) -> PIL.Image.Image:
    """Three channels (3, height, width) are colours. Of any other number, the mean is shown."""
    dark, bright = np.percentile(channels, _PERCENTILES, (1, 2), keepdims=True)
    scaled = np.clip((channels - dark) / np.maximum(bright - dark, 1e-30), 0, 1)
    colours = scaled if len(scaled) == 3 else scaled.mean(0, keepdims=True).repeat(3, 0)
    return PIL.Image.fromarray(np.moveaxis(255 * colours, 0, -1).astype(np.uint8))
