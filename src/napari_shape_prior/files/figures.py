"""Pictures of results and models, drawn with no display."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..compute.appearance.pyramid import normalised
from ..compute.core.grid import Box, bounds
from ..compute.core.image import Image
from ..compute.core.interpolation import farthest_points
from ..compute.core.results import Object
from ..compute.core.runtime import Array
from ..compute.shapes.polygons import rings_of
from .safety import replacing

if TYPE_CHECKING:  # Matplotlib is slow to import, so it waits until something is drawn
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def draw_objects(
    axes: Axes, picture: Image, box: Box, outlined: Sequence[tuple[Object, str]], title: str
) -> None:
    """A box of a picture, or its middle slice, with objects in given colours."""
    middle = tuple(slice(k, k + 1) for k in np.mean(bounds(box), 0).astype(int)[:-2])
    box = (*middle, *box[-2:])
    image = normalised(picture, box)[0].mean(0)
    axes.imshow(
        image.reshape(image.shape[-2:]),
        cmap="gray",
        vmin=0,
        vmax=1,
        aspect=picture.spacing[-2] / picture.spacing[-1],
    )
    for item, colour in outlined:
        if item.points is not None and item.curve is None and picture.ndim == 2:
            axes.plot(
                *(item.points - bounds(box)[0]).T[::-1],
                ".",
                color=colour,
                scalex=False,
                scaley=False,
            )
            continue
        for ring in rings_of(0.5 - item.within(box).reshape(image.shape[-2:])):
            axes.fill(*ring.T[::-1], fill=False, edgecolor=colour, linewidth=1.2)
    axes.set_title(title, fontsize=9, parse_math=False)
    axes.set_axis_off()


def flattened(mask: Array) -> Array:
    """A 2D mask, or the thickness of a 3D one along its thinnest axis, from 0 to 1."""
    if mask.ndim == 2:
        return mask.astype(float)
    seen = mask.sum(int(np.argmin(mask.shape)))
    return np.sqrt(seen / max(seen.max(), 1))


def plane_of(coordinates: Array) -> Array:
    """The first two dimensions of an embedding."""
    return np.pad(coordinates, ((0, 0), (0, 1)))[:, :2]


def draw_embedding(axes: Axes, coordinates: Array, masks: Array, size: float = 22) -> None:
    """Examples as dots, and some well spread ones as thumbnails of ``size`` points."""
    from matplotlib.offsetbox import AnnotationBbox, OffsetImage

    plane = plane_of(coordinates)
    axes.plot(*plane.T, ".", color="gray", markersize=3)
    for k in np.unique(farthest_points(plane / (np.ptp(plane, axis=0) + 1e-12), 24)):
        shown = flattened(masks[k])
        colours = np.dstack([np.full((*shown.shape, 3), (0.2, 0.6, 0.95)), shown])
        axes.add_artist(
            AnnotationBbox(
                OffsetImage(colours, zoom=size / max(shown.shape)), tuple(plane[k]), frameon=False
            )
        )
    axes.margins(0.1)
    axes.set(xticks=[], yticks=[])


def draw_points(axes: Axes, mean: Array, shapes: Sequence[tuple[Array, str]], faces: Array) -> None:
    """Shapes, each in a colour, over the mean shape. 3D ones are seen along their thinnest axis."""
    seen = np.sort(np.argsort(mean.var(0))[-2:])[::-1]
    for points, colour in ((mean, "0.75"), *shapes):
        shape = points[:, seen]
        if len(faces):
            edges = np.insert(shape[faces[:, :2]], 2, np.nan, 1).reshape(-1, 2)
            axes.plot(*edges.T, color=colour, linewidth=1.5 if faces.shape[1] == 2 else 0.3)
        else:
            axes.plot(*shape.T, "o", color=colour, markersize=4)
    (left, top), (right, bottom) = mean[:, seen].min(0), mean[:, seen].max(0)
    margin = 0.25 * np.ptp(mean, axis=0).max()
    axes.set(
        xlim=(left - margin, right + margin), ylim=(bottom + margin, top - margin), aspect="equal"
    )
    axes.set_axis_off()


def pixels_of(figure: Figure) -> Array:
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.array(canvas.buffer_rgba())


def sheet(rows: int, columns: int, size: float = 3.2) -> tuple[Figure, Array]:
    from matplotlib.figure import Figure

    figure = Figure((size * columns, size * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False)


def write_figure(path: Path, figure: Figure) -> None:
    with replacing(path) as temporary:
        figure.savefig(temporary, dpi=110, metadata={"Software": None})
