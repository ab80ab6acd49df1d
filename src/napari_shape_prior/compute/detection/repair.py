"""Project a mask of unknown pose, which may be damaged, onto a manifold."""

import numpy as np

from ..core.interpolation import sample
from ..core.options import ProjectionOptions
from ..core.runtime import Array
from ..shapes.distance import SignedDistance
from ..shapes.templates import Placements
from .evidence import Evidence
from .prior import ShapePrior
from .search import Search

_POSES, _FIRST_KEPT, _LATER_KEPT, _NEAR_EXEMPLARS = 64, 6, 4, 5
_FIRST_REACHES, _LATER_REACHES = (1.0, 0.8, 0.6, 0.4, 0.3), (0.6, 0.4, 0.3, 0.2)
_BEND_SCALE = 0.3
"""Templates bend less than they do on images, or they would take the damage for shape."""
_TOLERANCE = 0.2
"""In inradii: a template's boundary this near the mask's lies on it."""
_FILLED_WEIGHT = 0.3
_COVERAGE_POINTS = 300


def repair(
    prior: ShapePrior, shape: SignedDistance, options: ProjectionOptions
) -> tuple[SignedDistance, dict[str, float], Array]:
    """The projection in the shape's pose, the shape's scores, and the projection's coordinates."""
    pose = _best_template(prior, shape)
    projection = prior.project_as_paper([shape], pose)[0] if options.projection == "paper" else pose
    repaired = projection.shape(0)
    shared = (repaired.at(shape.interior) < 0).mean() * shape.volume
    distances = prior.distances([shape, repaired], Placements.join([pose, pose]))
    scores = {
        "fit": float(2 * shared / (shape.volume + repaired.volume)),
        "atypicality": float(prior.manifold.novelty(distances)[0]),
    }
    return repaired, scores, prior.manifold.embedding.extend(distances)[1]


def _best_template(prior: ShapePrior, shape: SignedDistance) -> Placements:
    """The template with most of its boundary on the shape's, and little of the shape left over.

    A boundary that leaves the shape counts the same however far it goes, so damage costs little.
    """
    evidence, templates = Evidence.of(shape), prior.templates
    search = Search(templates, prior.radii, None)
    some = shape.interior[:: len(shape.interior) // _COVERAGE_POINTS + 1]

    def best(placements: Placements, count: int, reaches: tuple[float, ...]) -> Placements:
        placements = evidence.refine_on_regions(placements, reaches, _BEND_SCALE, balloon=0.0)
        tolerance = np.maximum(_TOLERANCE * placements.inradius, shape.grid.step.min())[:, None]
        close = np.exp(-((shape.at(placements.boundary) / tolerance) ** 2)).mean(1)
        filled = (shape.at(placements.interior) < 0).mean(1)
        rows = np.arange(len(placements))
        covered = (placements.distance(rows, np.tile(some, (len(rows), 1, 1))) < 0).mean(1)
        score = close + _FILLED_WEIGHT * filled + covered
        return placements[np.argsort(-score, kind="stable")[:count]]

    found = best(search.around(evidence, [shape], _POSES), _FIRST_KEPT, _FIRST_REACHES)
    for _ in range(
        2
    ):  # move on to the exemplars that are nearest to what was found, in space and on the manifold
        indices = templates.grid.indices(found.canonical_boundary)
        apart = [np.abs(sample(templates.fields[e], indices)).mean(1) for e in templates.exemplars]
        near = np.argsort(apart, 0)[:_NEAR_EXEMPLARS].T
        (corners,) = prior.exemplars_around([found.shape(0)], found[:1])
        rows = np.r_[np.arange(len(found)).repeat(near.shape[1]), np.zeros(len(corners), int)]
        others = templates.place(
            np.r_[near.ravel(), corners], found.linear[rows], found.shift[rows]
        )
        found = best(Placements.join([found, others]), _LATER_KEPT, _LATER_REACHES)
    return found[:1]
