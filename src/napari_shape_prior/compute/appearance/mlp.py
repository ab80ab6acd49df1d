"""The one learner: a small neural network, trained by scikit-learn and kept as plain arrays."""

from dataclasses import dataclass

import numpy as np

from ..core.runtime import Array, kernel

CHUNK = 4096
"""Rows that are worth describing together, in one thread."""
_CACHED = 1024
"""Rows whose activations stay in the cache."""


@dataclass(frozen=True, eq=False)
class MLP:
    """Dense layers with rectifiers between them. Each output is the log odds of one class."""

    weights: tuple[Array, ...]
    biases: tuple[Array, ...]

    def __call__(self, features: Array) -> Array:
        out = np.empty((len(features), len(self.biases[-1])), np.float32)
        for first in range(0, len(features), _CACHED):
            active = features[first : first + _CACHED]
            for weights, bias in zip(self.weights[:-1], self.biases):
                _rectify(active := active @ weights, bias)
            out[first : first + _CACHED] = active @ self.weights[-1]
        return out + self.biases[-1]


@kernel
def _rectify(active: Array, bias: Array) -> None:
    for i in range(len(active)):
        for j in range(len(bias)):
            active[i, j] = max(active[i, j] + bias[j], np.float32(0))


class MLPTrainer:
    """Trains a ``MLP`` in lessons, so that training can be watched, tested and cancelled."""

    def __init__(self, features: Array, classes: Array, hidden: tuple[int, ...]) -> None:
        """Take over ``features`` (n, f), with ``classes`` (n, c) as booleans."""
        from sklearn.neural_network import MLPClassifier  # slow to import, and only for training

        self._mean = features.mean(0, dtype=np.float64).astype(np.float32)
        features -= self._mean
        self._spread = features[:: len(features) // 20_000 + 1].std(0) + np.float32(1e-3)
        features /= self._spread
        self._features, self._classes = features, classes.astype(np.int8)
        self._random = np.random.default_rng(0)
        self._classifier = MLPClassifier(
            hidden,
            alpha=0.3,
            learning_rate_init=3e-3,
            shuffle=False,
            random_state=np.random.RandomState(0),
        )
        self._average: list[Array] = []

    def study(self, rows: Array, steps: int, batch: int) -> None:
        """Take gradient steps on batches drawn from ``rows``. Larger batches settle the weights."""
        self._classifier.set_params(batch_size=batch)
        outputs = self._classes.shape[1]
        drawn = rows[self._random.integers(len(rows), size=steps * batch)]
        classes = self._classes[drawn] if outputs > 1 else self._classes[drawn, 0]
        x = self._features[drawn]
        self._classifier.partial_fit(x, classes, classes=range(max(outputs, 2)))
        now = [*self._classifier.coefs_, *self._classifier.intercepts_]
        self._average = [0.7 * a + 0.3 * b for a, b in zip(self._average or now, now)]

    def network(self) -> MLP:
        """The running average of the weights, made to take features as they were given."""
        layers = len(self._average) // 2
        weights, biases = self._average[:layers], self._average[layers:]
        weights[0] = weights[0] / self._spread[:, None]
        biases[0] = biases[0] - self._mean @ weights[0]
        # Weights that decayed to denormal numbers would slow every product down.
        weights = [np.where(np.abs(w) > 1e-8, w, 0).astype(np.float32) for w in weights]
        return MLP(tuple(weights), tuple(b.astype(np.float32) for b in biases))
