"""``fit``: an estimate of an outline's intersection over union with the true object.

Each method scores how well the image supports an outline, on a scale of its own. Held-out objects
tie that scale to the overlap. With their mean support ``s`` and mean overlap ``o``::

    logit(fit) = logit(o) + SLOPE * log(support / s)
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, logit

from ..core.archive import Archive
from ..core.report import HeldOut
from ..core.results import Object

SLOPE = 3.0
"""Fitted by cross-validation, to the objects of eight public sets together."""
_OVERLAPS = (0.05, 0.98)
"""A few held-out objects never show that all outlines will be perfect, or useless."""
_MIN_SUPPORT = 1e-3


@dataclass(frozen=True, eq=False)
class FitScale:
    """The mean ``support`` and ``overlap`` of held-out objects, by their structure's label.

    Label 0 stands for instances, and for any structure of which none was held out and found.
    """

    support: Mapping[int, float]
    overlap: Mapping[int, float]

    @classmethod
    def of(cls, held_out: Sequence[HeldOut]) -> FitScale | None:
        """None if no held-out object was found."""
        found = [case for case in held_out if case.support > 0 and case.overlap > 0]
        if not found:
            return None
        groups = {c.label: [o for o in found if o.label == c.label] for c in found} | {0: found}
        return cls(
            {label: float(np.mean([c.support for c in own])) for label, own in groups.items()},
            {
                label: float(np.clip(np.mean([c.overlap for c in own]), *_OVERLAPS))
                for label, own in groups.items()
            },
        )

    def relative(self, item: Object) -> float:
        """The support of an object as its method scored it, where 1 is that of held-out ones."""
        usual = self.support.get(item.label, self.support[0])
        return max(item.scores["fit"] / usual, _MIN_SUPPORT)

    def applied(self, item: Object) -> Object:
        """An object with its method's support replaced by the estimated overlap."""
        if "fit" not in item.scores:
            return item
        usual = logit(self.overlap.get(item.label, self.overlap[0]))
        fit = float(expit(usual + SLOPE * np.log(self.relative(item))))
        return replace(item, scores={**item.scores, "fit": fit})

    def write(self, archive: Archive) -> None:
        archive.put(labels=np.array(list(self.support)))
        archive.put(support=np.array(list(self.support.values())))
        archive.put(overlap=np.array([self.overlap[label] for label in self.support]))

    @classmethod
    def read(cls, archive: Archive) -> FitScale:
        labels = archive.array("labels", None, of=int).tolist()
        support, overlap = (archive.array(name, len(labels)) for name in ("support", "overlap"))
        archive.require(0 in labels and (support > 0).all(), "support")
        return cls(dict(zip(labels, support.tolist())), dict(zip(labels, overlap.tolist())))
