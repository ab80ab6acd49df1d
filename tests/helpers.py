"""Small pictures with known answers."""

from pathlib import Path

import numpy as np

MODELS = Path(__file__).parent / "models"
SAMPLE_DATA = Path(__file__).parents[1] / "sample_data"


def dice(a, b):
    a, b = np.asarray(a) > 0, np.asarray(b) > 0
    return 2 * (a & b).sum() / (a.sum() + b.sum())


def mean_dice(found, truth):
    return np.mean([dice(found == k, truth == k) for k in np.unique(truth)[1:]])


def distance(shape, centre, spacing=1):
    cells = np.moveaxis(np.indices(shape), 0, -1)
    return np.linalg.norm((cells - np.array(centre)) * spacing, axis=-1)


def disc(shape=(96, 96), centre=(48, 48), radius=20, spacing=1):
    return distance(shape, centre, spacing) < radius


def noisy(clean, sigma=0.08, seed=0):
    return (clean + np.random.default_rng(seed).normal(0, sigma, clean.shape)).astype(np.float32)


def ring(centre, radius, count=40):
    angles = np.linspace(0, 2 * np.pi, count, endpoint=False)
    return np.array(centre) + radius * np.c_[np.sin(angles), np.cos(angles)]
