"""From starts to a result, by level sets or snakes: what is the same with and without a model."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ..core.grid import connected_groups
from ..core.image import Image
from ..core.options import ContourOptions, LevelSetOptions, SnakeOptions
from ..core.progress import Progress, Solver
from ..core.results import Object, Result, overlapping, union, without_overlap
from ..core.runtime import Array
from ..shapes.starts import Start
from .classic import GrownStart, ImageForces, grow_starts
from .contour import Contour
from .evolution import ForceField, Mover, evolve_contours
from .filament import trace
from .level_set import move_level_set
from .narrow_band import Force
from .snake import move_snake
from .threshold_dynamics import move_by_thresholds

_MAX_SPACING_RATIO = 20
"""Contours with no model take slices that lie more pixels apart than this to lie this far apart.

Time steps, and the gaps between a snake's vertices, follow the finest axis, so the work of crossing
a slice grows with the ratio. Smoothing reaches a few pixels, and ties no such slices together.
"""
_PROGRESS_DECAY = 0.6
"""The number of rounds is unknown, so each leaves this share of the progress bar's remainder."""
_MAX_FILLED = 0.95
"""An outline that holds more of the image has leaked."""


def pins_by_label(starts: Sequence[Start], pins: Array) -> dict[int, Array]:
    """Give each of the positions ``pins`` (n, ndim) to the label of the nearest start."""

    def gaps(start: Start) -> Array:
        near = start.position[None] if start.is_click else start.shape.boundary
        return np.linalg.norm(pins[:, None] - near, axis=2).min(1)

    nearest = np.argmin([gaps(start) for start in starts], 0) if len(pins) else np.empty(0)
    return {start.label: pins[nearest == k] for k, start in enumerate(starts)}


def mover(options: ContourOptions, ndim: int, pins: dict[int, Array], advection: bool) -> Mover:
    """The update step that the options ask for: a snake's or a level set's.

    Threshold dynamics is the quicker level set, for forces without ``advection``.
    """
    if isinstance(options, SnakeOptions):
        if ndim != 2:
            raise ValueError(
                "A snake is a curve in a 2D image. Use the level set for a volume, or say "
                "axes='TYX' if the first axis is time."
            )

        def move(contour: Contour, force: Force) -> Contour:
            return move_snake(contour, force, options, pins.get(contour.label, np.empty((0, 2))))

        return move
    keep_topology = topology_of(options) == "keep"
    if advection or keep_topology:
        return partial(move_level_set, keep_topology=keep_topology)
    return move_by_thresholds


def topology_of(options: ContourOptions) -> str:
    return options.topology if isinstance(options, LevelSetOptions) else "free"


def evolve_with_progress(
    field: ForceField, move: Mover, preview: Callable[[list[Contour]], Result]
) -> Solver[list[Contour]]:
    """Evolve contours to convergence, reporting progress and a preview after each round."""
    contours: list[Contour] = []
    for done, contours in enumerate(evolve_contours(field, move)):
        yield Progress(
            "Moving the outlines", 1 - 0.5 * _PROGRESS_DECAY**done, partial(preview, contours)
        )
    return contours


def outlines_of(shape: tuple[int, ...], contours: Sequence[Contour]) -> Result:
    return Result(shape, tuple(c.to_object() for c in contours if c.label and not c.is_empty))


def finished(
    shape: tuple[int, ...],
    objects: list[Object],
    exclusive: bool,
    merge: bool,
    problems: Sequence[str],
) -> Result:
    """The result, with overlapping objects joined if ``merge``, or cut apart if ``exclusive``."""
    objects = _merged(objects) if merge and objects else objects
    if exclusive:
        objects = [item for item in without_overlap(objects) if item.mask.any()]
    return Result(shape, tuple(sorted(objects, key=lambda item: item.label)), tuple(problems))


def _merged(objects: list[Object]) -> list[Object]:
    """Join objects that overlap, under the lowest of their labels."""
    pairs = np.array([(i, j) for i, j, _ in overlapping(objects)])
    groups = ([objects[k] for k in rows] for rows in connected_groups(len(objects), pairs))
    return [union(sorted(group, key=lambda item: item.label)) for group in groups]


def segment(
    image: Image,
    starts: Sequence[Start],
    options: ContourOptions,
    pins: Array,
) -> Solver[Result]:
    """Move contours from their starts with no model."""
    spacing = np.minimum(image.spacing, _MAX_SPACING_RATIO * image.spacing.min())
    pins = pins * (spacing / image.spacing)
    if not np.array_equal(spacing, image.spacing):
        starts = [replace(start, spacing=spacing) for start in starts]
        image = replace(image, spacing=spacing)
    pinned = pins_by_label(starts, pins)
    topology = topology_of(options)
    move = mover(options, image.ndim, pinned, advection=True)
    objects, problems = [], []
    if isinstance(options, SnakeOptions):
        for start in (start for start in starts if start.is_open):
            yield Progress("Following lines", 0)
            objects.append(trace(image, start, options, pinned[start.label]))
        starts = [start for start in starts if not start.is_open]

    grown_starts: list[GrownStart] = []
    for grown in grow_starts(image, starts, options.force, topology != "merge"):
        yield Progress("Growing the starts", 0.5 * len(grown_starts) / len(starts))
        if grown.growth or not grown.start.is_click or options.begin == "as-drawn":
            grown_starts.append(grown)
        else:
            problems.append(_nothing_found(image, grown.start))
    as_drawn = options.begin == "as-drawn" or topology == "keep"
    field = ImageForces(image, grown_starts, options, as_drawn)
    contours = yield from evolve_with_progress(field, move, partial(outlines_of, image.shape))
    for contour, grown in zip(contours, grown_starts):
        item = contour.to_object()
        if contour.is_empty:
            problems.append(
                f"The outline of start {item.label} vanished: nothing in the image held it. "
                "Start on the object, lower the smoothing, or raise the balloon."
            )
        elif item.mask.sum() > _MAX_FILLED * np.prod(image.shape):
            problems.append(
                f"The outline of start {item.label} filled the image: no edge stopped it. "
                "Start inside the object, lower the balloon, or train a model."
            )
        elif grown.growth is None and options.begin == "grown" and options.force == "auto":
            problems.append(_nothing_found(image, grown.start))
        else:
            objects.append(item)
    return finished(image.shape, objects, True, topology == "merge", problems)


def _nothing_found(image: Image, start: Start) -> str:
    image.intensity_range(start.box)  # a constant image has its own message
    return (
        f"Start {start.label} found no object: nothing there stands out from its surroundings, "
        "so an outline would vanish or fill the image. Start on the object, or train a model."
    )
