"""Segment the frames of a time-lapse one after the other, with labels that stay."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from .grid import shared
from .picture import Picture
from .results import Object, Result
from .solving import Solver, State, relay
from .starts import Start


def follow(
    frames: Sequence[Picture],
    starts: Sequence[Start] | None,
    solve: Callable[[Picture, list[Start] | None], Solver[Result]],
    renumber: bool,
) -> Solver[Result]:
    """Each frame starts from the last one's objects, and from the starts that lie in it.

    Without starts each frame is searched anew; if ``renumber``, an object then takes the label
    of the one that it overlaps most in the frame before.
    """
    done: list[Object] = []
    problems: list[str] = []
    last: list[Object] = []

    def joined(frame: int, found: Result) -> Result:
        objects = (*done, *(replace(item, frame=frame) for item in found.objects))
        return Result(found.shape, objects, tuple(problems), len(frames))

    def restate(frame: int, state: State) -> State:
        preview = state.preview
        fraction = (frame + state.fraction) / len(frames)
        return State(f"Frame {frame}", fraction, preview and (lambda: joined(frame, preview())))

    for frame, picture in enumerate(frames):
        begun = None
        if starts is not None:
            carried = {item.label: Start(item, picture.spacing) for item in last}
            carried |= {s.label: s for s in starts if (s.item.frame or 0) == frame}
            begun = [carried[label] for label in sorted(carried)]
            if not begun:
                continue
        found = yield from relay(solve(picture, begun), partial(restate, frame))
        last = list(found.objects)
        if starts is None and renumber:
            last = _renumbered(last, [item for item in done if item.frame == frame - 1], done)
        done += [replace(item, frame=frame) for item in last]
        problems += [f"Frame {frame}: {problem}" for problem in found.problems]
    return Result(frames[0].shape, tuple(done), tuple(problems), len(frames))


def _renumbered(objects: list[Object], before: list[Object], ever: list[Object]) -> list[Object]:
    pairs = []
    for k, item in enumerate(objects):
        for old in before:
            here, there = shared(item.box, old.box)
            if common := int((item.mask[here] & old.mask[there]).sum()):
                pairs.append((common, k, old.label))
    labels: dict[int, int] = {}
    for _, k, label in sorted(pairs, reverse=True):
        if k not in labels and label not in labels.values():
            labels[k] = label
    fresh = iter(range(max((item.label for item in ever), default=0) + 1, 1 << 62))
    return [replace(item, label=labels.get(k) or next(fresh)) for k, item in enumerate(objects)]
