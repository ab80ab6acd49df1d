"""Semilandmarks: equally many points, evenly spaced, along each specimen's traced curves."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...core.results import Object
from ...core.runtime import Array
from ...shapes.polygons import along

_MAX_POINTS = 60
"""On one curve. An outline that was traced pixel by pixel has hundreds, which add only time."""


def usual_counts(specimens: Sequence[Object]) -> tuple[int, ...]:
    """For each curve that most specimens have, the median number of its points."""
    traced = [item.semilandmarks for item in specimens]
    curves = Counter(map(len, traced)).most_common(1)[0][0]
    medians = np.median([counts for counts in traced if len(counts) == curves], 0)
    return tuple(min(int(median), _MAX_POINTS) for median in medians)


def resampled(name: str, item: Object, counts: tuple[int, ...], spacing: Array) -> Object:
    """A specimen with so many points on each curve. Those of a curve that it lacks are NaN."""
    landmarks, *curves = item.landmarks_and_curves()
    if counts and len(curves) not in (0, len(counts)):
        raise ValueError(
            f"{name} has {len(curves)} curve(s), where the others have {len(counts)}. "
            "Trace it again, or leave it out."
        )
    parts = [np.full((count, len(spacing)), np.nan) for count in counts]
    for curve, part in zip(curves, parts):
        if np.isfinite(curve).all():
            part[:] = along(curve * spacing, np.linspace(0, 1, len(part))) / spacing
    return replace(item, points=np.concatenate([landmarks, *parts]), semilandmarks=counts)
