"""Project a shape of unknown pose, which may be damaged, onto a manifold."""

import numpy as np

from ..options import ProjectionOptions
from ..runtime import Array
from ..sampling import sample
from ..search.evidence import Evidence
from ..search.search import Search
from ..shapes.distance import Shape
from ..shapes.templates import Fits
from .manifold import Manifold


def project(
    manifold: Manifold, shape: Shape, options: ProjectionOptions
) -> tuple[Shape, dict[str, float], Array]:
    """The projection in the shape's pose, the shape's scores, and the projection's coordinates."""
    fit = match(manifold.search_anywhere, shape)
    placed = (
        manifold.paper_projection(shape, fit) if options.projection == "paper" else fit.shape(0)
    )
    shared = (placed.at(shape.interior) < 0).mean() * shape.volume
    scores = {"fit": float(2 * shared / (shape.volume + placed.volume))}
    scores["atypicality"] = float(manifold.oddness(manifold.distances([shape], fit))[0])
    return placed, scores, manifold.embedding.extend(manifold.distances([placed], fit))[0]


def match(search: Search, shape: Shape) -> Fits:
    """The template that best explains a shape: most of its rim on the shape's, little left over.

    A rim that leaves the shape counts the same however far it goes, so hidden parts cost little.
    """
    evidence, templates = Evidence.of(shape), search.templates
    few = shape.interior[:: len(shape.interior) // 300 + 1]

    def best(fits: Fits, count: int, fractions: tuple[float, ...]) -> Fits:
        fits = evidence.attract(fits, fractions, 0.3, 0.0)
        tolerance = np.maximum(0.2 * fits.depth, shape.grid.step.min())[:, None]
        close = np.exp(-((shape.at(fits.rim) / tolerance) ** 2)).mean(1)
        filled = (shape.at(fits.inner) < 0).mean(1)
        covered = (fits.distance(np.arange(len(fits)), np.tile(few, (len(fits), 1, 1))) < 0).mean(1)
        return fits[np.argsort(-(close + 0.3 * filled + 1 * covered), kind="stable")[:count]]

    fits = best(search.around(evidence, [shape], 64), 6, (1.0, 0.8, 0.6, 0.4, 0.3))
    for _ in range(2):  # move on to the anchors that are nearest to what was found
        cells = templates.grid.cells(fits.canonical_rim)
        apart = [
            np.abs(sample(templates.fields[anchor], cells)).mean(1) for anchor in templates.anchors
        ]
        near = np.argsort(apart, 0)[:5].T
        rows = np.arange(len(fits)).repeat(near.shape[1])
        others = templates.place(near.ravel(), fits.linear[rows], fits.shift[rows])
        fits = best(Fits.join([fits, others]), 4, (0.6, 0.4, 0.3, 0.2))
    return fits[:1]
