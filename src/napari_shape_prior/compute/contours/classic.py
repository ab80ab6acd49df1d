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
from .growing import Growth, IntensityModel, grow
from .narrow_band import BAND, Force

_MAX_GRID_POINTS = 1 << 24
"""Of one contour. A larger object is followed on blocks of pixels."""
_WINDOW_MARGIN, _WINDOW_MARGIN_SHARE = 5, 0.03
"""Around a first outline: so many pixels, to hold the narrow band, plus this share of its size."""
_REGION_MARGIN, _BAND_SLACK = 4, 1.2
"""A grown region's distances are computed so many steps around it, and over this multiple of the
band, so that they still fill the band after resampling."""
_CLICK_RADIUS = 2
"""In grid steps: the ball that stands for a click."""
_REGION_CURVATURE = 0.3
"""In pixels: the curvature weight of region forces without noise. The denoising sigma is added."""
_REGION_SAMPLES = 20_000
_CONTRAST_RANGE = (-2, 3)
"""The contrast, 0 outside and 1 inside, is clipped so that a hot pixel cannot spread in a blur."""
_REGION_GAIN = np.float32(4)
"""The speed saturates a quarter of the contrast away from the threshold."""
_MIN_LOCAL_SIDE = 49
"""In grid points. In a smaller window, uneven lighting cannot be told from texture."""
_LOCAL_POINTS_ACROSS, _LOCAL_SIGMA = 32, 5.0
"""Local means are taken on a grid of about so many points a side, with this blur in its steps."""
_MIN_INSIDE, _MAX_OUTSIDE = 0.3, 0.5
"""Contrasts beyond these are holes or neighbours, and stay out of the local means."""
_GLOBAL_WEIGHT = 0.01
"""Of the global mean in a local one. It decides where no pixel is near."""
_FRONT_THRESHOLD = 0.05
"""A front retreats where the stopping function is lower, so that it cannot creep through edges."""
_EDGE_QUANTILE, _MAX_EDGE_HEIGHT = 0.98, 1.2
"""The strength at this quantile is an edge of height one. Vector flow clips higher ones."""
_MIN_FLOW = 0.02
"""Of the strongest flow. Weaker flow is not scaled up to unit length."""
_BY_REGION = ("auto", "region", "local-region")


@dataclass(frozen=True, eq=False)
class GrownStart:
    """A start, and what it grew into, if anything."""

    start: Start
    growth: Growth | None


def grow_starts(
    image: Image, starts: Sequence[Start], force: str, compete: bool
) -> Iterator[GrownStart]:
    """Grow every start in the way that suits a force. If they ``compete``, they do not overlap."""
    positions = positions_of(starts)
    methods = ("region", "edges") if force in _BY_REGION else ("edges", "region")

    for k, start in enumerate(starts):
        neighbours = np.delete(positions, k, 0) if compete else positions[:0]
        yield GrownStart(start, grow(image, start, neighbours, methods))


class ImageForces:
    """``as_drawn`` makes contours set out from the starts, not from what those grew into."""

    rounds = 60

    def __init__(
        self, image: Image, grown_starts: list[GrownStart], options: ContourOptions, as_drawn: bool
    ) -> None:
        self.image = image
        self.grown_starts = grown_starts
        self.options = options
        self.as_drawn = as_drawn

    def begin(self) -> list[Contour]:
        return [self._first(grown) for grown in self.grown_starts]

    def _window(self, low: Array, high: Array) -> Window:
        image = self.image
        margin = _WINDOW_MARGIN * image.spacing.max() + _WINDOW_MARGIN_SHARE * (high - low).max()
        box = image.around(low - margin, high + margin)
        volume = (np.diff(bounds(box), axis=0) * image.spacing).prod()
        step_length = (volume / _MAX_GRID_POINTS) ** (1 / image.ndim)
        return Window(image, box, np.ceil(step_length / image.spacing).astype(int))

    def _first(self, grown: GrownStart) -> Contour:
        start, growth, spacing = grown.start, grown.growth, self.image.spacing
        low, high = (corner * spacing for corner in bounds(start.box))
        if growth is not None:
            box = ndimage.find_objects(growth.region.view(np.uint8))[0]
            near = pad_box(box, _REGION_MARGIN, growth.region.shape)
            part, tight = growth.window.grid.part(near), growth.window.grid.part(box)
            if not (self.as_drawn or start.settled):
                window = self._window(tight.origin, tight.end)
                coarse = reinitialise(
                    mask_to_level_set(growth.region[near]),
                    part.step,
                    _BAND_SLACK * BAND * max(part.step.max(), window.grid.step.max()),
                )
                band = np.float32(BAND * window.grid.step.max())
                phi = np.clip(part.resample(coarse, window.grid), -band, band)
                return Contour(start.label, window, phi)
            low, high = np.minimum(low, tight.origin), np.maximum(high, tight.end)
        window = self._window(low, high)
        if start.is_click:
            ball = np.linalg.norm(window.grid.positions() - start.position, axis=-1)
            return Contour.at_zero(
                start.label, window, ball - _CLICK_RADIUS * window.grid.step.max()
            )
        curve = None if start.item.curve is None else start.item.curve * spacing
        return replace(Contour.around(start.item, window), curve=curve)

    def forces(self, contours: Sequence[Contour], moving: Sequence[int]) -> list[Force]:
        return [self._force(contours[k], self.grown_starts[k].growth) for k in moving]

    def _force(self, contour: Contour, growth: Growth | None) -> Force:
        options, grid = self.options, contour.grid
        kind = options.force
        intensity = growth.intensity if growth else None

        if kind == "auto":
            kind = "edges" if growth and not intensity else "local-region"
        channels = contour.window.read()
        length = options.smoothing * grid.step.min()
        if kind in _BY_REGION:
            propagation, sigma = region_speed(channels, contour, intensity, kind == "local-region")
            propagation += np.float32(options.balloon)
            np.clip(propagation, -1, 1, out=propagation)
            force = Force(propagation, (_REGION_CURVATURE + sigma) * length)
        else:
            force = edge_force(channels, grid.step, kind, options)
        if growth is not None and growth.foreign is not None:
            foreign = growth.window.grid.resample(growth.foreign, grid)
            np.minimum(force.propagation, 1 - 2 * foreign, out=force.propagation)
        return force


def region_speed(
    channels: Array, contour: Contour, intensity: IntensityModel | None, local: bool
) -> tuple[Array, float]:
    """The region term of Chan and Vese (2001), as an outward speed on the contour's grid.

    ``(I - outside)^2 - (I - inside)^2`` is linear in ``I``. It is scaled to 2 at the inside level
    and -2 at the outside level. If ``local``, both levels vary smoothly around those of
    ``intensity``. Otherwise they are the mean inside the contour and the median outside, which
    neighbours do not shift. Also returns the sigma, in pixels, of the denoising blur.
    """
    grid, inside = contour.grid, contour.phi < 0
    if intensity is None or not local:
        stride = max(1, round((inside.size / _REGION_SAMPLES) ** (1 / inside.ndim)))
        subsample = (slice(None, None, stride),) * inside.ndim
        within = inside[subsample]
        if not within.any():
            within = contour.phi[subsample] == contour.phi[subsample].min()
        if within.all():
            return np.ones(inside.shape, np.float32), 0.0
        background = np.array([fields.median(c[subsample][~within]) for c in channels])
        colour = np.array([c[subsample][within].mean() for c in channels]) - background
        if not colour.any():
            return np.zeros(inside.shape, np.float32), 0.0
        length = float(np.linalg.norm(colour))
        intensity = IntensityModel(
            colour / length, colour @ background / length, np.zeros(inside.ndim), length
        )
    level = np.clip(intensity.of(channels, grid), *_CONTRAST_RANGE)
    sigma = fields.denoising_sigma(fields.noise_of(level), 1.0, level.ndim)
    level = blur(level, sigma * grid.step.min() / grid.step)
    threshold: Array | float = 0.5
    if local and min(inside.shape) >= _MIN_LOCAL_SIDE:
        threshold = _local_threshold(level, contour)
    level -= threshold
    level *= _REGION_GAIN
    return level, sigma


def _local_threshold(level: Array, contour: Contour) -> Array:
    """Halfway between the inside and outside levels nearby, both by normalised convolution."""
    stride = np.maximum(np.array(level.shape) // _LOCAL_POINTS_ACROSS, 1)
    subsample = tuple(slice(None, None, n) for n in stride)
    values, phi = level[subsample], contour.phi[subsample]
    margin = contour.grid.step.max()
    sigma = np.full(level.ndim, _LOCAL_SIGMA)

    def local_mean(mask: Array, global_mean: float) -> Array:
        total = blur(values * mask, sigma) + _GLOBAL_WEIGHT * global_mean
        return total / (blur(mask, sigma) + _GLOBAL_WEIGHT)

    means = [
        local_mean((phi < -margin) & (values > _MIN_INSIDE), 1.0),
        local_mean((phi > margin) & (values < _MAX_OUTSIDE), 0.0),
    ]
    return resample(np.mean(means, 0), np.zeros(level.ndim), 1 / stride, level.shape)


def edge_force(channels: Array, step: Array, kind: str, options: ContourOptions) -> Force:
    """The force of edges or ridges in a window (channels, *shape), with the balloon.

    The kind ``edges`` is the geodesic contour (Caselles, Kimmel and Sapiro, 1997), ``front`` is
    that of Malladi, Sethian and Vemuri (1995), and the balloon is Cohen's (1991).
    """
    pixel = float(step.min())
    scale = options.edge_scale * pixel
    balloon = np.float32(options.balloon)
    channels = np.array([np.clip(channel, *robust_range(channel)) for channel in channels])
    strength = fields.edge_strength(channels, step, scale)
    stop = fields.stopping(strength)
    curvature = options.smoothing * pixel
    if kind == "front":
        return Force((stop - _FRONT_THRESHOLD) * (balloon or 1), curvature, stop)
    if kind == "ridges":
        lines = fields.ridge_strength(channels.mean(0), step, scale)
        strength = max(lines, key=lambda line: float(np.quantile(line, _EDGE_QUANTILE)))
        stop = fields.stopping(strength)
    height = strength / (float(np.quantile(strength, _EDGE_QUANTILE)) or float(strength.max()) or 1)
    if kind == "edge-distance":
        advection = -fields.gradient(
            fields.edge_distance(strength, channels.mean(0), step, scale), step
        )
    elif kind == "gvf":
        flow = fields.gradient_vector_flow(np.minimum(height, _MAX_EDGE_HEIGHT) ** 2, step)
        advection = flow / (np.linalg.norm(flow, axis=0) + _MIN_FLOW * np.abs(flow).max() + 1e-30)
    else:
        advection = fields.gradient(height, step) * scale
    return Force(stop * balloon, curvature, stop, np.clip(advection, -1, 1))
