"""``fit``: an estimate of an outline's intersection over union with the true object.

Each method scores how well the image supports an outline, on a scale of its own. Held-out objects
tie that scale to the overlap. With their mean support ``s``, mean overlap ``o`` and median volume
``v``::

    logit(fit) = logit(o) + 2.4 * log(support / s) + 0.9 * log(min(volume / v, 1) / 0.85)

The last term is there because fragments and debris are small. The numbers were fitted by
cross-validation, to the objects of eight public sets together.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from ..core.archive import Archive
from ..core.report import HeldOut
from ..core.results import Object

_SUPPORT_SLOPE, _VOLUME_SLOPE, _USUAL_VOLUME = 2.4, 0.9, 0.85
_OVERLAPS = (0.05, 0.98)
"""A few held-out objects never show that all outlines will be perfect, or useless."""
_MIN_RATIO = 1e-3


class Usual(NamedTuple):
    """What held-out objects that were found are like. ``volume`` is in the model's pixels."""

    support: float
    overlap: float
    volume: float

    @classmethod
    def of(cls, cases: Sequence[HeldOut]) -> Usual:
        return cls(
            float(np.mean([case.support for case in cases])),
            float(np.clip(np.mean([case.overlap for case in cases]), *_OVERLAPS)),
            float(np.median([case.volume for case in cases])),
        )


@dataclass(frozen=True, eq=False)
class FitScale:
    """What is ``usual`` for each structure, by its label.

    Label 0 stands for instances, and for any structure of which none was held out and found.
    ``spread`` is the standard deviation of the held-out objects' relative support.
    """

    usual: Mapping[int, Usual]
    spread: float

    @classmethod
    def of(cls, held_out: Sequence[HeldOut]) -> FitScale | None:
        """None if no held-out object was found."""
        found = [case for case in held_out if case.support > 0 and case.overlap > 0]
        if not found:
            return None
        labels = sorted({case.label for case in found})
        by_label = {k: Usual.of([case for case in found if case.label == k]) for k in labels}
        squares = sum((case.support / by_label[case.label].support - 1) ** 2 for case in found)
        spread = (squares / max(len(found) - len(labels), 1)) ** 0.5
        return cls(by_label | {0: Usual.of(found)}, spread)

    def _usual_for(self, item: Object) -> Usual:
        return self.usual.get(item.label, self.usual[0])

    def relative(self, item: Object) -> float:
        """The support of an object as its method scored it, where 1 is that of held-out ones."""
        return max(item.scores["fit"] / self._usual_for(item).support, _MIN_RATIO)

    def applied(self, item: Object, pixel_volume: float) -> Object:
        """An object with its method's support replaced by the estimated overlap."""
        if "fit" not in item.scores:
            return item
        usual = self._usual_for(item)
        volume = np.clip(item.mask.sum() * pixel_volume / usual.volume, _MIN_RATIO, 1)
        change = _SUPPORT_SLOPE * np.log(self.relative(item))
        change += _VOLUME_SLOPE * np.log(volume / _USUAL_VOLUME)
        return replace(
            item, scores={**item.scores, "fit": float(expit(logit(usual.overlap) + change))}
        )

    def write(self, archive: Archive) -> None:
        archive.put(labels=np.array(list(self.usual)), spread=self.spread)
        archive.put(**dict(zip(Usual._fields, np.transpose(list(self.usual.values())))))

    @classmethod
    def read(cls, archive: Archive) -> FitScale:
        labels = archive.array("labels", None, of=int).tolist()
        rows = np.transpose([archive.array(name, len(labels)) for name in Usual._fields])
        archive.require(0 in labels and (rows > 0).all(), "support")
        usual = {label: Usual(*row) for label, row in zip(labels, rows.tolist())}
        return cls(usual, archive.number("spread"))
