"""Small pictures with known answers."""

from pathlib import Path

import numpy as np

import napari_shape_prior as nsp
from napari_shape_prior.samples.shapes import posed_cross

MODELS = Path(__file__).parent / "models"
SAMPLE_DATA = Path(__file__).parents[1] / "sample_data"


def dice(a, b):
    a, b = np.asarray(a) > 0, np.asarray(b) > 0
    return 2 * (a & b).sum() / (a.sum() + b.sum())


def mean_dice(found, truth):
    return np.mean([dice(found == k, truth == k) for k in np.unique(truth)[1:]])


def matched(labels, truth):
    """The Dice of each true object with the found one that covers most of it."""
    return np.array(
        [
            dice(truth == k, labels == max(np.bincount(labels[truth == k]).argmax(), 1))
            for k in range(1, truth.max() + 1)
        ]
    )


def distance(shape, centre, spacing=1):
    cells = np.moveaxis(np.indices(shape), 0, -1)
    return np.linalg.norm((cells - np.array(centre)) * spacing, axis=-1)


def disc(shape=(96, 96), centre=(48, 48), radius=20, spacing=1):
    return distance(shape, centre, spacing) < radius


def noisy(clean, sigma=0.08, seed=0):
    return (clean + np.random.default_rng(seed).normal(0, sigma, clean.shape)).astype(np.float32)


def cross_with_a_hidden_part():
    """An image, the whole cross, and the middle of the disc of radius 9 that hides part of it."""
    whole = posed_cross(3)
    middle = np.argwhere(whole)[0] * 0.6 + np.argwhere(whole).mean(0) * 0.4
    return noisy(whole & ~disc(whole.shape, middle, 9)), whole, middle


def ring(centre, radius, count=40):
    angles = np.linspace(0, 2 * np.pi, count, endpoint=False)
    return np.array(centre) + radius * np.c_[np.sin(angles), np.cos(angles)]


def trained(method, make, count, **options):
    """A model of the samples that ``make`` gives for the seeds below ``count``."""
    samples = [make(seed) for seed in range(count)]
    return nsp.train(method, [s.image for s in samples], [s.labels for s in samples], **options)
