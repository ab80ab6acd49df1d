"""The textbook forces, for contours that have no model to guide them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from ..core.filters import blur
from ..core.grid import bounds, pad_box
from ..core.image import Image, robust_range
from ..core.interpolation import resample
from ..core.options import ContourOptions
from ..core.runtime import Array
from ..shapes.distance import mask_to_level_set, reinitialise
from ..shapes.starts import Start, positions_of
from . import fields
from .contour import Contour, Window
from .growing import Growth, Tone, grow
from .narrow_band import BAND, Force

_MOST_CELLS = 1 << 24
_BY_REGION = ("auto", "region", "local-region")


@dataclass(frozen=True, eq=False)
class Seedling:
    """A start, and what it grew into, if anything."""

    start: Start
    growth: Growth | None


def sow(image: Image, starts: Sequence[Start], force: str, compete: bool) -> Iterator[Seedling]:
    """Grow every start, in the way that suits a force."""
    positions = positions_of(starts)
    ways = ("region", "edges") if force in _BY_REGION else ("edges", "region")

    for k, start in enumerate(starts):
        rivals = np.delete(positions, k, 0) if compete else positions[:0]
        yield Seedling(start, grow(image, start, rivals, ways))


class ImageForces:
    """``as_drawn`` makes contours set out from the starts, not from what those grew into."""

    rounds = 60

    def __init__(
        self, image: Image, seedlings: list[Seedling], options: ContourOptions, as_drawn: bool
    ) -> None:
        self.image, self.seedlings, self.options = image, seedlings, options
        self.as_drawn = as_drawn

    def begin(self) -> list[Contour]:
        return [self._first(seedling) for seedling in self.seedlings]

    def _window(self, low: Array, high: Array) -> Window:
        image = self.image
        margin = 5 * image.spacing.max() + 0.03 * (high - low).max()
        box = image.around(low - margin, high + margin)
        volume = (np.diff(bounds(box), axis=0) * image.spacing).prod()
        cell = (volume / _MOST_CELLS) ** (1 / image.ndim)
        return Window(image, box, np.ceil(cell / image.spacing).astype(int))

    def _first(self, seedling: Seedling) -> Contour:
        start, growth, spacing = seedling.start, seedling.growth, self.image.spacing
        low, high = (corner * spacing for corner in bounds(start.box))
        if growth is not None:
            box = ndimage.find_objects(growth.region.view(np.uint8))[0]
            near = pad_box(box, 4, growth.region.shape)
            part, tight = growth.window.grid.part(near), growth.window.grid.part(box)
            if not (self.as_drawn or start.settled):
                window = self._window(tight.origin, tight.end)
                coarse = reinitialise(
                    mask_to_level_set(growth.region[near]),
                    part.step,
                    1.2 * BAND * max(part.step.max(), window.grid.step.max()),
                )
                band = np.float32(BAND * window.grid.step.max())
                phi = np.clip(part.resample(coarse, window.grid), -band, band)
                return Contour(start.label, window, phi)
            low, high = np.minimum(low, tight.origin), np.maximum(high, tight.end)
        window = self._window(low, high)
        if start.is_click:
            ball = np.linalg.norm(window.grid.positions() - start.position, axis=-1)
            return Contour.at_zero(start.label, window, ball - 2 * window.grid.step.max())
        curve = None if start.item.curve is None else start.item.curve * spacing
        return replace(Contour.around(start.item, window), curve=curve)

    def forces(self, contours: Sequence[Contour], moving: Sequence[int]) -> list[Force]:
        return [self._force(contours[k], self.seedlings[k].growth) for k in moving]

    def _force(self, contour: Contour, growth: Growth | None) -> Force:
        options, grid = self.options, contour.grid
        kind, tone = options.force, growth.tone if growth else None

        if kind == "auto":
            kind = "edges" if growth and not tone else "local-region"
        channels, length = contour.window.read(), options.smoothing * grid.step.min()
        if kind in _BY_REGION:
            propagation, roughness = region_push(channels, contour, tone, kind == "local-region")
            propagation += np.float32(options.balloon)
            force = Force(np.clip(propagation, -1, 1, out=propagation), (0.3 + roughness) * length)
        else:
            force = edge_force(channels, grid.step, kind, options)
        if growth is not None and growth.foreign is not None:
            theirs = growth.window.grid.resample(growth.foreign, grid)
            np.minimum(force.propagation, 1 - 2 * theirs, out=force.propagation)
        return force


def region_push(
    channels: Array, contour: Contour, tone: Tone | None, local: bool
) -> tuple[Array, float]:
    """Chan and Vese's term, scaled to 1 at the inside mean and -1 at the outside mean.

    ``(I - outside)^2 - (I - inside)^2`` is linear in ``I``. Medians stand in for the means, so
    that neighbours do not count. If ``local``, the inside level varies smoothly over the object.
    Also returns the blur, in cells, that the noise called for.
    """
    grid, inside = contour.grid, contour.phi < 0
    if tone is None or not local:
        few = (
            slice(None, None, max(1, round((inside.size / 20_000) ** (1 / inside.ndim)))),
        ) * inside.ndim
        own = inside[few] if inside[few].any() else contour.phi[few] == contour.phi[few].min()
        if own.all():
            return np.ones(inside.shape, np.float32), 0.0
        ground = np.array([fields.median(c[few][~own]) for c in channels])
        colour = np.array([c[few][own].mean() for c in channels]) - ground
        if not colour.any():
            return np.zeros(inside.shape, np.float32), 0.0
        length = float(np.linalg.norm(colour))
        tone = Tone(colour / length, colour @ ground / length, np.zeros(inside.ndim), length)
    level = np.clip(tone.of(channels, grid), -2, 3)
    sigma = fields.quieting(fields.noise_of(level), 1.0, level.ndim)
    level = blur(level, sigma * grid.step.min() / grid.step)
    middle: Array | float = 0.5
    if local and min(inside.shape) > 48:
        middle = _local_middle(level, contour)
    level -= middle
    level *= np.float32(4)
    return level, sigma


def _local_middle(level: Array, contour: Contour) -> Array:
    """Halfway between the inside and outside levels nearby, both by normalised convolution."""
    stride = np.maximum(np.array(level.shape) // 32, 1)
    few = tuple(slice(None, None, n) for n in stride)
    values, phi, margin = level[few], contour.phi[few], contour.grid.step.max()
    sides = ((phi < -margin) & (values > 0.3), 1.0), ((phi > margin) & (values < 0.5), 0.0)
    sigma = np.full(level.ndim, 5.0)
    means = [
        (blur(values * m, sigma) + 0.01 * usual) / (blur(m, sigma) + 0.01) for m, usual in sides
    ]
    return resample(np.mean(means, 0), np.zeros(level.ndim), 1 / stride, level.shape)


def edge_force(channels: Array, step: Array, kind: str, options: ContourOptions) -> Force:
    """The force of edges or ridges in a window, with the balloon."""
    cell = float(step.min())
    scale, balloon = options.edge_scale * cell, np.float32(options.balloon)
    channels = np.array([np.clip(channel, *robust_range(channel)) for channel in channels])
    strength = fields.edge_strength(channels, step, scale)
    stop, curvature = fields.stopping(strength), options.smoothing * cell
    if kind == "front":
        return Force((stop - 0.05) * (balloon or 1), curvature, stop)
    if kind == "ridges":
        lines = fields.ridge_strength(channels.mean(0), step, scale)
        strength = max(lines, key=lambda line: float(np.quantile(line, 0.98)))
        stop = fields.stopping(strength)
    height = strength / (float(np.quantile(strength, 0.98)) or float(strength.max()) or 1)
    if kind == "edge-distance":
        advection = -fields.gradient(
            fields.edge_distance(strength, channels.mean(0), step, scale), step
        )
    elif kind == "gvf":
        flow = fields.gradient_vector_flow(np.minimum(height, 1.2) ** 2, step)
        advection = flow / (np.linalg.norm(flow, axis=0) + 0.02 * np.abs(flow).max() + 1e-30)
    else:
        advection = fields.gradient(height, step) * scale
    return Force(stop * balloon, curvature, stop, np.clip(advection, -1, 1))
