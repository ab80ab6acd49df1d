"""Gradient descent for a small multilayer perceptron, in NumPy.

scikit-learn's ``MLPClassifier`` computes the same. For layers this small, half of its time goes
into checks, and into a loss that nobody reads.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from scipy.special import expit

from ..core.runtime import Array, floats

WEIGHT_DECAY, LEARNING_RATE = 0.3, 3e-3
"""The decay is for the sum of a batch's losses, so larger batches feel less of it."""
_MEAN_MEMORY, _SQUARE_MEMORY, _EPSILON = 0.9, 0.999, 1e-8
"""Adam's usual values (Kingma and Ba, 2015)."""


class Perceptron:
    """Dense layers of given ``widths``, inputs first, with rectifiers between and logistic outputs.

    The first weights are uniform within the bounds of Glorot and Bengio (2010).
    """

    def __init__(self, widths: Sequence[int]) -> None:
        random = np.random.RandomState(0)
        self.weights: list[Array] = []
        self.biases: list[Array] = []
        for inputs, outputs in pairwise(widths):
            bound = np.sqrt(6 / (inputs + outputs))
            self.weights.append(floats(random.uniform(-bound, bound, (inputs, outputs))))
            self.biases.append(floats(random.uniform(-bound, bound, outputs)))
        self.parameters = [*self.weights, *self.biases]
        self._moments = [np.zeros((2, *own.shape), np.float32) for own in self.parameters]
        self._steps = 0

    def _layers(self, features: Array) -> list[Array]:
        """The features (n, f), the activations of each hidden layer, and the probabilities."""
        layers = [features]
        for weights, bias in zip(self.weights, self.biases):
            active = layers[-1] @ weights
            active += bias
            is_last = weights is self.weights[-1]
            layers.append(expit(active) if is_last else np.maximum(active, 0, out=active))
        return layers

    def probabilities(self, features: Array) -> Array:
        return self._layers(features)[-1]

    def step(self, features: Array, classes: Array) -> None:
        """One step of Adam on the cross-entropy with boolean ``classes`` (n, outputs)."""
        self._steps += 1
        rate = LEARNING_RATE * np.sqrt(1 - _SQUARE_MEMORY**self._steps)
        rate /= 1 - _MEAN_MEMORY**self._steps
        gradients = self._gradients(features, classes)
        for parameter, (mean, square), gradient in zip(self.parameters, self._moments, gradients):
            mean[...] = _MEAN_MEMORY * mean + (1 - _MEAN_MEMORY) * gradient
            square[...] = _SQUARE_MEMORY * square + (1 - _SQUARE_MEMORY) * gradient**2
            parameter -= rate * mean / (np.sqrt(square) + _EPSILON)

    def _gradients(self, features: Array, classes: Array) -> list[Array]:
        """In the order of ``parameters``."""
        *layers, probabilities = self._layers(features)
        error, count = probabilities - classes, len(features)
        of_weights, of_biases = [], []
        for active, weights in zip(layers[::-1], self.weights[::-1]):
            of_weights.append((active.T @ error + WEIGHT_DECAY * weights) / count)
            of_biases.append(error.sum(0) / count)
            if active is not features:
                error = np.dot(error, weights.T)
                error *= active > 0
        return [*of_weights[::-1], *of_biases[::-1]]
