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


def trace(image: Image, start: Start, options: SnakeOptions, pins: Array) -> Object:
    """Settle an open curve on the nearest line, bright or dark. Free ends run on to its tips."""
    assert start.item.curve is not None
    curve = along(start.item.curve * image.spacing, np.linspace(0, 1, 200))
    window, width = Window(image, start.box, np.ones(2, int)).widened(32), 1.0
    for _ in range(20):
        grid, channels = window.grid, window.read()
        if options.force in ("auto", "ridges"):
            forces, width = _ridge_forces(channels.mean(0), window, curve)
        else:
            forces = [edge_force(channels, grid.step, options.force, options)]
        for force in forces:
            curvature = 0.5 * options.smoothing * grid.step.min()
            curve = relax(
                curve,
                grid,
                Force(force.propagation, curvature, advection=force.advection),
                options,
                pins,
                False,
            )
        mask = distance_to(grid.indices(curve), grid.shape, grid.step, 2 * width) < width
        if not window.is_pressed(mask, 8):
            break
        window = window.widened(max(grid.shape) // 2)
    box = tuple(slice(s.start, s.start + n) for s, n in zip(window.box, mask.shape))
    length = {"length_px": float(np.linalg.norm(np.diff(curve, axis=0), axis=1).sum())}
    return Object(start.label, box, mask, length, curve / image.spacing, closed=False).cropped()


def _ridge_forces(values: Array, window: Window, curve: Array) -> tuple[list[Force], float]:
    """Forces that draw a curve in from afar and then onto the crest, and the line's half-width."""
    grid = window.grid
    cell = float(grid.step.min())
    near = distance_to(grid.indices(curve), grid.shape, grid.step, 13 * cell) < 12 * cell
    lines = [
        (r, w * cell) for w in _WIDTHS for r in fields.ridge_strength(values, grid.step, w * cell)
    ]
    ridge, width = max(lines, key=lambda line: float(np.quantile(line[0][near], 0.96)))
    height = ridge / (float(np.quantile(ridge[near], 0.96)) or 1)
    flow = fields.gradient_vector_flow(np.clip(2 * height - 0.6, 0, 1.5), grid.step)
    far = flow / (np.linalg.norm(flow, axis=0) + 0.01 * np.abs(flow).max() + 1e-30)
    crest = np.clip(fields.gradient(height, grid.step) * width, -1, 1)
    held = np.full(grid.shape, 0.25, np.float32)  # just balances the pull of elasticity on an end
    usual = max(float(np.median(sample(height, grid.indices(curve)))), 0.7)
    onward = np.clip(3 * (height / usual - 0.5), -1, 1) + held
    return [Force(held, 0, advection=far), Force(onward, 0, advection=crest)], width
