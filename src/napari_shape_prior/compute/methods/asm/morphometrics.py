"""How good a point distribution model is, by the three usual measures (Davies, 2002)."""

import numpy as np

from ...core.runtime import Array
from .pdm import PointModel

_MAX_LEFT_OUT = 60
_DRAWN, _MAX_COMPARED = 200, 200
"""Shapes drawn from the model, and specimens that they are compared with. More add only time."""


def quality(model: PointModel, aligned: Array) -> dict[str, list[float]]:
    """For each number of modes, a row of the following.

    compactness
        The share of the variance that they hold.
    generalisation
        How far a specimen lies from the model of all the others.
    specificity
        How far a shape drawn from the model lies from the nearest specimen.

    Distances are mean point distances, in units of centroid size.
    """
    count = len(model.variances)
    total = aligned.var(0, ddof=1).sum() or 1
    left_out = np.arange(len(aligned))[:: len(aligned) // _MAX_LEFT_OUT + 1]
    errors = np.zeros(count)
    for k in left_out:
        others = PointModel.fit(np.delete(aligned, k, 0), count)
        weights = others.weights(aligned[k])
        errors += [_mean_distance(others.shape(weights[: m + 1]), aligned[k]) for m in range(count)]
    drawn = np.random.default_rng(0).normal(size=(_DRAWN, count)) * np.sqrt(model.variances)
    compared = aligned[:: len(aligned) // _MAX_COMPARED + 1]
    specificity = [
        np.mean([_mean_distance(compared, s).min() for s in model.shape(drawn[:, : m + 1])])
        for m in range(count)
    ]
    return {
        "modes": list(range(1, count + 1)),
        "variance": model.variances.tolist(),
        "compactness": np.minimum(model.variances.cumsum() / total, 1).tolist(),
        "generalisation": (errors / len(left_out)).tolist(),
        "specificity": [float(value) for value in specificity],
    }


def _mean_distance(first: Array, second: Array) -> Array:
    return np.linalg.norm(first - second, axis=-1).mean(-1)
