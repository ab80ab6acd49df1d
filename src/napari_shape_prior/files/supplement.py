"""What a format has no field for, as a line of JSON that the written file carries along.

That is the order of the axes, those of length 1, the names of label values and whether they are to
be taken verbatim, and any geometry that the format cannot hold. Other programs ignore the line.
"""

import json
from dataclasses import replace
from typing import Any

import numpy as np

from .axes import long_axes, with_axes
from .raster import Raster

KEY = "napari_shape_prior"
"""Its name, in formats whose fields have names."""
PREFIX = f"{KEY} "
"""What precedes it in a field that is shared with other programs."""


def supplement_of(raster: Raster, stored_axes: str, geometry: bool = False) -> str:
    """The line for a raster, or "" if none is needed.

    ``stored_axes`` are those that reading the file would give without it. ``geometry`` says that
    the format's own fields cannot hold the affine.
    """
    fields: dict[str, Any] = {}
    if raster.names:
        fields["names"] = {int(value): name for value, name in raster.names.items()}
    if raster.verbatim:
        fields["verbatim"] = True
    if geometry and raster.affine is not None:
        fields["affine"] = raster.affine.tolist()
        fields["unit"] = raster.unit
        fields["anatomical"] = raster.anatomical
    if not fields and raster.axes == stored_axes:
        return ""
    fields |= {"axes": raster.axes, "shape": raster.data.shape}
    return json.dumps(fields, separators=(",", ":"))


def supplemented(raster: Raster, supplement: str, default_axes: str) -> Raster:
    """A raster as it was before it was written, or with ``default_axes`` if the file does not say.

    Axes and geometry are ignored if another program has kept the line, but changed the shape.
    """
    fields = json.loads(supplement or "{}")
    names = {int(value): str(name) for value, name in fields.get("names", {}).items()}
    raster = replace(raster, names=raster.names or names, verbatim="verbatim" in fields)
    axes = fields.get("axes", "")
    restored = raster
    if "T" in axes and "Z" not in axes and "T" not in long_axes(raster):
        # A 2D movie may be stored as a volume.
        restored = with_axes(raster, raster.axes.replace("T", ""))
        restored = replace(restored, axes=restored.axes.replace("Z", "T"))
    if not axes or not restored.axes or not set(long_axes(restored)) <= set(axes):
        return with_axes(raster, default_axes)
    restored = with_axes(restored, axes)
    if list(restored.data.shape) != fields["shape"]:
        return with_axes(raster, default_axes)
    if "affine" not in fields:
        return restored
    affine = np.array(fields["affine"], float).reshape((len(axes.replace("C", "")) + 1,) * 2)
    return replace(restored, affine=affine, unit=fields["unit"], anatomical=fields["anatomical"])
