"""Segment with a manifold model: look, search, let the contours settle, and score them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ..appearance.scene import Scene
from ..contours import solve
from ..contours.contour import Contour
from ..grid import Box, clusters, corners
from ..options import ContourOptions
from ..picture import Picture
from ..results import Object, Result
from ..runtime import Array, Solver, State
from ..sampling import sample
from ..search.locate import Locator
from ..search.outlines import likest
from ..shapes.distance import Shape
from ..shapes.templates import Fits
from ..starts import Start
from .guide import Member, ModelGuide, members_of
from .model import ManifoldModel, Sight
from .shapes_only import plain_sights
from .training import train

Body = ManifoldModel
__all__ = ["Body", "segment", "train"]


def segment(
    picture: Picture,
    model: ManifoldModel,
    starts: Sequence[Start] | None,
    options: ContourOptions,
    pins: Array,
) -> Solver[Result]:
    """Outline the object at each start, or without starts every object that the model finds."""
    move = solve.mover(options, picture.ndim, solve.pins_by_label(starts or [], pins))
    yield State("Searching for shapes", 0)
    members: list[Member] = []
    if starts is None:
        members = _found(picture, model)
    else:
        reach = max(family.search.reach for family in model.families)
        spans = np.array([corners(start.box) for start in starts]) * picture.spacing
        for rows in clusters(spans[:, 0] - reach, spans[:, 1] + reach):
            group = [starts[k] for k in rows]
            members += _started(picture, model, group, reach, options)
            yield State("Searching for shapes", 0.5 * len(members) / (len(members) + len(starts)))
    guide = ModelGuide(picture, members, options)
    contours = yield from solve.watched(guide, move, partial(solve.outlines_of, picture.shape))
    return _result(picture, model, members, contours, solve.topology_of(options) == "merge")


def _found(picture: Picture, model: ManifoldModel) -> list[Member]:
    if model.regions is None:
        raise ValueError(
            "This model was trained on shapes alone, so it cannot find objects by itself. "
            "Give starts, or train it with the images."
        )
    members = []
    for sight in model.look(Scene.of(picture, picture.box, model.step)):
        locator = Locator(sight.family.search, sight.evidence, sight.boundary, [])
        found = members_of(locator.the_one() if sight.family.label else locator.everything(), sight, [])
        for number, member in enumerate(sorted(found, key=lambda m: tuple(m.fit.shift[0])), 1):
            member.label = sight.family.label or number
        members += found
    return members


def _started(
    picture: Picture, model: ManifoldModel, starts: list[Start], reach: float, options: ContourOptions
) -> list[Member]:
    """Search around some starts, in a wider area if an object turns out to be abnormally large."""
    spans = np.array([corners(start.box) for start in starts]) * picture.spacing
    low, high = spans[:, 0].min(0), spans[:, 1].max(0)
    while True:
        box = picture.around(low - reach - model.context, high + reach + model.context)
        if model.regions is None:
            sights = plain_sights(picture, box, model, starts, options)
        else:
            sights = model.look(Scene.of(picture, box, model.step))
        members = []
        for sight, own in zip(sights, _by_family(sights, starts)):
            if own:
                members += _members(sight, own, options)
        if not any(m.extra and _leaves(m.extra, box, picture, model.context / 2) for m in members):
            return members
        reach = 2 * reach + model.context


def _members(sight: Sight, starts: list[Start], options: ContourOptions) -> list[Member]:
    search = sight.family.search
    locator = Locator(search, sight.evidence, sight.boundary, starts)
    members = members_of(locator.from_starts(), sight, starts)
    for member, start in zip(members, starts):
        if (start.settled or options.begin == "as-drawn") and not start.is_click:
            member.fit, member.drawn = likest(search.templates, [start.shape], search.tilt), start
    return members


def _leaves(shape: Shape, box: Box, picture: Picture, margin: float) -> bool:
    low, high = corners(box)
    before = (shape.rim.min(0) < low * picture.spacing + margin) & (low > 0)
    after = (shape.rim.max(0) > high * picture.spacing - margin) & (high < picture.shape)
    return bool((before | after).any())


def _by_family(sights: Sequence[Sight], starts: Sequence[Start]) -> list[list[Start]]:
    """Give each start to the family that the image shows there; on a tie, that of its label."""
    groups: list[list[Start]] = [[] for _ in sights]
    for start in starts:
        places = start.position[None] if start.is_click or len(sights) == 1 else start.shape.interior
        odds = [
            sample(s.inside, s.grid.cells(places)).mean() + (s.family.label == start.label)
            for s in sights
        ]
        groups[int(np.argmax(odds))].append(start)
    return groups


def _result(
    picture: Picture, model: ManifoldModel, members: list[Member], contours: list[Contour], merge: bool
) -> Result:
    objects, problems = [], []
    for family in model.families:
        kept: list[tuple[Member, Object]] = []
        for member, contour in zip(members, contours):
            if member.label and member.sight.family.manifold is family.manifold:
                item = contour.to_object()
                if item.mask.any():
                    kept.append((member, item.largest_part() if family.habits.connected else item))
                else:
                    problems.append(
                        f"The outline of object {member.label} vanished: the model sees only "
                        "background there. Start on an object, or add examples that look like it."
                    )
        if kept:
            shapes = [_whole_shape(picture, member, item) for member, item in kept]
            scores = family.manifold.scores(shapes, Fits.join([member.fit for member, _ in kept]))
            objects += [
                replace(item, scores={"fit": member.quality, **more})
                for (member, item), more in zip(kept, scores)
            ]
    exclusive = not model.families[0].habits.overlapping
    return solve.finished(picture.shape, objects, exclusive, merge, problems)


def _whole_shape(picture: Picture, member: Member, item: Object) -> Shape:
    """The shape by which to judge an object: for one that the border cuts, that of its fit."""
    if item.is_cut(picture.shape):
        whole = member.fit.shape(0)
        if whole.phi.min() < 0:
            return whole
    return Shape.of(item, picture.spacing)
