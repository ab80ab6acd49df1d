"""Look at an image with a model, and search it for the model's shapes."""

from collections.abc import Sequence

import numpy as np

from ..appearance.pyramid import Pyramid
from ..core.grid import Box, bounds, connected_groups, intersecting_pairs
from ..core.image import Image
from ..core.interpolation import sample
from ..core.options import ContourOptions
from ..core.progress import Progress, Solver
from ..methods.shape_contour.energy import Member, members_of
from ..shapes.distance import SignedDistance
from ..shapes.matching import match_templates
from ..shapes.starts import Start
from .candidates import Locator
from .model import ManifoldModel, Sight
from .shapes_only import plain_sights


def find(
    image: Image,
    model: ManifoldModel,
    starts: Sequence[Start] | None,
    options: ContourOptions,
    whole: bool = False,
) -> Solver[list[Member]]:
    """A member for each start, or without starts for each object that the model finds.

    With ``whole``, there is one for each family, which a start of that family places.
    """
    yield Progress("Searching for shapes", 0)
    if starts is None or whole:
        return _found(image, model, starts or [], options)
    members: list[Member] = []
    reach = max(family.search.reach for family in model.classes)
    spans = np.array([bounds(start.box) for start in starts]) * image.spacing
    for rows in connected_groups(
        len(starts), intersecting_pairs(spans[:, 0] - reach, spans[:, 1] + reach)
    ):
        members += _started(image, model, [starts[k] for k in rows], reach, options)
        yield Progress("Searching for shapes", min(len(members) / len(starts), 1))
    return members


def _found(
    image: Image, model: ManifoldModel, starts: Sequence[Start], options: ContourOptions
) -> list[Member]:
    if model.regions is None:
        raise ValueError(
            "This model was trained on shapes alone, so it cannot find objects by itself. "
            "Give starts, or train it with the images."
        )
    members, sights = [], model.look(Pyramid.of(image, image.box, model.step))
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
    image: Image,
    model: ManifoldModel,
    starts: list[Start],
    reach: float,
    options: ContourOptions,
) -> list[Member]:
    """Search around some starts, in a wider area if an object turns out to be abnormally large."""
    spans = np.array([bounds(start.box) for start in starts]) * image.spacing
    low, high = spans[:, 0].min(0), spans[:, 1].max(0)
    while True:
        box = image.around(low - reach - model.context, high + reach + model.context)
        if model.regions is None:
            sights = plain_sights(image, box, model, starts, options)
        else:
            sights = model.look(Pyramid.of(image, box, model.step))
        members = []
        for sight, own in zip(sights, _by_family(sights, starts)):
            if own:
                members += _members(sight, own, options)
        if not any(m.extra and _leaves(m.extra, box, image, model.context / 2) for m in members):
            return members
        reach = 2 * reach + model.context


def _members(sight: Sight, starts: list[Start], options: ContourOptions) -> list[Member]:
    search = sight.family.search
    locator = Locator(search, sight.evidence, sight.boundary, starts)
    members = members_of(locator.from_starts(), sight, starts)
    for member, start in zip(members, starts):
        if (start.settled or options.begin == "as-drawn") and not start.is_click:
            member.fit, member.drawn = (
                match_templates(search.templates, [start.shape], search.max_rotation),
                start,
            )
    return members


def _leaves(shape: SignedDistance, box: Box, image: Image, margin: float) -> bool:
    low, high = bounds(box)
    before = (shape.boundary.min(0) < low * image.spacing + margin) & (low > 0)
    after = (shape.boundary.max(0) > high * image.spacing - margin) & (high < image.shape)
    return bool((before | after).any())


def _by_family(sights: Sequence[Sight], starts: Sequence[Start]) -> list[list[Start]]:
    """Give each start to the family that the image shows there; on a tie, that of its label."""
    groups: list[list[Start]] = [[] for _ in sights]
    for start in starts:
        places = (
            start.position[None] if start.is_click or len(sights) == 1 else start.shape.interior
        )
        odds = [
            sample(s.inside, s.grid.indices(places)).mean() + (s.family.label == start.label)
            for s in sights
        ]
        groups[int(np.argmax(odds))].append(start)
    return groups
