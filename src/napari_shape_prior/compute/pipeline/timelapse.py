"""Segment the frames of a time-lapse one after the other, with labels that stay."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from ..core.image import Image
from ..core.progress import Progress, Solver, map_progress
from ..core.results import Object, Result, best_overlaps
from ..shapes.starts import Start


def segment_timelapse(
    frames: Sequence[Image],
    starts: Sequence[Start] | None,
    solve: Callable[[Image, list[Start] | None], Solver[Result]],
    renumber: bool,
) -> Solver[Result]:
    """Each frame starts from the last one's objects, and from the starts that lie in it.

    Without starts each frame is searched anew; if ``renumber``, an object then takes the label
    of the one that it overlaps most in the frame before. A frame that fails or shows nothing is
    reported and passed over: the next one goes on from where that one began.
    """
    done: list[Object] = []
    problems: list[str] = []
    last: list[Object] = []
    carried: dict[int, Start] = {}
    errors: list[ValueError] = []
    refused = False

    def joined(frame: int, found: Result) -> Result:
        objects = (*done, *(replace(item, frame=frame) for item in found.objects))
        return Result(found.shape, objects, tuple(problems), len(frames))

    def overall(frame: int, progress: Progress) -> Progress:
        preview = progress.preview
        fraction = (frame + progress.fraction) / len(frames)
        return Progress(f"Frame {frame}", fraction, preview and (lambda: joined(frame, preview())))

    for frame, image in enumerate(frames):
        frame_starts = None
        if starts is not None:
            carried |= {s.label: s for s in starts if (s.item.frame or 0) == frame}
            frame_starts = [carried[label] for label in sorted(carried)]
            if not frame_starts:
                continue
        try:
            found = yield from map_progress(solve(image, frame_starts), partial(overall, frame))
        except ValueError as error:
            errors.append(error)
            problems.append(f"Frame {frame} was left out: {error}")
            continue
        problems += [f"Frame {frame}: {problem}" for problem in found.problems]
        refused |= found.refused
        if not found.objects:
            if last and not found.problems:
                problems.append(f"Frame {frame}: No object was found.")
            continue
        objects = list(found.objects)
        last = _renumbered(objects, last, done) if starts is None and renumber else objects
        carried = {item.label: Start(item, image.spacing) for item in last}
        done += [replace(item, frame=frame) for item in last]
    if errors and not done:
        raise errors[0]
    return Result(
        frames[0].shape, tuple(done), tuple(problems), len(frames), refused=refused and not done
    )


def _renumbered(objects: list[Object], before: list[Object], ever: list[Object]) -> list[Object]:
    """Objects take the labels of those that they overlap ``before``, or else unused ones."""
    labels = {k: before[old].label for k, old in best_overlaps(before, objects).items()}
    fresh = iter(range(max((item.label for item in ever), default=0) + 1, 1 << 62))
    return [replace(item, label=labels.get(k) or next(fresh)) for k, item in enumerate(objects)]
