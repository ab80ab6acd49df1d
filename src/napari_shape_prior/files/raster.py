"""An array with what its file or layer says about it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..compute.core.results import Result
from ..compute.core.runtime import Array

INCOMPLETE = "it ends before all of its pixels. Copy it again, or export it again."
"""What the readers say of a truncated file."""


@dataclass(frozen=True)
class Series:
    """One image in a file: a stage position of an OME-TIFF, or a field of an OME-Zarr plate.

    ``name`` is empty for a file's only image. Otherwise it is short, unique in the file, and safe
    in a file name.
    """

    path: Path
    index: int = 0
    name: str = ""


@dataclass(frozen=True, eq=False)
class Raster:
    """``axes`` has one of the letters TCZYX for each axis of ``data``, or is empty if unknown.

    ``affine`` takes an index along the axes other than C to the world, in the same order of
    axes. For medical files the world is LPS, and ``anatomical`` is set. ``header`` is what the
    format's library needs to write a result like it. ``names`` are those of label values.
    ``result`` is what labels were painted from; it has the whole masks of objects that overlap.

    ``affine`` is None if the file has no geometry. ``other_affines`` are further placements that
    its header allows, such as a NIfTI qform that differs from the sform. ``notes`` are messages
    for the user, such as what was left out of the file. ``lossy`` marks JPEG compression.
    ``verbatim`` says that the values number objects as they are, as in labels that we saved.
    """

    data: Any
    axes: str = ""
    affine: Array | None = None
    unit: str = ""
    anatomical: bool = False
    header: Any = None
    names: Mapping[int, str] = field(default_factory=dict)
    name: str = "the image"
    path: Path | None = None
    result: Result | None = None
    notes: tuple[str, ...] = ()
    other_affines: tuple[Array, ...] = ()
    lossy: bool = False
    verbatim: bool = False
