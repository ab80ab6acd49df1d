"""A result's objects as outlines and surfaces, in the axes that other programs give its image."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ..compute.core.axes import arranged_affine, shared_axes
from ..compute.core.orientation import Reorientation
from ..compute.core.results import Object, Result
from ..compute.shapes.distance import surface_of
from ..files.meshes import write_obj
from ..files.outlines import write_geojson, write_rois
from .images import Layout, Source, source_of
from .marks import blank


def save_rois(result: Result, path: Path) -> None:
    source = _source_of(result)
    axes = _stack_axes(source)
    objects = list(_in_stack(result, source, axes))
    write_rois(path, objects, source.raster.names, source.raster.data.shape, axes)


def save_geojson(result: Result, path: Path) -> None:
    source = _source_of(result)
    objects = list(_in_stack(result, source, _stack_axes(source)))
    write_geojson(path, objects, source.raster.names)


def save_surfaces(result: Result, path: Path) -> None:
    source = _source_of(result)
    if len(result.shape) != 3:
        raise ValueError("Only the objects of a volume have surfaces. Save outlines as .zip.")
    affine = source.spatial_affine
    if affine is not None:
        affine = arranged_affine(affine, source.spatial_axes, "ZYX")
    objects = _in_zyx_order(result, source)
    write_obj(path, [(str(item.label), *surface_of(item)) for item in objects], affine)


def _source_of(result: Result) -> Source:
    """The image of a result, or a blank one for a result that was put together without any."""
    if result.source is not None:
        return result.source
    axes = "ZYX"[-len(result.shape) :]
    if result.frames:
        return source_of(blank((result.frames, *result.shape)), Layout(axes="T" + axes))
    return source_of(blank(result.shape), Layout(axes=axes))


def _in_zyx_order(result: Result, source: Source) -> list[Object]:
    order = tuple(map(source.spatial_axes.index, shared_axes("ZYX", source.spatial_axes)))
    turn = Reorientation(order, (False,) * len(order), result.shape)
    return list(map(turn.object, result.objects))


def _stack_axes(source: Source) -> str:
    """The axes of the image's array as ImageJ and QuPath name them.

    They go by the file, even where the user has told us that its slices are frames.
    """
    renamed = {pair for pair in zip(source.axes, source.file_axes) if pair[0] != pair[1]}
    return source.file_axes if renamed <= {("T", "Z"), ("Z", "T")} else source.axes


def _in_stack(result: Result, source: Source, axes: str) -> Iterator[Object]:
    """The objects in the frames and slices of ``axes``. One may come in a part for each plane."""
    letters = dict(zip(source.axes, axes))
    for item in _in_zyx_order(result, source):
        if axes == source.axes:
            yield item
            continue
        first = item.box[0].start if item.mask.ndim == 3 else 0
        for z, mask in enumerate(item.mask.reshape(-1, *item.mask.shape[-2:]), first):
            index = {letters.get("T"): item.frame or 0, letters.get("Z"): z}
            part = Object(item.label, item.box[-2:], mask, item.scores, frame=index.get("T"))
            if "Z" in index:
                box = (slice(index["Z"], index["Z"] + 1), *part.box)
                part = replace(part, box=box, mask=mask[None])
            yield part
