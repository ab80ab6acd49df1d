"""What an image says with no model: noise, edges, ridges, and the vector fields made of them."""

import numpy as np
from scipy import fft, ndimage
from scipy.sparse.linalg import LinearOperator, cg
from skimage.feature import canny

from ..core.filters import blur
from ..core.runtime import Array


def median(values: Array) -> float:
    """The median of an even sample of at most a few thousand of the values."""
    few = values.ravel()[:: values.size // 2000 | 1]
    return float(np.partition(few, len(few) // 2)[len(few) // 2])


def noise_of(values: Array) -> float:
    """The standard deviation of the noise, from the differences between neighbouring cells."""
    flat = values.ravel()
    gap = flat.size // 2000 | 1
    return 1.05 * median(np.abs(flat[1::gap] - flat[:-1:gap])) if flat.size > 1 else 0.0


def quieting(noise: float, contrast: float, ndim: int) -> float:
    """The blur, in cells, that brings noise down to a tenth of the contrast."""
    gain = 10 * noise / max(abs(contrast), 1e-30)
    return 0.0 if gain < 0.8 else float(np.clip(gain ** (2 / ndim) / 3.5, 0.6, 3.0))


def gradient(values: Array, step: Array) -> Array:
    """Central differences as (ndim, *shape). An axis of one cell has none."""
    parts = [
        np.gradient(values, np.float32(h), axis=axis) if values.shape[axis] > 1 else 0 * values
        for axis, h in enumerate(step)
    ]
    return np.array(parts)


def edge_strength(channels: Array, step: Array, scale: float) -> Array:
    """The length of the gradient over all channels, after a blur of ``scale``."""
    return np.sqrt(sum((gradient(c, step) ** 2).sum(0) for c in blur(channels, scale / step)))


def stopping(strength: Array) -> Array:
    """A steeper ``1 / (1 + |grad I|)``, with the gradient measured against the image's own."""
    typical = max(2.5 * median(strength), 0.2 * float(np.quantile(strength, 0.995)), 1e-30)
    return 1 / (1 + (strength / np.float32(typical)) ** 4)


def ridge_strength(values: Array, step: Array, scale: float) -> tuple[Array, Array]:
    """How much a 2D image looks like a bright line, and like a dark one, of a given half-width."""
    (yy, yx), (_, xx) = (gradient(g, step) for g in gradient(blur(values, scale / step), step))
    mean, spread = (yy + xx) / 2, np.hypot((yy - xx) / 2, yx)
    weight = scale**1.5
    return weight * (spread - mean) * (mean < 0), weight * (spread + mean) * (mean > 0)


def edge_distance(strength: Array, values: Array, step: Array, scale: float) -> Array:
    """The global edge energy: the distance to the nearest strong maximum of the gradient."""
    span = float(np.ptp(values)) or 1.0
    top = 8 * float(strength.max() * step.min()) / span  # Sobel's gain is eight
    edges = canny(
        (values - values.min()) / span, scale / step.min(), 0.25 * top, 0.5 * top, mode="nearest"
    )
    if not edges.any():
        return np.zeros_like(values)
    return ndimage.distance_transform_edt(~edges, sampling=step).astype(np.float32)


def gradient_vector_flow(edges: Array, step: Array, smoothness: float = 0.2) -> Array:
    """Spread the gradient of an edge map from 0 to 1 over the whole window (Xu and Prince, 1998).

    It minimises ``smoothness |grad v|^2 + |grad f|^2 |v - grad f|^2``, by conjugate gradients
    that are preconditioned with the cosine transform.
    """

    target = gradient(edges, step / step.min()).astype(float)
    weight = (target**2).sum(0)
    weight /= weight.max() or 1
    waves = sum(2 - 2 * np.cos(np.pi * k / n) for k, n in zip(np.indices(edges.shape), edges.shape))

    def apply(flat: Array) -> Array:
        v = flat.reshape(edges.shape)
        return (weight * v - smoothness * ndimage.laplace(v)).ravel()

    def precondition(flat: Array) -> Array:
        spectrum = fft.dctn(flat.reshape(edges.shape))
        return fft.idctn(spectrum / (smoothness * waves + weight.mean() + 1e-9)).ravel()

    system, inverse = (LinearOperator((edges.size,) * 2, f) for f in (apply, precondition))
    flows = [cg(system, (weight * part).ravel(), rtol=1e-3, M=inverse)[0] for part in target]
    return np.reshape(flows, target.shape).astype(np.float32)
