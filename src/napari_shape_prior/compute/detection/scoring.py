"""Score outlines with a detector: how well the image supports them, and how typical they are."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..core.image import Image
from ..core.interpolation import sample
from ..core.progress import finish
from ..core.results import Object
from ..core.runtime import Array
from ..shapes.distance import SignedDistance
from ..shapes.matching import match_templates
from ..shapes.templates import Placements
from .detector import ClassMaps, predict
from .evidence import Evidence
from .model import Detector
from .outlines import Outlines

_FLOW_POWER = 0.8
"""Weighs the length of the flows against the quality, as predicts the true overlap best."""
_INFERRED_COST = 0.5
"""Without flows, the support of an outline that is wholly inferred falls by this share. In an image
of something else, a network takes much of what it finds for hidden."""
_CONTRADICTING_LOGIT = -2.0
"""Just inside an outline, a lower logit means that the image shows background there."""


def scored(
    image: Image, maps: ClassMaps, items: Sequence[Object], projections: Placements | None = None
) -> list[Object]:
    """Objects with their support as ``fit``, and ``inferred``, ``atypicality`` and coordinates.

    The support is the outline's quality, times how sure the regions' classifier is of the object.
    A part of an outline is inferred if it is hidden, or if the image shows no object inside it.
    """
    search, evidence = maps.object_class.search, maps.evidence
    shapes = [SignedDistance.of(item, image.spacing, exact=projections is None) for item in items]
    if projections is None:
        projections = match_templates(search.templates, shapes, search.max_rotation)
    outlines = Outlines.of_shapes(shapes, projections)
    inferred = []
    for shape in shapes:
        within = shape.boundary - evidence.core_margin * shape.normals(shape.boundary)
        logits = sample(evidence.inside_logits, evidence.grid.indices(within))
        unseen = (evidence.hidden(shape.boundary) > 0.5) | (logits < _CONTRADICTING_LOGIT)
        inferred.append((float(unseen.mean()), shape.boundary[unseen] / image.spacing))
    regions = evidence.region_quality(outlines)
    if (flows := maps.prediction.flows) is not None:
        certainty = np.array([_flow_length(flows, evidence, s) for s in shapes]) ** _FLOW_POWER
    else:
        certainty = np.sqrt(np.clip(regions, 0, 1))
        certainty *= 1 - _INFERRED_COST * np.array([share for share, _ in inferred])
    support = np.clip(evidence.quality(outlines, regions), 0, 1) * certainty
    for row, item in enumerate(items):  # what the border cuts off says nothing against a shape
        if item.is_truncated(image.shape) and (whole := projections.shape(row)).phi.min() < 0:
            shapes[row] = whole
    typicality = maps.object_class.prior.scores(shapes, projections)
    return [
        replace(item, scores={"fit": float(fit), "inferred": share, **more}, inferred=points)
        for item, fit, (share, points), more in zip(items, support, inferred, typicality)
    ]


def _flow_length(flows: Array, evidence: Evidence, shape: SignedDistance) -> float:
    """The mean in a shape's visible part. It is short where the network hesitates."""
    indices = evidence.grid.indices(shape.interior)
    lengths = np.linalg.norm([sample(flow, indices) for flow in flows], axis=0)
    return float(np.average(lengths, weights=1 + 1e-6 - evidence.hidden(shape.interior)))


def score_outlines(image: Image, detector: Detector, items: Sequence[Object]) -> list[Object]:
    """Score outlines from anywhere. Those of a label that the detector lacks stay as they are."""
    done: dict[int, Object] = {}
    for maps in finish(predict(detector, image, image.box, "cpu")):
        label, single = maps.object_class.label, len(detector.classes) == 1
        if rows := [k for k, item in enumerate(items) if single or item.label == label]:
            done |= dict(zip(rows, scored(image, maps, [items[k] for k in rows])))
    return [done.get(k, item) for k, item in enumerate(items)]
