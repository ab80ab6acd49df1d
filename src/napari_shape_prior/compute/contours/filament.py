"""Open snakes, which follow a line in the image."""

import numpy as np

from ..core.image import Image
from ..core.interpolation import sample
from ..core.options import SnakeOptions
from ..core.results import Object
from ..core.runtime import Array
from ..shapes.polygons import along, distance_to
from ..shapes.starts import Start
from . import fields
from .classic import edge_force
from .contour import Window
from .narrow_band import Force
from .snake import relax

_WIDTHS = (1.0, 1.5, 2.2, 3.3, 5.0)
"""The half-widths of line that are tried, in pixels."""
_FIRST_VERTICES = 200
_FIRST_MARGIN, _MIN_MARGIN = 32, 8
"""In pixels: the window around a start, and how near to its side a curve makes it grow."""
_MAX_WIDENINGS = 20
_SMOOTHING = 0.5
"""In pixels: the curvature weight at the default smoothing."""
_SEARCH_RADIUS = 12
"""In pixels: the line is expected this near to the drawn curve."""
_CREST_QUANTILE = 0.96
"""Of the ridge strength within that radius: about the strength on the line's crest."""
_EDGE_MAP_GAIN, _EDGE_MAP_OFFSET, _MAX_EDGE_MAP = 2, 0.6, 1.5
"""From ridge strength to the edge map of the vector flow. The offset removes the noise."""
_MIN_FLOW = 0.01
"""Of the strongest flow. Weaker flow is not scaled up to unit length."""
_END_SPEED = 0.25
"""Just balances the pull of elasticity on a free end."""
_END_GAIN, _MIN_HEIGHT = 3, 0.7
"""A free end advances while the ridge has over half its median height along the curve, which is
taken to be at least this share of the crest's."""


def trace(image: Image, start: Start, options: SnakeOptions, pins: Array) -> Object:
    """Move an open curve onto the nearest line, bright or dark. Free ends extend to its tips."""
    assert start.item.curve is not None
    curve = along(start.item.curve * image.spacing, np.linspace(0, 1, _FIRST_VERTICES))
    window = Window(image, start.box, np.ones(2, int)).widened(_FIRST_MARGIN)
    width = 1.0
    for _ in range(_MAX_WIDENINGS):
        grid, channels = window.grid, window.read()
        if options.force in ("auto", "ridges"):
            forces, width = _ridge_forces(channels.mean(0), window, curve)
        else:
            forces = [edge_force(channels, grid.step, options.force, options)]
        for force in forces:
            curvature = _SMOOTHING * options.smoothing * grid.step.min()
            smoothed = Force(force.propagation, curvature, advection=force.advection)
            curve = relax(curve, grid, smoothed, options, pins, closed=False)
        mask = distance_to(grid.indices(curve), grid.shape, grid.step, 2 * width) < width
        if not window.reaches_border(mask, _MIN_MARGIN):
            break
        window = window.widened(max(grid.shape) // 2)
    box = tuple(slice(s.start, s.start + n) for s, n in zip(window.box, mask.shape))
    length = {"length_px": float(np.linalg.norm(np.diff(curve, axis=0), axis=1).sum())}
    return Object(start.label, box, mask, length, curve / image.spacing, closed=False).cropped()


def _ridge_forces(values: Array, window: Window, curve: Array) -> tuple[list[Force], float]:
    """Forces that draw a curve in from afar and then onto the crest, and the line's half-width."""
    grid = window.grid
    pixel = float(grid.step.min())
    band = (_SEARCH_RADIUS + 1) * pixel
    near = distance_to(grid.indices(curve), grid.shape, grid.step, band) < _SEARCH_RADIUS * pixel
    lines = [
        (r, w * pixel) for w in _WIDTHS for r in fields.ridge_strength(values, grid.step, w * pixel)
    ]
    ridge, width = max(lines, key=lambda line: float(np.quantile(line[0][near], _CREST_QUANTILE)))
    height = ridge / (float(np.quantile(ridge[near], _CREST_QUANTILE)) or 1)
    edges = np.clip(_EDGE_MAP_GAIN * height - _EDGE_MAP_OFFSET, 0, _MAX_EDGE_MAP)
    flow = fields.gradient_vector_flow(edges, grid.step)
    far = flow / (np.linalg.norm(flow, axis=0) + _MIN_FLOW * np.abs(flow).max() + 1e-30)
    crest = np.clip(fields.gradient(height, grid.step) * width, -1, 1)
    balance = np.full(grid.shape, _END_SPEED, np.float32)
    median_height = max(float(np.median(sample(height, grid.indices(curve)))), _MIN_HEIGHT)
    onward = np.clip(_END_GAIN * (height / median_height - 0.5), -1, 1) + balance
    return [Force(balance, 0, advection=far), Force(onward, 0, advection=crest)], width
