"""What each of a user's gestures does to the outlines of an image."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..api.assisting import Assistant, has_flooded
from ..batch.changes import Change
from ..compute.core.examples import connected_parts
from ..compute.core.grid import Grid, bounds, pad_box
from ..compute.core.progress import Solver
from ..compute.core.results import Object, objects_in, union
from ..compute.core.runtime import Array
from ..compute.pipeline import editing
from ..compute.shapes.distance import SignedDistance
from ..compute.shapes.polygons import Outline, covered
from ..compute.shapes.starts import click
from ..files.models import Model
from .outlines import Outlines, holds

_MARK_RADIUS = 4.0
"""In pixels: the least radius of the background that a click marks."""
_GRIP_REACH = 12.0
"""In pixels: how far from a boundary a drag may begin, if that is outside the object."""
_ENCLOSED = 0.9
"""An outline lies inside another if this share of it does."""
_MIN_LOOP = 4
"""A drawn outline of fewer pixels is a slip of the mouse."""


def _edited(item: Object) -> Object:
    return replace(item, edited=True, scores={}, curve=None, inferred=None)


def _without(item: Object, other: Object) -> Object:
    return _edited(replace(item, mask=item.mask & ~other.within(item.box)).cropped())


@dataclass(frozen=True, eq=False)
class Gestures:
    """For one ``frame``, which is None unless the image is a time-lapse.

    Positions are in pixels: (ndim,) for a click, and (n, ndim) for a stroke. ``name`` is the class
    that the user has chosen, and ``label`` the chosen structure's. Each gesture confirms the
    objects that it leaves, and raises a ValueError that says why if it can do nothing.
    """

    outlines: Outlines
    model: Model | None
    frame: int | None = None
    name: str = ""
    label: int = 0

    @property
    def _assistant(self) -> Assistant:
        return Assistant(self.outlines.picture(self.frame), self.model, self.outlines.view)

    def _at(self, pixel: Array) -> Object:
        if (item := self.outlines.at(pixel, self.frame)) is None:
            raise ValueError("There is no object here. Click inside an outline.")
        return item

    def _new(self, item: Object) -> Object:
        name = "" if self.outlines.structures else self.name or item.class_name
        return replace(item, label=self.label, frame=self.frame, class_name=name, edited=True)

    def accept(self, items: Sequence[Object]) -> Change:
        return self.outlines.change(items, items)

    def finish(self) -> Change:
        """Accept all predictions, and say that the image has no other objects."""
        outlines = self.outlines
        change = self.accept(outlines.predicted)
        confirmed = set(outlines.confirmed)
        unseen = [own for own in outlines.item.result.objects if own not in confirmed]
        return replace(change, before=unseen, after=change.accepted, finishes=True)

    def add(self, pixel: Array) -> Solver[Change]:
        """Accept the prediction at a click, or outline the object there."""
        item = self.outlines.at(pixel, self.frame)
        if item in self.outlines.confirmed:
            raise ValueError("This object is confirmed already. To replace it, draw around it.")
        if item is not None and self.label in (0, item.label):
            return self.accept([replace(item, class_name=self.name) if self.name else item])
        shape = self.outlines.item.result.shape
        return (yield from self._grown(click(self.label or 1, pixel, shape)))

    def _grown(self, start: Object) -> Solver[Change]:
        result = yield from self._assistant.found(start)
        found = [item for item in result.objects if item.label == start.label and item.mask.any()]
        if not found or has_flooded(found, result.shape):
            what = "floods the image" if found else "finds no object"
            raise ValueError(f"That {what}, so nothing was added. Drag to draw around the object.")
        return self.outlines.change([], [self._new(found[0])])

    def draw(self, stroke: Array) -> Solver[Change]:
        """Add an outline as it was drawn, in place of a confirmed one that it mostly shares.

        In a volume it is one section. It joins the structure, or the confirmed object that it lies
        over; any other object is grown from it.
        """
        outlines, shape = self.outlines, self.outlines.item.result.shape
        stroke = np.c_[np.round(stroke[:, :-2]), stroke[:, -2:]]
        drawn = covered(Outline("polygon", stroke), self.label or 1, shape).cropped()
        if drawn.mask.sum() < _MIN_LOOP:
            raise ValueError("That outline holds nothing. Draw all the way around the object.")
        drawn = replace(drawn, curve=None)
        owner = self._owner(drawn)
        if len(shape) == 3 and owner is None and not outlines.structures:
            return (yield from self._grown(drawn))
        drawn, around = self._nested(self._new(drawn))
        if owner is not None:
            name = drawn.class_name or owner.class_name
            drawn = replace(drawn, label=owner.label, class_name=name)
        if owner is not None and len(shape) == 3:
            plane = (drawn.box[0], *owner.box[1:])
            drawn = union([drawn, _without(owner, Object(0, plane, owner.within(plane)))]).cropped()
        return outlines.change([*filter(None, [owner]), *around], [drawn, *around.values()])

    def _nested(self, drawn: Object) -> tuple[Object, dict[Object, Object]]:
        """A structure that is drawn inside another leaves a hole in it, whichever comes first.

        Returns the drawing, and the structures around it as they were and as they become.
        """
        around = {}
        for item in self.outlines.confirmed if self.outlines.structures else ():
            if item.frame == self.frame and item.label != self.label:
                shared = (item.within(drawn.box) & drawn.mask).sum()
                section = item.within((*drawn.box[:-2], *item.box[-2:])).sum()
                if shared > _ENCLOSED * min(section, drawn.mask.sum()):
                    if section < drawn.mask.sum():
                        drawn = _without(drawn, item)
                    else:
                        around[item] = _without(item, drawn)
        return drawn, around

    def _owner(self, drawn: Object) -> Object | None:
        """The object that a drawing is meant to correct."""
        outlines = self.outlines
        if outlines.structures:
            shown = [*outlines.confirmed, *outlines.predicted]
            return next((o for o in shown if (o.label, o.frame) == (self.label, self.frame)), None)
        # An object's end may lie in the slice before or after.
        box = pad_box(drawn.box, np.arange(drawn.mask.ndim)[::-1] // 2, outlines.item.result.shape)
        flat = drawn.mask.reshape(drawn.mask.shape[-2:])
        for item in (own for own in outlines.confirmed if own.frame == self.frame):
            shared = (item.within(box).reshape(-1, *flat.shape).any(0) & flat).sum()
            widest = item.mask.sum((-2, -1)).max()
            if 2 * shared > (max(flat.sum(), widest) if item.mask.ndim == 2 else flat.sum()):
                return item
        return None

    def delete(self, item: Object) -> Change:
        return self.outlines.change([item], [], [item])

    def delete_at(self, pixel: Array) -> Change:
        return self.delete(self._at(pixel))

    def split(self, first: Array, second: Array) -> Change:
        """Divide an object between two clicks in it."""
        item = self._at(first)
        if not holds(item, second, self.frame):
            raise ValueError("The two clicks must lie in the same object, one in each part.")
        return self._split(item, [first[None], second[None]])

    def cut(self, stroke: Array) -> Change:
        """Divide the object that a stroke crosses."""
        stroke = np.c_[np.round(stroke[:, :-2]), stroke[:, -2:]]
        line = covered(Outline("path", stroke), 1, self.outlines.item.result.shape)
        for item in self._crossed(line):
            plane = (*line.box[:-2], *item.box[-2:])
            sides = Object(1, plane, item.within(plane) & ~line.within(plane))
            parts = sorted(connected_parts(sides), key=lambda part: -part.mask.sum())[:2]
            if len(parts) == 2 and sides.mask.any():
                markers = [np.argwhere(part.mask) + bounds(part.box)[0] for part in parts]
                return self._split(item, markers)
        raise ValueError("That stroke divides no object. Draw it right across one.")

    def _crossed(self, line: Object) -> list[Object]:
        """The objects that a line meets, first the one that it runs in longest."""
        shown = [*self.outlines.confirmed, *self.outlines.predicted]
        met = {o: (line.within(o.box) & o.mask).sum() for o in shown if o.frame == self.frame}
        return sorted((item for item in met if met[item]), key=lambda item: -met[item])

    def _parts(self, item: Object, markers: Sequence[Array]) -> list[Object]:
        picture, prior = self.outlines.picture(self.frame), self._assistant.prior_for(item)
        return list(map(_edited, editing.split(picture, item, markers, prior)))

    def _split(self, item: Object, markers: Sequence[Array]) -> Change:
        if self.outlines.structures:
            raise ValueError("A structure occurs once. To take a part of it away, use Not here.")
        first, second = self._parts(item, markers)
        return self.outlines.change([item], [first, replace(second, label=0)])

    def merge(self, points: Array) -> Change:
        """Join the objects at two clicks, or those along a stroke."""
        items = list(filter(None, dict.fromkeys(self.outlines.at(p, self.frame) for p in points)))
        if len(items) < 2:
            raise ValueError("Click two different objects, or drag from one to the other.")
        picture, prior = self.outlines.picture(self.frame), self._assistant.prior_for(items[0])
        return self.outlines.change(items, [_edited(editing.joined(picture, items, prior))])

    def not_here(self, pixel: Array) -> Change:
        """Take the part at a click away from its object, or mark the background there."""
        outlines, picture = self.outlines, self.outlines.picture(self.frame)
        if (item := outlines.at(pixel, self.frame)) is None:
            box = pad_box(click(0, pixel, picture.shape).box, _MARK_RADIUS, picture.shape)
            offsets = Grid.over(box, picture.spacing).positions() - pixel * picture.spacing
            mark = Object(
                0, box, np.linalg.norm(offsets, axis=-1) <= _MARK_RADIUS, frame=self.frame
            )
            return outlines.change([], [], [mark])
        shape = SignedDistance.of(item, picture.spacing)
        pixels = np.argwhere(item.mask) + bounds(item.box)[0]
        distances = np.linalg.norm((pixels - pixel) * picture.spacing, axis=1)
        # What stays is marked by a pixel that is both deep in the object and far from the click.
        core = pixels[(distances * -shape.at(pixels * picture.spacing)).argmax()]
        kept, removed = self._parts(item, [core[None], pixel[None]])
        return outlines.change([item], [kept], [removed])

    def move_boundary(self, grip: Array, target: Array) -> Change:
        """Move the boundary that lies nearest to where a drag began."""
        outlines, picture = self.outlines, self.outlines.picture(self.frame)
        box = pad_box(
            click(0, grip, picture.shape).box, _GRIP_REACH / picture.spacing, picture.shape
        )
        near = self._crossed(Object(0, box, np.ones(np.diff(bounds(box), axis=0)[0], bool)))
        if not near:
            raise ValueError("Begin the drag on an outline.")
        position = (grip * picture.spacing)[None]
        item = min(near, key=lambda own: SignedDistance.of(own, picture.spacing).at(position)[0])
        moved = _edited(
            editing.dragged(picture, item, grip, target, self._assistant.prior_for(item))
        )
        if not moved.mask.any():
            raise ValueError("That would leave nothing of the object. To remove it, use Delete.")
        lost = _without(item, moved)
        return outlines.change([item], [moved], [lost] if lost.mask.any() else [])

    def set_class(self, pixel: Array) -> Change:
        item = self._at(pixel)
        if self.outlines.structures:
            return self.outlines.change([item], [replace(item, label=self.label, edited=True)])
        if not self.name:
            raise ValueError("Type a name for the class first, in the box beside the tools.")
        return self.outlines.change([item], [replace(item, class_name=self.name, edited=True)])

    def paint(self, before: Array, after: Array) -> Change:
        """Take a stroke of the brush, from the confirmed labels of this frame without and with it.

        Only its pixels change, so the parts of an object that another one covers stay.
        """
        (stroke,) = objects_in((before != after).view(np.uint8))
        old, new = [], []
        present = {o.label: o for o in self.outlines.confirmed if o.frame == self.frame}
        values = np.union1d(before[stroke.box][stroke.mask], after[stroke.box][stroke.mask])
        for label in filter(None, values.tolist()):
            was, now = (labels[stroke.box] == label for labels in (before, after))
            item = replace(self._new(replace(stroke, mask=now & ~was)), label=label)
            if label in present:
                old.append(present[label])
                item = _without(union([present[label], item]), replace(stroke, mask=was & ~now))
            new += [_edited(item.cropped())] if item.mask.any() else []
        return self.outlines.change(old, new)
