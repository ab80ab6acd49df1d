"""Project a shape of unknown pose, which may be damaged, onto a manifold."""

import numpy as np

from ..core.interpolation import sample
from ..core.options import ProjectionOptions
from ..core.runtime import Array
from ..manifold.manifold import Manifold
from ..shapes.distance import SignedDistance
from ..shapes.templates import Placements
from .evidence import Evidence
from .search import Search


def project(
    manifold: Manifold, shape: SignedDistance, options: ProjectionOptions
) -> tuple[SignedDistance, dict[str, float], Array]:
    """The projection in the shape's pose, the shape's scores, and the projection's coordinates."""
    fit = match(manifold.search_anywhere, shape)
    placed = (
        manifold.paper_projection(shape, fit) if options.projection == "paper" else fit.shape(0)
    )
    shared = (placed.at(shape.interior) < 0).mean() * shape.volume
    scores = {"fit": float(2 * shared / (shape.volume + placed.volume))}
    scores["atypicality"] = float(manifold.oddness(manifold.distances([shape], fit))[0])
    return placed, scores, manifold.embedding.extend(manifold.distances([placed], fit))[0]


def match(search: Search, shape: SignedDistance) -> Placements:
    """The template that best explains a shape: most of its rim on the shape's, little left over.

    A rim that leaves the shape counts the same however far it goes, so hidden parts cost little.
    """
    evidence, templates = Evidence.of(shape), search.templates
    few = shape.interior[:: len(shape.interior) // 300 + 1]

    def best(placements: Placements, count: int, fractions: tuple[float, ...]) -> Placements:
        placements = evidence.attract(placements, fractions, 0.3, 0.0)
        tolerance = np.maximum(0.2 * placements.inradius, shape.grid.step.min())[:, None]
        close = np.exp(-((shape.at(placements.boundary) / tolerance) ** 2)).mean(1)
        filled = (shape.at(placements.interior) < 0).mean(1)
        covered = (
            placements.distance(np.arange(len(placements)), np.tile(few, (len(placements), 1, 1)))
            < 0
        ).mean(1)
        return placements[np.argsort(-(close + 0.3 * filled + 1 * covered), kind="stable")[:count]]

    placements = best(search.around(evidence, [shape], 64), 6, (1.0, 0.8, 0.6, 0.4, 0.3))
    for _ in range(2):  # move on to the anchors that are nearest to what was found
        cells = templates.grid.indices(placements.canonical_boundary)
        apart = [
            np.abs(sample(templates.fields[exemplar], cells)).mean(1)
            for exemplar in templates.exemplars
        ]
        near = np.argsort(apart, 0)[:5].T
        rows = np.arange(len(placements)).repeat(near.shape[1])
        others = templates.place(near.ravel(), placements.linear[rows], placements.shift[rows])
        placements = best(Placements.join([placements, others]), 4, (0.6, 0.4, 0.3, 0.2))
    return placements[:1]
