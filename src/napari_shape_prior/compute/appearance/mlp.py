"""A multilayer perceptron, kept as plain arrays, and its training on samples."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..core.archive import Archive
from ..core.coverage import unlabelled_target
from ..core.progress import Progress, Solver
from ..core.runtime import Array, in_threads
from .backpropagation import Perceptron

CHUNK = 4096
"""Rows that are worth describing together, in one thread."""
_CACHED_ROWS = 1024
"""Rows whose activations stay in the processor's cache."""
_AVERAGING = 0.3
"""The share of the newest weights in their running average, after each batch size."""


@dataclass(frozen=True, eq=False)
class MLP:
    """Dense layers with rectifiers between them. Each output is the logit of one class."""

    weights: tuple[Array, ...]
    biases: tuple[Array, ...]

    def __call__(self, features: Array) -> Array:
        """Logits (n, classes) for features (n, f)."""
        out = np.empty((len(features), len(self.biases[-1])), np.float32)
        for first in range(0, len(features), _CACHED_ROWS):
            active = features[first : first + _CACHED_ROWS]
            for weights, bias in zip(self.weights[:-1], self.biases):
                active = active @ weights
                active += bias
                np.maximum(active, 0, out=active)
            out[first : first + _CACHED_ROWS] = active @ self.weights[-1]
        return out + self.biases[-1]

    def write(self, archive: Archive) -> None:
        for number, (weights, bias) in enumerate(zip(self.weights, self.biases)):
            (archive / "layers" / number).put(weights=weights, bias=bias)

    @classmethod
    def read(cls, archive: Archive, outputs: int) -> MLP:
        weights, biases, width = [], [], None
        for layer in archive.parts("layers"):
            weights.append(layer.array("weights", width, None))
            width = weights[-1].shape[1]
            biases.append(layer.array("bias", width))
        archive.require(width == outputs, "layers")
        return cls(tuple(weights), tuple(biases))


@dataclass(frozen=True, eq=False)
class Samples:
    """Features (n, f), boolean classes (n, c), and which rows (n,) are held out for validation.

    ``completeness`` (n, c) is the probability that a row of a class was labelled so. None means 1.
    ``part_sizes`` are the numbers of rows of the parts that were joined.
    """

    features: Array
    classes: Array
    held_out: Array
    completeness: Array | None = None
    part_sizes: tuple[int, ...] = ()

    @staticmethod
    def join(parts: Sequence[Samples]) -> Samples:
        return Samples(
            np.concatenate([part.features for part in parts]),
            np.concatenate([part.classes for part in parts]),
            np.concatenate([part.held_out for part in parts]),
            np.concatenate(known)
            if (known := [p.completeness for p in parts if p.completeness is not None])
            else None,
            tuple(len(part.features) for part in parts),
        )


class MLPTrainer:
    """Trains an ``MLP`` a few steps at a time. It standardises the samples' features in place."""

    def __init__(self, samples: Samples, hidden: tuple[int, ...]) -> None:
        features = samples.features
        self._mean = features.mean(0, dtype=np.float64).astype(np.float32)
        features -= self._mean
        self._deviation = features[:: len(features) // 20_000 + 1].std(0) + np.float32(1e-3)
        features /= self._deviation
        self._features, self._classes = features, samples.classes
        self._held_out, self._completeness = samples.held_out, samples.completeness
        self._part_sizes = samples.part_sizes
        self._random = np.random.default_rng(0)
        self._perceptron = Perceptron((features.shape[1], *hidden, samples.classes.shape[1]))
        self._average: list[Array] = []

    @property
    def has_begun(self) -> bool:
        return bool(self._average)

    def take_steps(self, steps: int, batch_size: int, use_held_out: bool) -> None:
        rows = np.flatnonzero(~self._held_out | use_held_out | self._held_out.all())
        drawn = rows[self._random.integers(len(rows), size=steps * batch_size)]
        classes = self._classes[drawn]
        if self._completeness is not None and self._average and self._completeness.min() < 1:
            estimate = self._perceptron.probabilities(self._features[drawn])
            chance = unlabelled_target(estimate, self._completeness[drawn])
            classes |= self._random.random(classes.shape) < chance
        for batch, own in zip(np.split(drawn, steps), np.split(classes, steps)):
            self._perceptron.step(self._features[batch], own)
        now = self._perceptron.parameters
        self._average = [
            (1 - _AVERAGING) * old + _AVERAGING * new for old, new in zip(self._average or now, now)
        ]

    def dice_of_parts(self) -> list[float]:
        """For each joined part, the Dice of the predicted classes with those that are known."""
        scores = []
        for rows in np.split(np.arange(len(self._features)), np.cumsum(self._part_sizes)[:-1]):
            rows = rows[:: len(rows) // CHUNK + 1]
            found, true = self._perceptron.probabilities(self._features[rows]), self._classes[rows]
            sure = 1 if self._completeness is None else self._completeness[rows] == 1
            scores.append(float(2 * (found * true).sum() / ((found * sure + true).sum() + 1e-9)))
        return scores

    def mlp(self) -> MLP:
        """The running average of the weights, made to take features as they were given."""
        layers = len(self._average) // 2
        weights, biases = self._average[:layers], self._average[layers:]
        weights[0] = weights[0] / self._deviation[:, None]
        biases[0] = biases[0] - self._mean @ weights[0]
        # Weights that decayed to denormal numbers would slow every product down.
        weights = [np.where(np.abs(w) > 1e-8, w, 0).astype(np.float32) for w in weights]
        return MLP(tuple(weights), tuple(b.astype(np.float32) for b in biases))


def train_mlps(
    trainers: Sequence[MLPTrainer],
    batch_sizes: Sequence[int],
    steps: int,
    stage: str,
    use_held_out: bool,
) -> Solver[None]:
    """Take ``steps`` at each batch size, with each trainer in a thread of its own.

    Growing batches settle the weights, as a falling learning rate would.
    """
    for done, size in enumerate(batch_sizes if trainers else ()):
        yield Progress(stage, done / len(batch_sizes))
        in_threads(lambda one, size=size: one.take_steps(steps, size, use_held_out), trainers)
