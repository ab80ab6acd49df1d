"""Initialise a contour by region growing, reading no more of the image than needed.

The window around the start grows until the object closes inside it. Its grid always has about the
same number of points, so a large object is first seen coarsely.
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
from .fields import BLUR_WIDTH, denoising_sigma, edge_strength, median, noise_of, stopping

_POINTS_ACROSS = {2: 160, 3: 48}
_STRIDE_ROUNDING = 0.7
"""In pixels. Added to the step of a window's grid, so that its stride is mostly rounded up."""
_FIRST_RADIUS, _FIRST_MARGIN = {2: 32, 3: 16}, 0.3
"""The first window's margin around a start: so many pixels, or this share of its size if more."""
_WINDOW_GROWTH = 2.2
_BORDER_SAMPLES = 300
_PLANE_ROUNDS, _MAX_PLANE_RESIDUAL = 3, 1.5
"""The background plane is refitted to the samples within this multiple of the median residual."""
_COLOUR_SIGMA = 1.5
"""In grid steps: the blur under which a start's colour is read, as a click has just one pixel."""
_TAIL = 12
"""One in so many of a start's pixels may be an outlier, at each end of its intensities."""
_MIN_EXTRA_SIGMA = 1.2
"""In grid steps. Noise that needs less blur than this is left to the first blur, of one step."""
_THRESHOLD_ROUNDS, _THRESHOLD_TOLERANCE = 3, 0.08
"""The threshold is set to half the region's contrast until it changes by less than this share."""
_MAX_FILLED = 0.9
"""A region that fills more of its window is the background."""
_MIN_REGION_POINTS, _MIN_ENCLOSED_POINTS = 4, 9
"""Fewer grid points are noise, for an object that was found by its region, and by its edges."""
_SURROUND_OUTER, _SURROUND_INNER = 7, 3
"""The sides of two boxes. A region's surroundings lie between its dilations by these."""
_MIN_SIGNAL_TO_NOISE, _MIN_DROP = 7, 0.5
"""The surroundings must be darker by so many times the noise, and by this share of the contrast."""
_BACKGROUND_LEVEL, _MIN_BACKGROUND_SHARE, _MIN_BACKGROUND_POINTS = 0.25, 0.2, 2
"""A real hole has more than this share, and number, of points under this share of the contrast."""
_MIN_SURROUNDED, _MIN_PART = 0.8, 0.05
"""A further component belongs to a start that covers this share of it, unless it is smaller than
the second share of the main one."""
_MIN_BRIGHTNESS = 0.05
"""Of a region's median: a front is slow in darker places, but never stops."""
_MAX_CLIMB = 0.35
"""Of the distance to the nearest other start, so that two starts never climb to one place."""
_EDGE_SIGMA = 1.2
"""In grid steps: the blur under the edges that stop a front."""
_ESCAPE_QUANTILE, _MIN_DELAY = 0.3, 3
"""Edges enclose a start if a front needs so many times longer than without them to reach this
share of the window's border."""


@dataclass(frozen=True, eq=False)
class IntensityModel:
    """An object's contrast: ``(channels . colour - offset - slope . x) / contrast`` at position x.

    That is about one in the object and zero around it. ``colour`` (channels,) has unit length.
    ``offset`` and ``slope`` (ndim,) describe the background, as a plane.
    """

    colour: Array
    offset: float
    slope: Array
    contrast: float

    def of(self, channels: Array, grid: Grid) -> Array:
        """The contrast (*shape) of an image (channels, *shape) on a grid."""
        values = np.einsum("c,c...->...", np.float32(self.colour / self.contrast), channels)
        values -= np.float32((self.offset + self.slope @ grid.origin) / self.contrast)
        for index, rise in zip(np.indices(grid.shape, sparse=True), self.slope * grid.step):
            values -= (index * rise / self.contrast).astype(np.float32)
        return values


@dataclass(frozen=True, eq=False)
class Growth:
    """A first outline: the mask ``region`` in a window. Other starts reached ``foreign`` first.

    ``intensity`` is None for an object that was found by its edges alone.
    """

    window: Window
    region: Array
    foreign: Array | None
    intensity: IntensityModel | None


@dataclass(frozen=True, eq=False)
class _View:
    """One window around a start: its pixels (channels, *shape), and the start's mask and index.

    ``neighbours`` (n, ndim) are the indices of the other starts in the window.
    """

    window: Window
    channels: Array
    seed: Array
    centre: tuple[int, ...]
    neighbours: Array


def _travel_time(sources: Array, speed: Array, step: Array) -> Array:
    """When a front from the mask ``sources`` reaches each point; never, where the speed is zero."""
    closed = (speed <= 0) & ~sources
    level = np.ma.masked_array(np.where(sources, -1.0, 1.0), closed)
    if not (ndimage.binary_dilation(sources) & ~sources & ~closed).any():
        return np.where(sources, 0.0, np.inf)
    times = skfmm.travel_time(level, np.maximum(speed, 1e-9).astype(float), dx=step, order=1)
    return np.where(sources, 0.0, np.ma.filled(times, np.inf))


def grow(image: Image, start: Start, neighbours: Array, by: Sequence[str]) -> Growth | None:
    """Grow by each of ``by`` in turn, ``region`` or ``edges``, until an object closes.

    ``neighbours`` (n, ndim) are the positions of the other starts, which compete for pixels.
    """
    methods: dict[str, Callable[[_View], Growth | None]] = {
        "region": _by_region,
        "edges": _by_edges,
    }
    for name in by:
        for view in _views(image, start, neighbours):
            if growth := methods[name](view):
                return growth
    return None


def _views(image: Image, start: Start, neighbours: Array) -> Iterator[_View]:
    low, high = (corner * image.spacing for corner in bounds(start.box))
    margin = max(
        _FIRST_RADIUS[image.ndim] * image.spacing.min(), _FIRST_MARGIN * (high - low).max()
    )
    while True:
        box = image.around(low - margin, high + margin)
        extent = np.diff(bounds(box), axis=0)[0] * image.spacing
        step = extent.prod() ** (1 / image.ndim) / _POINTS_ACROSS[image.ndim]
        window = Window(image, box, image.stride(step + _STRIDE_ROUNDING * image.spacing.min()))
        grid = window.grid
        last = np.array(grid.shape) - 1
        centre = tuple(np.clip(np.round(grid.indices(start.position)), 0, last).astype(int))
        seed = (
            np.zeros(grid.shape, bool)
            if start.is_click
            else start.shape.grid.resample(start.shape.phi, grid) < 0
        )
        seed[centre] = True
        indices = np.round(grid.indices(neighbours)).astype(int)
        indices = indices[((indices >= 0) & (indices <= last)).all(1) & (indices != centre).any(1)]
        yield _View(window, window.read(), seed, centre, indices)
        if box == image.box:
            return
        margin *= _WINDOW_GROWTH


@cache
def _border_samples(shape: tuple[int, ...]) -> tuple[tuple[Array, ...], Array]:
    """Some indices on the sides of a window, and their rows in the equation of a plane."""
    inner = np.zeros(shape, bool)
    inner[tuple(slice(1, -1) if n > 2 else slice(None) for n in shape)] = True
    indices = np.argwhere(~inner if not inner.all() else inner)
    indices = indices[:: len(indices) // _BORDER_SAMPLES | 1]
    return tuple(indices.T), np.c_[np.ones(len(indices)), indices]


def _background_plane(values: Array) -> Array:
    """The offset and the slopes per index, (1 + ndim,), by a trimmed fit to a window's sides."""
    indices, rows = _border_samples(values.shape)
    sides = values[indices].astype(float)
    plane = np.r_[median(sides), np.zeros(values.ndim)]
    for _ in range(_PLANE_ROUNDS):
        off = np.abs(sides - rows @ plane)
        kept = off <= _MAX_PLANE_RESIDUAL * median(off)
        normal = rows[kept].T @ rows[kept] + 1e-6 * np.eye(len(plane))
        plane += np.linalg.solve(normal, rows[kept].T @ (sides - rows @ plane)[kept])
    return plane


def _by_region(view: _View) -> Growth | None:
    """Take the connected pixels that are more like the start than like the background."""
    grid = view.window.grid
    unit_sigma = grid.step.min() / grid.step
    colour = _colour(view, unit_sigma)
    values = np.einsum("c,c...->...", np.float32(colour), view.channels)
    smooth = blur(values, unit_sigma)
    plane = _background_plane(smooth)
    slope = plane[1:] / grid.step
    offset = plane[0] - slope @ grid.origin
    level = IntensityModel(np.ones(1), offset, slope, 1.0).of(smooth[None], grid)

    # A start may lie inside its object or around it: the object is what stands out in it.
    in_seed = np.sort(level[view.seed])
    dark, bright = in_seed[len(in_seed) // _TAIL], in_seed[-1 - len(in_seed) // _TAIL]
    contrast = float(bright if bright > -dark else dark)
    if contrast == 0:
        return None
    noise = noise_of(values)
    sigma = denoising_sigma(noise, contrast, values.ndim)
    if sigma > _MIN_EXTRA_SIGMA:
        level = blur(level, np.sqrt(sigma**2 - 1) * unit_sigma)
    level /= np.float32(contrast)

    threshold = 0.5
    for _ in range(_THRESHOLD_ROUNDS):
        joined = _joined(level > threshold, view)
        if not joined.any():
            return None
        region, foreign = _split(joined, level, view)
        if not region.any():
            return None
        height = median(level[region])
        before, threshold = threshold, 0.5 * height
        if abs(threshold - before) < _THRESHOLD_TOLERANCE * height:
            break
    if view.window.reaches_border(region) or region.mean() > _MAX_FILLED:
        return None
    remaining_noise = noise / abs(contrast) / (BLUR_WIDTH * max(sigma, 1)) ** (values.ndim / 2)
    min_drop = max(_MIN_SIGNAL_TO_NOISE * remaining_noise, _MIN_DROP * height)
    drop = height - _surrounding_level(level, region, joined)
    if drop < min_drop or region.sum() < _MIN_REGION_POINTS:
        return None
    region = _without_shallow_holes(region, level, _BACKGROUND_LEVEL * height)
    model = IntensityModel(colour, offset, slope, contrast * height)
    return Growth(view.window, region, foreign, model)


def _colour(view: _View, unit_sigma: Array) -> Array:
    """The unit vector (channels,) from the background's colour to the start's."""
    if len(view.channels) == 1:
        return np.ones(1)
    border = _border_samples(view.seed.shape)[0]
    background = np.median([channel[border] for channel in view.channels], axis=1)
    colour = blur(view.channels, _COLOUR_SIGMA * unit_sigma)[:, view.seed].mean(1) - background
    return colour / (np.linalg.norm(colour) or 1)


def _surrounding_level(level: Array, region: Array, joined: Array) -> float:
    """The median just outside a region, away from the objects that are ``joined`` to it."""
    around = ndimage.maximum_filter(region, _SURROUND_OUTER)
    around &= ~ndimage.maximum_filter(joined, _SURROUND_INNER)
    return median(level[around]) if around.any() else 0.0


def _joined(mask: Array, view: _View) -> Array:
    """The part of a mask that holds most of the seed, and any others that the seed surrounds."""
    parts, count = ndimage.label(mask)
    covered = np.bincount(parts[view.seed], minlength=count + 1)
    covered[0] = 0
    if covered.sum() == covered.max():
        return parts == covered.argmax() if covered.any() else np.zeros_like(mask)
    kept = (covered > _MIN_SURROUNDED * np.bincount(parts.ravel())) & (
        covered > _MIN_PART * covered.max()
    )
    kept[covered.argmax()] = True
    return kept.take(parts)


def _split(joined: Array, level: Array, view: _View) -> tuple[Array, Array | None]:
    """Split a region by travel time, into the start's part and that of its neighbours.

    Fronts are slow through necks and dim seams, so that is where they meet.
    """
    neighbours = view.neighbours[joined[tuple(view.neighbours.T)]]
    if not len(neighbours):
        return joined, None
    step = view.window.grid.step
    depth = ndimage.distance_transform_edt(joined, sampling=step)
    brightness = np.clip(level / median(level[joined]), _MIN_BRIGHTNESS, 1)
    speed = (depth / depth.max() * brightness**2) ** 2 * joined
    source, other_sources = np.zeros_like(joined), np.zeros_like(joined)
    source[_climb(depth, view.centre, neighbours, step)] = True
    for k, neighbour in enumerate(neighbours):
        others = np.r_[np.delete(neighbours, k, 0), [view.centre]]
        other_sources[_climb(depth, tuple(neighbour), others, step)] = True
    is_first = _travel_time(source, speed, step) <= _travel_time(other_sources, speed, step)
    return joined & is_first, joined & ~is_first


def _climb(depth: Array, index: tuple[int, ...], others: Array, step: Array) -> tuple[int, ...]:
    """Climb to the middle of an object, so that it matters little where it was clicked."""
    first = np.array(index)
    max_distance = _MAX_CLIMB * np.linalg.norm((others - first) * step, axis=1).min()
    while True:
        box = tuple(slice(max(k - 1, 0), k + 2) for k in index)
        best = np.array(np.unravel_index(depth[box].argmax(), depth[box].shape)) + bounds(box)[0]
        if (
            depth[tuple(best)] <= depth[index]
            or np.linalg.norm((best - first) * step) > max_distance
        ):
            return index
        index = tuple(best)


def _without_shallow_holes(region: Array, level: Array, background: float) -> Array:
    """Fill the holes that are texture or noise: those that do not go down to the background."""
    holes, count = ndimage.label(~region)
    if count < 2:
        return region
    sizes = np.bincount(holes.ravel())
    dark = np.bincount(holes.ravel(), (level < background).ravel())
    deep = dark > np.maximum(_MIN_BACKGROUND_SHARE * sizes, _MIN_BACKGROUND_POINTS)
    deep[holes[_border_samples(region.shape)[0]]] = True
    deep[0] = False
    return ~deep.take(holes)


def _by_edges(view: _View) -> Growth | None:
    """Send a front out from the start, and take what it has reached when it stalls on edges."""
    window, step = view.window, view.window.grid.step
    speed = stopping(edge_strength(view.channels, step, _EDGE_SIGMA * step.min()))
    source = np.zeros(speed.shape, bool)
    source[view.centre] = True
    times = _travel_time(source, speed, step)
    escape = float(np.quantile(times[_border_samples(speed.shape)[0]], _ESCAPE_QUANTILE))
    region = times < escape / 2
    foreign = None
    if len(view.neighbours):
        others = np.zeros_like(source)
        others[tuple(view.neighbours.T)] = True
        foreign = _travel_time(others, speed, step) < times
        region &= ~foreign
    unhindered = np.linalg.norm(speed.shape * step) / 2
    if (
        escape < _MIN_DELAY * unhindered
        or window.reaches_border(region)
        or not _MIN_ENCLOSED_POINTS <= region.sum() < _MAX_FILLED * region.size
    ):
        return None
    return Growth(window, ndimage.binary_fill_holes(region), foreign, None)
