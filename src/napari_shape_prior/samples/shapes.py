"""Families of shapes: the paper's crosses, and fish."""

import numpy as np

from ..compute.core.runtime import Array
from ..compute.shapes.alignment import rotation_matrices
from ..compute.shapes.polygons import filled


def posed(
    ring: Array, centre: Array, size: float, angle: float = 0, mirrored: bool = False
) -> Array:
    """A ring (n, 2) of about unit size, put somewhere."""
    return (ring * [-1 if mirrored else 1, 1]) @ rotation_matrices(np.array([[angle]]))[
        0
    ].T * size + centre


def cross_ring(down: float, right: float) -> Array:
    """A cross whose two bars have slid, each by -1 to 1."""
    y0, y1, x0, x1 = 0.55 * down - 0.2, 0.55 * down + 0.2, 0.55 * right - 0.2, 0.55 * right + 0.2
    ys = [-1, -1, y0, y0, y1, y1, 1, 1, y1, y1, y0, y0]
    xs = [x0, x1, x1, 1, 1, x1, x1, x0, x0, -1, -1, x0]
    return np.c_[ys, xs].astype(float)


def fish_ring(depth: float, tail: float, bend: float) -> Array:
    """A fish from slim to deep, with a tail from small to large, and a bend; each -1 to 1."""
    x = np.linspace(-1, 1, 80)
    body = (0.3 + 0.13 * depth) * np.sqrt(np.clip(1 - ((x + 0.2) / 0.8) ** 2, 0, 1))
    half = np.maximum(body, (x > 0) * (0.07 + (0.6 + 0.3 * tail) * np.clip(x - 0.55, 0, 1)))
    fin = 0.17 * np.clip((x + 0.35) / 0.35, 0, 1) * np.clip((0.12 - x) / 0.12, 0, 1)
    ring = np.r_[np.c_[-half - fin, x], [[0, 0.86]], np.c_[half, x][:0:-1]]
    ring[:, 0] += 0.22 * bend * ring[:, 1] ** 2
    return ring


def crosses(count: int = 150, seed: int = 0, size: int = 96) -> Array:
    """Upright crosses with sliding bars, as masks (count, size, size)."""
    slides = np.random.default_rng(seed).uniform(-1, 1, (count, 2))
    middle = np.full(2, (size - 1) / 2)
    return np.array(
        [filled([posed(cross_ring(*s), middle, 0.33 * size)], (size, size)) for s in slides]
    )


def posed_cross(seed: int) -> Array:
    """One cross anywhere, of any size, turned and perhaps mirrored."""
    random = np.random.default_rng(seed)
    ring, centre = cross_ring(*random.uniform(-0.9, 0.9, 2)), random.uniform(60, 80, 2)
    return filled(
        [posed(ring, centre, random.uniform(26, 40), random.uniform(0, 6.3), seed % 2 == 1)],
        (140, 140),
    )


def fishes(count: int = 100, seed: int = 0, size: int = 112) -> Array:
    """Fish in any pose, as masks (count, size, size)."""
    random, masks = np.random.default_rng(seed), []
    for _ in range(count):
        ring = fish_ring(*random.uniform(-1, 1, 3))
        scale, angle = random.uniform(0.3, 0.4) * size, random.uniform(0, 2 * np.pi)
        masks.append(
            filled(
                [posed(ring, np.full(2, size / 2), scale, angle, random.random() < 0.5)],
                (size, size),
            )
        )
    return np.array(masks)


def damaged(mask: Array, seed: int = 0) -> Array:
    """A 2D mask with two parts hidden and two blobs added."""
    random, out = np.random.default_rng(seed), mask.copy()
    cells, grid = np.argwhere(mask), np.indices(mask.shape)
    radius = np.sqrt(cells.var(0).sum())
    for value, size, off in (
        (False, 0.4, 0),
        (False, 0.35, 0),
        (True, 0.33, 0.3),
        (True, 0.28, 0.3),
    ):
        y, x = random.choice(cells) + random.normal(0, off * radius, 2)
        out[np.hypot(grid[0] - y, grid[1] - x) < size * radius] = value
    return out
