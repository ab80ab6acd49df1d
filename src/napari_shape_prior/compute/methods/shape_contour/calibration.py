"""Find out on held-out examples how far to trust each part of appearance, and the prior."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from ...appearance.samples import Specimen
from ...appearance.training import Course
from ...core.grid import box_between
from ...core.image import Image
from ...core.options import ContourOptions
from ...core.runtime import Array
from ...detection.candidates import Locator
from ...detection.model import USUAL_WEIGHTS, ManifoldModel, ObjectClass, Sight
from ...detection.search import Habits
from ...shapes.starts import Start, click
from .energy import ModelGuide, members_of

_MOST_IMAGES = 12
_MOST_OBJECTS = 120


def tuned(
    trial: ManifoldModel, classes: Sequence[ObjectClass], course: Course
) -> list[ObjectClass]:
    """``classes`` with the habits and weights under which ``trial`` does best on the held out."""
    shown = [k for k, row in enumerate(course.specimens) if any(s.held_out for s in row)]
    shown = shown[:_MOST_IMAGES]
    views = [trial.look(course.pyramids[k]) for k in shown]
    done = []
    for number, family in enumerate(classes):
        rows = [[s for s in course.specimens[k] if s.family == number] for k in shown]
        sights = [view[number] for view in views]
        habits = _habits(family.habits, sights, rows)
        judged = replace(trial.classes[number], habits=habits)
        cases: list[tuple[Array, Array, float]] = []
        for k, sight, row in zip(shown, sights, rows):
            if len(cases) < _MOST_OBJECTS // len(classes) + 4 and any(s.held_out for s in row):
                cases += _cases(course.examples[k].image, replace(sight, family=judged), row)
        weights = USUAL_WEIGHTS
        if cases:
            columns, inside, qualities = zip(*cases)
            weights = _weights(np.concatenate(columns), np.concatenate(inside), len(cases))
            habits = replace(habits, quality=float(np.median(qualities)))
        done.append(replace(family, habits=habits, weights=weights))
    return done


def _habits(habits: Habits, sights: Sequence[Sight], rows: Sequence[Sequence[Specimen]]) -> Habits:
    """Measure how often the region part is wrong, away from the boundary, around each object."""
    errors = []
    for sight, row in zip(sights, rows):
        grid, boundary = sight.grid, sight.family.boundary
        nearest, boxes = np.full(grid.shape, np.inf, np.float32), []
        for specimen in row:
            shape = specimen.shape
            low, high = (
                shape.boundary.min(0) - shape.inradius,
                shape.boundary.max(0) + shape.inradius,
            )
            boxes.append(box := box_between(grid.indices(low), grid.indices(high) + 1, grid.shape))
            np.minimum(nearest[box], shape.at(grid.part(box).positions()), out=nearest[box])
        margin = (
            max(boundary / 2, 2 * grid.step[0]) if habits.recurring else boundary + grid.step[0]
        )
        for specimen, box in zip(row, boxes):
            if specimen.held_out:
                false = (sight.inside[box] > 0) & (nearest[box] > margin)
                missed = (sight.inside[box] < 0) & (nearest[box] < -margin)
                errors.append(
                    np.array([false.sum(), missed.sum()]) * grid.step.prod() / specimen.shape.volume
                )
    if not errors:
        return habits
    false, missed = np.quantile(errors, 0.65, axis=0)
    return replace(habits, sure_inside=bool(false < 0.012), sure_outside=bool(missed < 0.012))


def _cases(image: Image, sight: Sight, row: Sequence[Specimen]) -> list[tuple[Array, Array, float]]:
    """Search from a click in each object. For each held-out one that is found: the terms of the
    force near its outline, which of those cells are truly inside, and the quality of the fit."""
    row = row[: 2 * _MOST_OBJECTS]
    clicks = [
        click(k + 1, s.shape.innermost / image.spacing, image.shape) for k, s in enumerate(row)
    ]
    starts = [Start(item, image.spacing) for item in clicks]
    found = Locator(sight.family.search, sight.evidence, sight.boundary, starts).from_starts()
    guide = ModelGuide(image, members_of(found, sight, starts), ContourOptions())
    contours = guide.begin()
    held = [k for k, specimen in enumerate(row) if specimen.held_out]
    cases = []
    for k, terms in zip(held, guide.terms(contours, held)):
        grid, fitted = contours[k].grid, contours[k].phi < 0
        true = row[k].shape.at(grid.positions()) < 0
        if 2 * (true & fitted).sum() > 0.7 * (
            fitted.sum() + row[k].shape.volume / grid.step.prod()
        ):
            columns = np.stack([column[terms.probed] for column in terms.columns()], 1)
            cases.append((columns, true[terms.probed], guide.members[k].quality))
    return cases


def _weights(columns: Array, inside: Array, objects: int) -> Array:
    """Logistic regression with no negative weight, drawn to the usual ones if objects are few."""
    gap = len(inside) // 60_000 + 1
    columns, inside, pull = columns[::gap].astype(float), inside[::gap], 0.004 / objects

    def loss(weights: Array) -> tuple[float, Array]:
        odds, off = columns @ weights, weights - USUAL_WEIGHTS
        value = np.logaddexp(0, np.where(inside, -odds, odds)).mean() + pull * off @ off
        return value, columns.T @ (expit(odds) - inside) / len(inside) + 2 * pull * off

    bounds = [(0.02, 2)] * 2 + [(0, 12)] * 3 + [(-0.5, 0.5)]
    return minimize(loss, USUAL_WEIGHTS, jac=True, bounds=bounds).x
