"""Segment with a manifold model: look, search, let the contours settle, and score them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ...contours import solve
from ...contours.contour import Contour
from ...core.image import Image
from ...core.options import ContourOptions
from ...core.progress import Solver, finish, subtask
from ...core.results import Object, Result, without_overlap
from ...core.runtime import Array
from ...detection.detector import find
from ...detection.model import ManifoldModel, Sight
from ...detection.scoring import judge, scored
from ...detection.training import train
from ...pipeline.tiles import SIDE, tiled
from ...shapes.starts import Start
from ...shapes.templates import Placements
from .energy import Member, ModelGuide

Body = ManifoldModel
__all__ = ["Body", "judge", "segment", "train"]

_MANY_STARTS = 600


def segment(
    image: Image,
    model: ManifoldModel,
    starts: Sequence[Start] | None,
    options: ContourOptions,
    pins: Array,
) -> Solver[Result]:
    """Outline the object at each start, or without starts every object that the model finds."""
    habits = model.classes[0].habits
    cells = np.prod(image.spacing * image.shape / model.step)
    crowded = starts is None or len(starts) > _MANY_STARTS
    if (
        crowded
        and not habits.recurring
        and not len(pins)
        and cells > 2.5 * SIDE[image.ndim] ** image.ndim
    ):
        solve_tile = partial(_segment, model=model, options=options, pins=pins)
        margin = model.classes[0].search.reach + model.context / 2
        return tiled(image, starts, solve_tile, model.step, margin, not habits.overlapping)
    return _segment(image, starts, model, options, pins)


def _segment(
    image: Image,
    starts: Sequence[Start] | None,
    model: ManifoldModel,
    options: ContourOptions,
    pins: Array,
) -> Solver[Result]:
    move = solve.mover(options, image.ndim, solve.pins_by_label(starts or [], pins))
    members = yield from subtask(find(image, model, starts, options), 0, 0.5)
    guide = ModelGuide(image, members, options)
    contours = yield from solve.watched(guide, move, partial(solve.outlines_of, image.shape))
    found = [(m, _object(m, contour)) for m, contour in zip(members, contours) if m.label]
    found = _rescued(image, found, starts or [], options)
    problems = [
        f"The outline of start {item.label} vanished: the model sees only background there. "
        "Start on an object, or add examples that look like it."
        for _, item in found
        if starts is not None and not item.mask.any()
    ]
    groups: dict[Sight, list[tuple[Member, Object]]] = {}
    for member, item in found:
        if item.mask.any():
            groups.setdefault(member.sight, []).append((member, item))
    objects = []
    for sight, group in groups.items():
        objects += scored(
            image, sight, [item for _, item in group], Placements.join([m.fit for m, _ in group])
        )
    exclusive = not model.classes[0].habits.overlapping
    return solve.finished(
        image.shape, objects, exclusive, solve.topology_of(options) == "merge", problems
    )


def _object(member: Member, contour: Contour) -> Object:
    item = contour.to_object()
    return item.largest_part() if member.sight.family.habits.connected else item


def _rescued(
    image: Image,
    found: list[tuple[Member, Object]],
    starts: Sequence[Start],
    options: ContourOptions,
) -> list[tuple[Member, Object]]:
    """Where the model makes little or nothing of a click, outline what stands out there.

    The user says that there is an object, and it may be unlike any example. Its scores show that.
    """
    clicks = {start.label: start for start in starts if start.is_click}
    if not clicks:
        return found
    items = [item for _, item in found]
    exclusive = not found[0][0].sight.family.habits.overlapping
    lost = set()
    for (member, _), item in zip(found, without_overlap(items) if exclusive else items):
        if item.label in clicks:
            family = member.sight.family
            astray = not item.within(clicks[item.label].box).any() and (
                exclusive or member.quality < 0.6 * family.habits.quality
            )
            if astray or item.mask.sum() * image.spacing.prod() < 0.05 * family.search.least_volume:
                lost.add(item.label)
    if not lost:
        return found
    plain = finish(
        solve.segment(image, starts, type(options)(), np.empty((0, image.ndim)), only=lost)
    )
    for mended in plain.objects:
        for k, item in enumerate(items):
            if item.label == mended.label:
                items[k] = mended
            elif exclusive and (taken := mended.within(item.box)).any():
                items[k] = replace(item, mask=item.mask & ~taken).cropped()
    return [(member, item) for (member, _), item in zip(found, items)]
