"""Multi-label STAPLE (Warfield, Zou and Wells, 2004): estimate truth and raters together."""

from collections.abc import Sequence

import numpy as np
from scipy.special import softmax

from ...core.runtime import Array

_MAX_PIXELS = 100_000
"""The raters are estimated from so many of the pixels on which they disagree."""
_MAX_ITERATIONS = 200
_BINARY_TOLERANCE, _TOLERANCE = 1e-7, 1e-4
"""Of the confusion matrices. With two labels an iteration is cheap, so it goes on longer."""


class Staple:
    """``confusion[r, t, v]`` is the probability that rater r votes v where the truth is t."""

    def __init__(self, votes: Sequence[Array], count: int) -> None:
        agreed = np.ones(votes[0].shape, bool)
        for other in votes[1:]:
            agreed &= other == votes[0]
        # Places that all agree on are alike, so one row stands for each label's.
        disputed = np.flatnonzero(~agreed)
        stride = len(disputed) // _MAX_PIXELS + 1
        rows = np.array(
            [np.r_[np.arange(count), vote.ravel()[disputed[::stride]]] for vote in votes]
        )
        multiplicity = np.r_[
            np.bincount(votes[0][agreed], minlength=count), np.full(rows.shape[1] - count, stride)
        ]
        rows, kind = np.unique(rows, axis=1, return_inverse=True)
        multiplicity = np.bincount(kind, multiplicity)
        truth = np.mean([np.eye(count, dtype=np.float32)[row] for row in rows], 0)
        self._prior = multiplicity @ truth / multiplicity.sum() + 1e-12
        self.confusion = np.zeros((len(votes), count, count))
        for _ in range(_MAX_ITERATIONS):
            weighted = truth * multiplicity[:, None]
            counts = (
                np.array([[np.bincount(row, w, count) for w in weighted.T] for row in rows]) + 1e-9
            )
            before, self.confusion = self.confusion, counts / counts.sum(2, keepdims=True)
            truth = self.truth(rows)
            if np.abs(self.confusion - before).max() < (
                _BINARY_TOLERANCE if count == 2 else _TOLERANCE
            ):
                break

    def truth(self, votes: Array) -> Array:
        """The probability of each label, (..., count), given votes (raters, ...)."""
        logs = np.log(self.confusion).transpose(0, 2, 1)
        return softmax(sum((log[vote] for log, vote in zip(logs, votes)), np.log(self._prior)), -1)
