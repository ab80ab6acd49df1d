"""Grow a start into a first outline with no model, looking at no more of the image than needed.

The window around the start doubles until the object closes inside it. It always has about the
same number of cells, so a large object is first seen coarsely.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import skfmm
from scipy import ndimage

from ..core.filters import blur
from ..core.grid import Grid, bounds
from ..core.image import Image
from ..core.runtime import Array
from ..shapes.starts import Start
from .contour import Window
from .fields import edge_strength, median, noise_of, quieting, stopping

_CELLS_ACROSS = {2: 160, 3: 48}
_FIRST_RADIUS = {2: 32, 3: 16}


@dataclass(frozen=True, eq=False)
class Tone:
    """Brightness as the object sees it: ``(channels . colour - floor - tilt . x) / contrast``.

    That is about one in the object and zero around it.
    """

    colour: Array
    floor: float
    tilt: Array
    contrast: float

    def of(self, channels: Array, grid: Grid) -> Array:
        values = np.einsum("c,c...->...", np.float32(self.colour / self.contrast), channels)
        values -= np.float32((self.floor + self.tilt @ grid.origin) / self.contrast)
        for index, slope in zip(np.indices(grid.shape, sparse=True), self.tilt * grid.step):
            values -= (index * slope / self.contrast).astype(np.float32)
        return values


@dataclass(frozen=True, eq=False)
class Growth:
    """A first outline in a window. ``foreign`` is what other starts reached first.

    ``tone`` is None for an object that was told by its edges alone.
    """

    window: Window
    region: Array
    foreign: Array | None
    tone: Tone | None


@dataclass(frozen=True, eq=False)
class View:
    """One window around a start: its pixels, the start's cells, and the cells of its rivals."""

    window: Window
    channels: Array
    seed: Array
    centre: tuple[int, ...]
    rivals: Array


def arrival(sources: Array, speed: Array, step: Array) -> Array:
    """When a front that leaves ``sources`` reaches each cell; never, where the speed is zero."""
    closed = (speed <= 0) & ~sources
    level = np.ma.masked_array(np.where(sources, -1.0, 1.0), closed)
    if not (ndimage.binary_dilation(sources) & ~sources & ~closed).any():
        return np.where(sources, 0.0, np.inf)
    times = skfmm.travel_time(level, np.maximum(speed, 1e-9).astype(float), dx=step, order=1)
    return np.where(sources, 0.0, np.ma.filled(times, np.inf))


def grow(image: Image, start: Start, rivals: Array, by: Sequence[str]) -> Growth | None:
    """Grow by each of ``by`` in turn, ``region`` or ``edges``, until an object closes."""
    ways: dict[str, Callable[[View], Growth | None]] = {"region": _by_region, "edges": _by_edges}
    for way in by:
        for view in _views(image, start, rivals):
            if growth := ways[way](view):
                return growth
    return None


def _views(image: Image, start: Start, rivals: Array) -> Iterator[View]:
    low, high = (corner * image.spacing for corner in bounds(start.box))
    margin = max(_FIRST_RADIUS[image.ndim] * image.spacing.min(), 0.3 * (high - low).max())
    while True:
        box = image.around(low - margin, high + margin)
        extent = np.diff(bounds(box), axis=0)[0] * image.spacing
        cell = extent.prod() ** (1 / image.ndim) / _CELLS_ACROSS[image.ndim]
        window = Window(image, box, image.stride(cell + 0.7 * image.spacing.min()))
        grid, last = window.grid, np.array(window.grid.shape) - 1
        centre = tuple(np.clip(np.round(grid.indices(start.position)), 0, last).astype(int))
        seed = (
            np.zeros(grid.shape, bool)
            if start.is_click
            else start.shape.grid.resample(start.shape.phi, grid) < 0
        )
        seed[centre] = True
        cells = np.round(grid.indices(rivals)).astype(int)
        cells = cells[((cells >= 0) & (cells <= last)).all(1) & (cells != centre).any(1)]
        yield View(window, window.read(), seed, centre, cells)
        if box == image.box:
            return
        margin *= 2.2


@cache
def _frame(shape: tuple[int, ...]) -> tuple[tuple[Array, ...], Array]:
    """Some cells on the sides of a window, and their rows in the equation of a plane."""
    inner = np.zeros(shape, bool)
    inner[tuple(slice(1, -1) if n > 2 else slice(None) for n in shape)] = True
    cells = np.argwhere(~inner if not inner.all() else inner)
    cells = cells[:: len(cells) // 300 | 1]
    return tuple(cells.T), np.c_[np.ones(len(cells)), cells]


def _plane(values: Array) -> Array:
    """The level and slopes of the background, from the sides of a window, past other objects."""
    cells, rows = _frame(values.shape)
    sides = values[cells].astype(float)
    plane = np.r_[median(sides), np.zeros(values.ndim)]
    for _ in range(3):
        off = np.abs(sides - rows @ plane)
        kept = off <= 1.5 * median(off)
        normal = rows[kept].T @ rows[kept] + 1e-6 * np.eye(len(plane))
        plane += np.linalg.solve(normal, rows[kept].T @ (sides - rows @ plane)[kept])
    return plane


def _by_region(view: View) -> Growth | None:
    """Take what is more like the start than like the background, as far as it hangs together."""
    window, grid, ndim = view.window, view.window.grid, view.seed.ndim
    cell = grid.step.min() / grid.step
    colour = np.ones(1)
    if len(view.channels) > 1:
        ground = np.median([channel[_frame(grid.shape)[0]] for channel in view.channels], axis=1)
        colour = blur(view.channels, 1.5 * cell)[:, view.seed].mean(1) - ground
        colour /= np.linalg.norm(colour) or 1
    values = np.einsum("c,c...->...", np.float32(colour), view.channels)
    noise, smooth = noise_of(values), blur(values, cell)
    plane = _plane(smooth)
    tilt = plane[1:] / grid.step
    tone = Tone(colour, plane[0] - tilt @ grid.origin, tilt, 1.0)
    level = Tone(np.ones(1), tone.floor, tilt, 1.0).of(smooth[None], grid)

    # A start may lie inside its object or around it: the object is what stands out in it.
    own = np.sort(level[view.seed])
    dark, bright = own[len(own) // 12], own[-1 - len(own) // 12]
    contrast = float(bright if bright > -dark else dark)
    if contrast == 0:
        return None
    if (more := quieting(noise, contrast, ndim)) > 1.2:
        level = blur(level, np.sqrt(more**2 - 1) * cell)
    level /= np.float32(contrast)

    middle, region, foreign, height = 0.5, view.seed, None, 1.0
    for _ in range(3):
        joined = _joined(level > middle, view)
        if not joined.any():
            return None
        region, foreign = _share(joined, level, view)
        if not region.any():
            return None
        height, before = median(level[region]), middle
        middle = 0.5 * height
        if abs(middle - before) < 0.08 * height:
            break
    if window.is_pressed(region) or region.mean() > 0.9:
        return None
    fringe = ndimage.maximum_filter(region, 7) & ~ndimage.maximum_filter(joined, 3)
    around = level[fringe] if fringe.any() else np.zeros(1)
    quiet = noise / abs(contrast) / (3.5 * max(more, 1)) ** (ndim / 2)
    if height - median(around) < max(7 * quiet, 0.5 * height) or region.sum() < 4:
        return None
    region = _without_shallow_holes(region, level, 0.25 * height)
    return Growth(window, region, foreign, Tone(colour, tone.floor, tilt, contrast * height))


def _joined(mask: Array, view: View) -> Array:
    """The part of a mask that holds most of the seed, and any others that the seed surrounds."""
    parts, count = ndimage.label(mask)
    held = np.bincount(parts[view.seed], minlength=count + 1)
    held[0] = 0
    if held.sum() == held.max():
        return parts == held.argmax() if held.any() else np.zeros_like(mask)
    kept = (held > 0.8 * np.bincount(parts.ravel())) & (held > 0.05 * held.max())
    kept[held.argmax()] = True
    return kept.take(parts)


def _share(joined: Array, level: Array, view: View) -> tuple[Array, Array | None]:
    """Split a region with the rivals in it. Fronts are slow through necks and dim seams."""
    rivals = view.rivals[joined[tuple(view.rivals.T)]]
    if not len(rivals):
        return joined, None
    step = view.window.grid.step
    depth = ndimage.distance_transform_edt(joined, sampling=step)
    relief = (depth / depth.max()) ** 1 * np.clip(level / median(level[joined]), 0.05, 1) ** 2
    speed = relief**2 * joined
    own, others = np.zeros_like(joined), np.zeros_like(joined)
    own[_summit(depth, view.centre, rivals, step)] = True
    for k, rival in enumerate(rivals):
        others[
            _summit(depth, tuple(rival), np.r_[np.delete(rivals, k, 0), [view.centre]], step)
        ] = True
    mine, theirs = arrival(own, speed, step), arrival(others, speed, step)
    return joined & (mine <= theirs), joined & (mine > theirs)


def _summit(depth: Array, cell: tuple[int, ...], others: Array, step: Array) -> tuple[int, ...]:
    """Climb to the middle of an object, so that it matters little where it was clicked."""
    first = np.array(cell)
    room = 0.35 * np.linalg.norm((others - first) * step, axis=1).min()
    while True:
        box = tuple(slice(max(k - 1, 0), k + 2) for k in cell)
        best = np.array(np.unravel_index(depth[box].argmax(), depth[box].shape)) + bounds(box)[0]
        if depth[tuple(best)] <= depth[cell] or np.linalg.norm((best - first) * step) > room:
            return cell
        cell = tuple(best)


def _without_shallow_holes(region: Array, level: Array, floor: float) -> Array:
    """Fill the holes that are texture or noise: those that do not go down to the background."""
    holes, count = ndimage.label(~region)
    if count < 2:
        return region
    sizes = np.bincount(holes.ravel())
    deep = np.bincount(holes.ravel(), (level < floor).ravel()) > np.maximum(0.2 * sizes, 2)
    deep[holes[_frame(region.shape)[0]]] = True
    deep[0] = False
    return ~deep.take(holes)


def _by_edges(view: View) -> Growth | None:
    """Send a front out from the start, and take what it has reached when it stalls on edges."""
    window, step = view.window, view.window.grid.step
    speed = stopping(edge_strength(view.channels, step, 1.2 * step.min()))
    source = np.zeros(speed.shape, bool)
    source[view.centre] = True
    times = arrival(source, speed, step)
    escape = float(np.quantile(times[_frame(speed.shape)[0]], 0.3))
    region, foreign = times < escape / 2, None
    if len(view.rivals):
        others = np.zeros_like(source)
        others[tuple(view.rivals.T)] = True
        foreign = arrival(others, speed, step) < times
        region &= ~foreign
    unhindered = np.linalg.norm(speed.shape * step) / 2
    if (
        escape < 3 * unhindered
        or window.is_pressed(region)
        or not 8 < region.sum() < 0.9 * region.size
    ):
        return None
    return Growth(window, ndimage.binary_fill_holes(region), foreign, None)
