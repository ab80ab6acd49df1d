"""Fit the weights of the energy on held-out objects, both as they are and partly hidden.

The objects are detected from clicks, as they will be later. The weights are those of a logistic
regression, from the terms of the energy around those first contours to the true masks.
"""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import LinearConstraint, minimize
from scipy.special import expit

from ...appearance.prediction import MAX_LOGIT
from ...core.options import ContourOptions
from ...core.progress import Solver
from ...core.runtime import Array
from ...detection.detector import detect_in
from ...detection.validation import ValidationImage
from ...shapes.starts import Start, click
from .energy import TERMS, ModelForces

PROJECTIONS = ("local", "paper")
SHAPES_ONLY_WEIGHTS = np.array([0.5, 0.0, 0.0, 0.3, 4.0, 0.0, 2.0, 0.0])
"""In the order of ``TERMS``. With no appearance, the prior must be able to overrule the image."""
USUAL_WEIGHTS = np.array([0.4, 0.4, 0.2, 0.2, 1.0, 4.0, 1.0, 0.0])
_DEVIATIONS = np.array([0.08, 0.08, 0.03, 0.4, 0.4, 0.4, 0.5, 0.03])
"""A Gaussian prior over the weights. A few held-out images say little about the classifiers, whose
logits are nearly calibrated, and a bias would only copy the habits of whoever outlined them."""
_PIXELS_PER_OBJECT = 20
"""As evidence against that prior, an object's correlated pixels count as so many."""
_BOUNDS = [(0, None)] * (len(TERMS) - 1) + [(None, None)]
_MAX_PRIOR = 0.75
"""Of the data term where both classifiers are sure. So an abnormal object keeps its outline."""
MAX_OBJECTS, _MAX_PIXELS = {2: 40, 3: 10}, 80_000
"""For each of the plain and the occluded images, and in all."""
_MIN_DICE = 0.6
"""An object that is detected worse is a mistake of the detector, which no weight mends."""


def fit_weights(
    plain: Sequence[ValidationImage], occluded: Sequence[ValidationImage], index: int
) -> Solver[dict[str, Array]]:
    """For each way of projecting, the weights of the class with an ``index``."""
    cases: list[tuple[Array, Array]] = []
    for images in (plain, occluded):
        before = len(cases)
        for one in images:
            limit = before + MAX_OBJECTS[one.annotated.image.ndim]
            if len(cases) < limit:
                cases += yield from _cases(one, index, limit - len(cases))
    if not cases:
        return dict.fromkeys(PROJECTIONS, USUAL_WEIGHTS)
    terms = np.concatenate([own for own, _ in cases], 1)
    inside = np.concatenate([own for _, own in cases])
    return {way: _regress(own, inside, len(cases)) for way, own in zip(PROJECTIONS, terms)}


def _cases(one: ValidationImage, index: int, count: int) -> Solver[list[tuple[Array, Array]]]:
    """For held-out objects: the terms (projections, pixels, terms), and which pixels are inside."""
    image = one.annotated.image
    own = [a for a in one.annotated.annotations if a.class_index == index]
    own = sorted(own, key=lambda annotation: not annotation.held_out)[:count]
    if not any(annotation.held_out for annotation in own):
        return []
    starts = [
        Start(click(k, a.shape.innermost / image.spacing, image.shape), image.spacing)
        for k, a in enumerate(own, 1)
    ]
    detections = yield from detect_in(one.maps[index], starts)
    forces = ModelForces(image, detections, np.empty(0), ContourOptions())
    contours, truths = forces.begin(), {}
    for k, annotation in enumerate(own):
        contour = contours[k]
        true, found = annotation.shape.at(contour.grid.positions()) < 0, contour.phi < 0
        true_pixels = annotation.shape.volume / contour.grid.step.prod()
        if annotation.held_out and 2 * (true & found).sum() > _MIN_DICE * (
            found.sum() + true_pixels
        ):
            truths[k] = true
    rows, cases = list(truths), []
    priors = zip(*(forces.priors(contours, rows, way) for way in PROJECTIONS))
    for k, fields, projections in zip(rows, forces.fields(contours, rows), priors):
        undecided = fields.probed | (fields.hidden > 0.5)
        terms = [fields.terms(projection)[:, undecided].T for projection in projections]
        cases.append((np.array(terms), truths[k][undecided]))
    return cases


def _regress(terms: Array, inside: Array, objects: int) -> Array:
    """Logistic regression within bounds, drawn to the usual weights if objects are few."""
    gap = len(inside) // _MAX_PIXELS + 1
    terms, inside, shrinkage = (
        terms[::gap].astype(float),
        inside[::gap],
        1 / (2 * _PIXELS_PER_OBJECT * objects),
    )

    def loss(weights: Array) -> tuple[float, Array]:
        logits, off = terms @ weights, (weights - USUAL_WEIGHTS) / _DEVIATIONS
        value = np.logaddexp(0, np.where(inside, -logits, logits)).mean() + shrinkage * off @ off
        return value, terms.T @ (expit(logits) - inside) / len(
            inside
        ) + 2 * shrinkage * off / _DEVIATIONS

    sure_data = MAX_LOGIT * np.isin(TERMS, ("regions", "boundary"))
    data_wins = LinearConstraint(_MAX_PRIOR * sure_data - np.isin(TERMS, ("near", "far")), 0)
    return minimize(
        loss,
        USUAL_WEIGHTS,
        jac=True,
        bounds=_BOUNDS,
        constraints=data_wins,
        method="SLSQP",
        tol=1e-8,
    ).x
