"""Look at a picture with a model, and search it for the model's shapes."""

from collections.abc import Sequence

import numpy as np

from ..appearance.scene import Scene
from ..grid import Box, corners, groups_of, meeting
from ..options import ContourOptions
from ..picture import Picture
from ..sampling import sample
from ..search.locate import Locator
from ..search.outlines import likest
from ..shapes.distance import Shape
from ..solving import Solver, State
from ..starts import Start
from .guide import Member, members_of
from .model import ManifoldModel, Sight
from .shapes_only import plain_sights


def find(
    picture: Picture,
    model: ManifoldModel,
    starts: Sequence[Start] | None,
    options: ContourOptions,
    whole: bool = False,
) -> Solver[list[Member]]:
    """A member for each start, or without starts for each object that the model finds.

    With ``whole``, there is one for each family, which a start of that family places.
    """
    yield State("Searching for shapes", 0)
    if starts is None or whole:
        return _found(picture, model, starts or [], options)
    members: list[Member] = []
    reach = max(family.search.reach for family in model.families)
    spans = np.array([corners(start.box) for start in starts]) * picture.spacing
    for rows in groups_of(len(starts), meeting(spans[:, 0] - reach, spans[:, 1] + reach)):
        members += _started(picture, model, [starts[k] for k in rows], reach, options)
        yield State("Searching for shapes", min(len(members) / len(starts), 1))
    return members


def _found(
    picture: Picture, model: ManifoldModel, starts: Sequence[Start], options: ContourOptions
) -> list[Member]:
    if model.regions is None:
        raise ValueError(
            "This model was trained on shapes alone, so it cannot find objects by itself. "
            "Give starts, or train it with the images."
        )
    members, sights = [], model.look(Scene.of(picture, picture.box, model.step))
    for sight, own in zip(sights, _by_family(sights, starts)):
        if own:
            found = _members(sight, own[:1], options)[:1]
        else:
            locator = Locator(sight.family.search, sight.evidence, sight.boundary, [])
            found = members_of(
                locator.the_one() if sight.family.label else locator.everything(), sight, []
            )
        for number, member in enumerate(sorted(found, key=lambda m: tuple(m.fit.shift[0])), 1):
            member.label = sight.family.label or number
        members += found
    return members


def _started(
    picture: Picture,
    model: ManifoldModel,
    starts: list[Start],
    reach: float,
    options: ContourOptions,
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
        places = (
            start.position[None] if start.is_click or len(sights) == 1 else start.shape.interior
        )
        odds = [
            sample(s.inside, s.grid.cells(places)).mean() + (s.family.label == start.label)
            for s in sights
        ]
        groups[int(np.argmax(odds))].append(start)
    return groups
