"""Synthetic images with their true labels."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from ..compute.core.runtime import Array
from ..compute.shapes.polygons import distance_to, filled
from .shapes import fish_ring, posed

_FISH_LANDMARKS = [0, 16, 40, 60, 79, 80, 81, 100, 128]


@dataclass(frozen=True, eq=False)
class Sample:
    """An image, its true labels, and points: a click in each object, or landmarks."""

    image: Array
    labels: Array
    points: Array


def _smooth_noise(random: np.random.Generator, shape: tuple[int, ...], sigma: float) -> Array:
    noise = ndimage.gaussian_filter(random.normal(size=shape), sigma)
    return noise / noise.std()


def _photographed(light: Array, random: np.random.Generator, photons: float) -> Array:
    expected = photons * np.maximum(ndimage.gaussian_filter(light, 0.9), 0)
    return (random.poisson(expected) + random.normal(100, 2, light.shape)).astype(np.uint16)


def _clicks(labels: Array, random: np.random.Generator) -> Array:
    depths = (ndimage.distance_transform_edt(labels == k) for k in range(1, labels.max() + 1))
    return np.array([random.choice(np.argwhere(d >= 0.6 * d.max())) for d in depths], float)


def cells(seed: int = 0, size: int = 256, count: int = 24) -> Sample:
    """Fluorescent bean-shaped cells that touch, and of which some fade towards one end."""
    random, shape = np.random.default_rng(seed), (size, size)
    labels, light = np.zeros(shape, np.uint16), np.zeros(shape)
    grid, t = np.moveaxis(np.indices(shape), 0, -1), np.linspace(0, 2 * np.pi, 60, endpoint=False)
    centres: list[Array] = []
    for _ in range(40 * count):
        centre = random.uniform(22, size - 22, 2)
        if centres and random.random() < 0.6:
            centre = np.clip(centres[-1] + random.normal(0, 16, 2), 22, size - 22)
        bean = np.c_[
            random.uniform(0.42, 0.55) * np.sin(t) + random.uniform(0.1, 0.4) * np.cos(t) ** 2,
            np.cos(t),
        ]
        angle, length = random.uniform(0, 2 * np.pi), random.uniform(16, 20)
        mask = filled([posed(bean, centre, length, angle)], shape)
        if (labels[mask] > 0).mean() > 0.03:
            continue
        mask &= labels == 0
        centres.append(centre)
        labels[mask] = len(centres)
        lengthwise = (grid[mask] - centre) @ [-np.sin(angle), np.cos(angle)] / length
        fading = 1 - (random.random() < 0.35) * 0.85 * np.clip(lengthwise + 0.2, 0, 1)
        dome = np.minimum(ndimage.distance_transform_edt(mask)[mask] / 4, 1) ** 0.3
        light[mask] = random.uniform(0.65, 1.1) * fading * dome
        if len(centres) == count:
            break
    light *= 1 + 0.13 * _smooth_noise(random, shape, 1.6)
    light += (
        0.12 + 0.025 * _smooth_noise(random, shape, 30) + 0.15 * ndimage.gaussian_filter(light, 7)
    )
    return Sample(_photographed(light, random, 90), labels, _clicks(labels, random))


def lobed(shape: tuple[int, ...] = (256, 256), seed: int = 0, noise: float = 0.25) -> Sample:
    """One noisy object with five lobes, in 2D or 3D."""
    axes = [np.float32(2 * (k - n / 2) / n) for k, n in zip(np.indices(shape, sparse=True), shape)]
    radius, flat = np.sqrt(sum(a**2 for a in axes)), np.hypot(axes[-2], axes[-1])
    waves = np.cos(5 * np.arctan2(axes[-2], axes[-1])) * (flat / (radius + 1e-6)) ** 2
    mask = radius < 0.6 + 0.18 * waves
    image = mask + noise * np.random.default_rng(seed).standard_normal(shape, np.float32)
    return Sample(image, mask.astype(np.uint8), np.array([shape]) / 2)


def filament(seed: int = 0, size: int = 200) -> Sample:
    """A curved fluorescent line. Its points lie along it."""
    random, x = np.random.default_rng(seed), np.linspace(0.12, 0.88, 100)
    curve = size * np.c_[0.5 + 0.1 * np.sin(7 * x + random.uniform(0, 6)), x]
    distance = distance_to(curve, (size, size), np.ones(2), 10)
    image = _photographed(0.15 + np.exp(-0.5 * (distance / 1.5) ** 2), random, 60)
    return Sample(image, (distance < 2).astype(np.uint8), curve)


def organs(seed: int = 0, shape: tuple[int, ...] = (128, 128)) -> Sample:
    """A scan, in 2D or 3D, of a body with three organs (1, 2, 3) that differ between subjects."""
    random, ndim = np.random.default_rng(seed), len(shape)
    grid = np.moveaxis(2 * np.indices(shape) / np.reshape(shape, (-1,) + (1,) * ndim) - 1, 0, -1)
    grid = grid @ (np.eye(ndim) + random.normal(0, 0.04, (ndim, ndim))) + random.normal(
        0, 0.04, ndim
    )
    grid += 0.025 * np.stack([_smooth_noise(random, shape, shape[-1] / 7) for _ in shape], -1)

    def within(centre: tuple[float, ...], radii: tuple[float, ...]) -> Array:
        return (((grid - centre[-ndim:]) / radii[-ndim:]) ** 2).sum(-1) < 1

    labels = np.zeros(shape, np.uint8)
    labels[within((0, -0.05, -0.36), (0.45, 0.5, 0.22))] = 1
    labels[within((0.05, -0.15, 0.36), (0.4, 0.38, 0.2))] = 2
    labels[within((-0.05, 0.3, 0.12), (0.3, 0.22, 0.28))] = 3
    light = 0.55 * within((0, 0, 0), (0.8, 0.8, 0.8)) + 0.4 * within((0, -0.3, 0), (0.5, 0.3, 0.05))
    light = np.where(labels > 0, np.take([0, 0.25, 0.28, 0.75], labels), light)
    light *= 1 + 0.06 * _smooth_noise(random, shape, shape[-1] / 4)
    return Sample(
        _photographed(light + 0.05, random, random.uniform(150, 300)),
        labels,
        _clicks(labels, random),
    )


def fish(seed: int = 0, shape: tuple[int, int] = (128, 176)) -> Sample:
    """A specimen photograph of a fish, with nine landmarks on its outline."""
    random = np.random.default_rng(seed)
    centre = np.array(shape) / 2 + random.normal(0, 4, 2)
    size = shape[1] * random.uniform(0.3, 0.38)
    ring = posed(fish_ring(*random.uniform(-1, 1, 3)), centre, size, random.normal(0, 0.12))
    mask = filled([ring], shape)
    eye = np.linalg.norm(np.moveaxis(np.indices(shape), 0, -1) - (ring[9] + ring[-9]) / 2, axis=-1)
    light = np.where(
        mask, 0.45 + 0.06 * _smooth_noise(random, shape, 1.5) - 0.3 * (eye < 0.05 * size), 0.9
    )
    light += 0.04 * _smooth_noise(random, shape, 12)
    return Sample(_photographed(light, random, 120), mask.astype(np.uint8), ring[_FISH_LANDMARKS])


def hidden_fish(seed: int = 0) -> Sample:
    """A bright fish whose belly lies behind a dark disc. The labels hold the whole fish.

    Its points are the vertices of an ellipse around it, as a rough start.
    """
    random, shape, size = np.random.default_rng(seed), (160, 224), 80
    centre, angle = np.array(shape) / 2, random.normal(0, 0.25)
    mask = filled([posed(fish_ring(*random.uniform(-0.8, 0.8, 3)), centre, size, angle)], shape)
    t = np.linspace(0, 2 * np.pi, 40, endpoint=False)
    circle = np.c_[np.sin(t), np.cos(t)]
    light = np.where(
        mask,
        0.75 + 0.05 * _smooth_noise(random, shape, 1.5),
        0.25 + 0.03 * _smooth_noise(random, shape, 10),
    )
    light[filled([posed(0.28 * circle + [0.2, -0.25], centre, size, angle)], shape)] = 0.12
    start = posed(circle * [0.5, 1.05], centre, size, angle)
    return Sample(_photographed(light, random, 120), mask.astype(np.uint8), start)
