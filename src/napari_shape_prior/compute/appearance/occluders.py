"""Patches of many forms and textures that hide a part of an object, to teach visibility."""

from dataclasses import replace

import numpy as np

from ..core.filters import blur
from ..core.grid import Grid, bounds
from ..core.runtime import Array, floats
from ..shapes.distance import SignedDistance
from .annotations import AnnotatedImage

_HIDDEN_SHARES = (0.04, 0.4)
"""The least and the most of an object that a round occluder hides."""
_SAMPLED_POINTS = 200
_MAX_ELONGATION = 2.5
_FACETS = (3, 9)
_INTENSITIES = (-0.15, 1.25)
"""The range of an occluder's mean, where the image's typical range is from 0 to 1."""
_TEXTURE_CONTRASTS = (0.005, 0.6)
_TEXTURE_WIDTHS = (0.2, 4.0)
"""In pixels: from white noise to broad patches."""
_MIN_DIFFERENCE = 0.25
"""Between the means of a patch and of the object, plus twice that between their standard
deviations. A patch that looks more like the object would teach that any growth is an occluder."""
_PIXEL_NOISE = 0.03
_BAR_SIZES, _SPECK_RADII = ((1.0, 6.0), (12.0, 60.0)), (3.0, 25.0)
"""In network pixels: half the width and half the length of a scale bar, and a speck's radius."""
_DARK_MARKINGS = {"margin": 0.8, "bar": 0.2, "speck": 0.3}
"""The share of each kind that is dark. Margins are mostly filled with zeros."""
_MARKING_EXCESS = (0.0, 2.5)
"""How far beyond the typical range a marking's intensity lies, up to where images are clipped."""


def random_occluder_place(
    shape: SignedDistance, random: np.random.Generator
) -> tuple[Array, float]:
    """A centre on the boundary of a shape, and a radius that takes in a share of the shape."""
    centre = shape.boundary[random.integers(len(shape.boundary))]
    points = shape.interior[random.integers(len(shape.interior), size=_SAMPLED_POINTS)]
    distances = np.sort(np.linalg.norm(points - centre, axis=1))
    radius = distances[int(_SAMPLED_POINTS * random.uniform(*_HIDDEN_SHARES))]
    return centre, float(max(radius, shape.grid.step.min()))


def random_occluder_mask(offsets: Array, random: np.random.Generator) -> Array:
    """An ellipse, box, polygon or blob of about unit radius, at ``offsets`` (*shape, ndim)."""
    ndim = offsets.shape[-1]
    axes = np.linalg.qr(random.normal(size=(ndim, ndim)))[0]
    stretch = _MAX_ELONGATION ** (random.uniform(-0.5, 0.5, ndim) * random.random() ** 0.5)
    own = offsets @ floats(axes * stretch)
    form = random.choice(["ellipse", "box", "polygon", "blob"])
    if form == "box":
        return np.abs(own).max(-1) < 0.9
    radius = np.sqrt(np.einsum("...i,...i->...", own, own))
    if form == "polygon":
        normals = random.normal(size=(ndim, random.integers(*_FACETS)))
        facets = own @ floats(normals / np.linalg.norm(normals, axis=0))
        return (facets.max(-1) < 0.7) & (radius < 1.5)
    if form == "blob":
        waves = np.cos(
            own @ floats(random.normal(0, 2.5, (ndim, 3))) + floats(random.random(3) * 7)
        )
        return radius < 1 + 0.2 * waves.sum(-1)
    return radius < 1


def random_texture(shape: tuple[int, ...], unlike: Array, random: np.random.Generator) -> Array:
    """Intensities (channels, *shape): nearly flat, noisy, mottled, striped or shaded.

    They differ in mean or in contrast from the object's own intensities, ``unlike`` (channels, n).
    """
    if random.random() < 0.25:
        frequency = random.normal(size=len(shape)) * _log_uniform((0.02, 1.0), random)
        phase = sum(f * index for f, index in zip(frequency, np.indices(shape, sparse=True)))
        pattern = np.sin(phase + random.uniform(0, 2 * np.pi))
    else:
        width = _log_uniform(_TEXTURE_WIDTHS, random)
        pattern = blur(random.standard_normal(shape, np.float32), np.full(len(shape), width))
        pattern /= pattern.std() + 1e-6
    channels, own_means, own_contrasts = len(unlike), unlike.mean(1), unlike.std(1)
    while True:
        contrast = _log_uniform(_TEXTURE_CONTRASTS, random)
        means = random.uniform(*_INTENSITIES, channels if random.random() < 0.5 else 1)
        difference = np.abs(means - own_means) + 2 * np.abs(contrast - own_contrasts)
        if difference.max() > _MIN_DIFFERENCE:
            break
    noise = random.standard_normal((channels, *shape), np.float32) * random.uniform(0, _PIXEL_NOISE)
    return floats(means.reshape(-1, *[1] * len(shape)) + contrast * pattern + noise)


def random_marking(offsets: Array, random: np.random.Generator) -> tuple[Array, float, bool]:
    """A margin, a scale bar or a speck, at ``offsets`` (*shape, 2) in network pixels.

    Returns its mask, its one intensity, and whether it is a margin, at which the image ends.
    """
    own = (offsets - random.uniform(-1, 1, 2) * offsets.max()) @ np.linalg.qr(
        random.normal(size=(2, 2))
    )[0]
    form = str(random.choice(list(_DARK_MARKINGS)))
    if form == "margin":
        mask = own[..., 0] > offsets.max() / 3
    elif form == "bar":
        mask = (np.abs(own) < [_log_uniform(sizes, random) for sizes in _BAR_SIZES]).all(-1)
    else:
        mask = np.linalg.norm(own, axis=-1) < _log_uniform(_SPECK_RADII, random)
    is_dark = random.random() < _DARK_MARKINGS[form]
    beyond = random.uniform(*_MARKING_EXCESS)
    return mask, -beyond if is_dark else 1 + beyond, form == "margin"


def with_occluders(annotated: AnnotatedImage, seed: int) -> AnnotatedImage:
    """A copy of the box with an occluder on each held-out object."""
    random, image, corner = np.random.default_rng(seed), annotated.image, bounds(annotated.box)[0]
    channels, grid = image.read(annotated.box)
    dark, bright = image.intensity_range(annotated.box)[:, 1:3].T.reshape(2, -1, *[1] * image.ndim)
    moved = []
    for annotation in annotated.annotations:
        shape = annotation.shape
        if annotation.held_out:
            centre, radius = random_occluder_place(shape, random)
            box = grid.around(centre - 2 * radius, centre + 2 * radius)
            mask = random_occluder_mask((grid.part(box).positions() - centre) / radius, random)
            item = annotation.item.moved(-corner)
            own = ((channels[:, *item.box] - dark) / (bright - dark + 1e-30))[:, item.mask]
            texture = dark + (bright - dark) * random_texture(mask.shape, own, random)
            np.copyto(channels[:, *box], texture, where=mask)
        own_grid = Grid(shape.grid.origin - grid.origin, shape.grid.step, shape.grid.shape)
        item = annotation.item.moved(-corner)
        moved.append(replace(annotation, item=item, shape=SignedDistance(shape.phi, own_grid)))
    copy = replace(image, data=np.moveaxis(channels, 0, -1))
    return AnnotatedImage(copy, copy.box, moved)


def _log_uniform(limits: tuple[float, float], random: np.random.Generator) -> float:
    return float(np.exp(random.uniform(*np.log(limits))))
