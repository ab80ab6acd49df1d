"""What every method returns: objects, each with its box, whole mask and scores."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import ndimage
from scipy.spatial import ConvexHull

from .grid import Box, bounds, box_between, enclosing, intersecting_pairs, intersection
from .runtime import Array

HALF_DIAGONAL = 0.71
"""Of a pixel. The pixels whose centres are nearer than this to a line form an unbroken row."""
_MAX_BORDER_SECTION = 0.4
"""Of an object's largest cross-section. With more than this on the border, it is truncated."""
_MIN_ENCLOSED = 0.8
"""The share of a part's pixels that lies within the object that it belongs to."""
_MAX_DENSE_LABEL = 100_000
"""SciPy lists a box for every value up to the highest, so higher labels are ranked first."""


@dataclass(frozen=True, eq=False)
class Object:
    """One object. ``mask`` fills ``box``, and may overlap other objects' masks.

    ``curve`` holds a snake's vertices and ``points`` an active shape's, in pixels. ``frame`` is
    the index in a time-lapse. ``inferred`` holds points (n, ndim) along the parts of the outline
    that a model did not see, but inferred. ``class_name`` is set by a model of classes. An
    object is ``edited`` if the user drew or changed it. The last of its landmarks may be
    semilandmarks along curves; ``semilandmarks`` then says how many each curve has.
    """

    label: int
    box: Box
    mask: Array
    scores: Mapping[str, float] = field(default_factory=dict)
    curve: Array | None = None
    closed: bool = True
    frame: int | None = None
    points: Array | None = None
    inferred: Array | None = None
    class_name: str = ""
    edited: bool = False
    semilandmarks: tuple[int, ...] = ()

    @classmethod
    def of_points(
        cls,
        points: Array,
        shape: tuple[int, ...],
        label: int = 1,
        semilandmarks: tuple[int, ...] = (),
    ) -> Object:
        """An object known by its landmarks, some of which may be NaN. Its mask is their hull."""
        known = points[~np.isnan(points).any(1)]
        if not len(known):
            raise ValueError("A specimen has no landmarks. Place some, or leave it out.")
        box = box_between(known.min(0), known.max(0) + 1, shape)
        low, high = bounds(box)
        mask = np.ones(high - low, bool)
        if np.linalg.matrix_rank(known - known[0]) == len(shape):
            indices: Any = np.indices(mask.shape, sparse=True)
            for *normal, offset in ConvexHull(known - low).equations:
                mask &= sum(n * c for n, c in zip(normal, indices)) + offset < HALF_DIAGONAL
        return cls(label, box, mask, points=points, semilandmarks=semilandmarks)

    def landmarks_and_curves(self) -> list[Array]:
        """Its points in parts: the fixed landmarks, and then the semilandmarks of each curve."""
        assert self.points is not None
        counts = [len(self.points) - sum(self.semilandmarks), *self.semilandmarks]
        return np.split(self.points, np.cumsum(counts)[:-1])

    def is_truncated(self, shape: tuple[int, ...]) -> bool:
        """Whether the border of an image takes off more than a sliver of the object."""
        for axis, (span, size) in enumerate(zip(self.box, shape)):
            for end, touches in ((0, span.start == 0), (-1, span.stop == size)):
                if touches:
                    sections = np.moveaxis(self.mask, axis, 0).reshape(span.stop - span.start, -1)
                    if sections[end].sum() > _MAX_BORDER_SECTION * sections.sum(1).max():
                        return True
        return False

    def cropped(self) -> Object:
        """The same object in its tightest box. An empty one is left as it is."""
        found = ndimage.find_objects(self.mask.view(np.uint8))
        if not found:
            return self
        box = tuple(slice(s.start + t.start, s.start + t.stop) for s, t in zip(self.box, found[0]))
        return replace(self, box=box, mask=self.mask[found[0]].copy())

    def moved(self, by: Array) -> Object:
        """The same object, so many pixels further along each axis."""
        box = tuple(slice(s.start + a, s.stop + a) for s, a in zip(self.box, by.tolist()))
        return replace(self, box=box).with_points_mapped(lambda points: points + by)

    def with_points_mapped(self, function: Callable[[Array], Array]) -> Object:
        """The object with a function applied to each of its arrays of points."""
        curve, points, inferred = (
            None if p is None else function(p) for p in (self.curve, self.points, self.inferred)
        )
        return replace(self, curve=curve, points=points, inferred=inferred)

    def largest_part(self) -> Object:
        """The object's largest connected component."""
        parts, count = ndimage.label(self.mask, np.ones((3,) * self.mask.ndim))
        if count < 2:
            return self
        return replace(self, mask=parts == np.bincount(parts.ravel())[1:].argmax() + 1).cropped()

    def within(self, box: Box) -> Array:
        """The mask on another box."""
        out = np.zeros([s.stop - s.start for s in box], bool)
        there, here = intersection(box, self.box)
        out[there] = self.mask[here]
        return out


def objects_in(labels: Array) -> list[Object]:
    """One object for each value other than zero in an integer array, in the order of values."""
    values, dense = None, labels
    if labels.max(initial=0) > _MAX_DENSE_LABEL:
        values = np.union1d(labels, np.zeros(1, labels.dtype))
        dense = np.searchsorted(values, labels)
    return [
        Object(k if values is None else int(values[k]), box, dense[box] == k)
        for k, box in enumerate(ndimage.find_objects(dense), 1)
        if box is not None
    ]


def union(objects: Sequence[Object]) -> Object:
    """The first object, with the pixels of all."""
    box = enclosing(item.box for item in objects)
    mask = objects[0].within(box)
    for item in objects[1:]:
        mask[intersection(box, item.box)[0]] |= item.mask
    return replace(objects[0], box=box, mask=mask)


def overlapping(objects: Sequence[Object]) -> Iterator[tuple[int, int, Array]]:
    """The pairs of objects that share pixels, and those pixels where their boxes intersect."""
    if len(objects) < 2:
        return
    spans = np.array([bounds(item.box) for item in objects])
    for i, j in intersecting_pairs(spans[:, 0], spans[:, 1]).tolist():
        in_i, in_j = intersection(objects[i].box, objects[j].box)
        if (both := objects[i].mask[in_i] & objects[j].mask[in_j]).any():
            yield i, j, both


def overlapping_between(
    first: Sequence[Object], second: Sequence[Object]
) -> Iterator[tuple[int, int, int]]:
    """The pairs that share pixels: an index into each of two lists, and the number of pixels."""
    for i, j, both in overlapping([*first, *second]):
        if i < len(first) <= j:
            yield i, j - len(first), int(both.sum())


def best_overlaps(before: Sequence[Object], after: Sequence[Object]) -> dict[int, int]:
    """Match two lists one to one, most shared pixels first: each index of ``after`` to its own."""
    pairs = [(shared, j, i) for i, j, shared in overlapping_between(before, after)]
    matches: dict[int, int] = {}
    taken = set()
    for _, later, earlier in sorted(pairs, reverse=True):
        if later not in matches and earlier not in taken:
            matches[later] = earlier
            taken.add(earlier)
    return matches


def without_overlap(objects: list[Object]) -> list[Object]:
    """Give each shared pixel to the object in which it lies deepest, or the first on a tie."""
    depths: dict[int, Array] = {}
    masks: dict[int, Array] = {}
    for i, j, both in overlapping(objects):
        in_i, in_j = intersection(objects[i].box, objects[j].box)
        for k in {i, j} - depths.keys():
            masks[k] = objects[k].mask.copy()
            depth = ndimage.distance_transform_edt(np.pad(masks[k], 1))
            depths[k] = depth[(slice(1, -1),) * depth.ndim]
        first_wins = depths[i][in_i] >= depths[j][in_j]
        masks[i][in_i] &= ~both | first_wins
        masks[j][in_j] &= ~both | ~first_wins
    return [replace(item, mask=masks[k]) if k in masks else item for k, item in enumerate(objects)]


def containers(objects: Sequence[Object]) -> dict[int, int]:
    """The index of each object that lies within a larger one of another class, and that one's."""
    if len({item.class_name for item in objects}) < 2:
        return {}
    solid = [replace(item, mask=ndimage.binary_fill_holes(item.mask)) for item in objects]
    found = {}
    for i, j, both in overlapping(solid):
        inner, outer = sorted((i, j), key=lambda k: solid[k].mask.sum())
        if (
            objects[i].class_name != objects[j].class_name
            and objects[i].frame == objects[j].frame
            and both.sum() >= _MIN_ENCLOSED * solid[inner].mask.sum()
        ):
            found[inner] = outer
    return found


@dataclass(frozen=True)
class View:
    """How an image differs from a model's examples.

    It is magnified, its contrast is inverted, or it is mirrored along some spatial axes. A view
    that ``ignores_debris`` scales the intensities without the few that stand out most.
    """

    magnification: float = 1.0
    inverted: bool = False
    mirrored: tuple[int, ...] = ()
    ignores_debris: bool = False


@dataclass(frozen=True, eq=False)
class Result:
    """The objects found in an image of spatial ``shape``, or in each of its ``frames``.

    ``problems`` names each start that gave no usable outline, with the likely cause.
    ``maps`` are images that a method gives besides, such as an uncertainty. ``details`` is what
    is particular to a method. ``source`` is the image as the interface opened it.
    ``view`` is how the model found the image to differ from its examples. An image that it
    ``refused`` has no objects, and the likely cause in ``problems``.
    """

    shape: tuple[int, ...]
    objects: tuple[Object, ...]
    problems: tuple[str, ...] = ()
    frames: int | None = None
    maps: Mapping[str, Array] = field(default_factory=dict)
    details: Any = None
    source: Any = field(default=None, repr=False)
    view: View = View()
    refused: bool = False

    @property
    def placement(self) -> dict[str, Any]:
        """Keyword arguments that put a napari layer with the axes of ``labels`` on its source."""
        if self.source is None:
            return {}
        return dict(self.source.display.with_axes(self.source.raster.axes).attributes)

    @cached_property
    def labels(self) -> Array:
        """A label image, with time first in a time-lapse. Overlaps go to the deeper object."""
        top = max((item.label for item in self.objects), default=0)
        kind = np.promote_types(np.min_scalar_type(top), np.uint16)
        out = np.zeros((self.frames or 1, *self.shape), kind)
        for frame, plane in enumerate(out):
            present = [item for item in self.objects if (item.frame or 0) == frame]
            parts = containers(present)
            whole = [item for k, item in enumerate(present) if k not in parts]
            for item in without_overlap(whole) + [present[k] for k in parts]:
                plane[item.box][item.mask] = item.label
        if self.source is not None:  # a single slice is segmented in 2D, but keeps its axis here
            return out.reshape(self.source.shape)
        return out if self.frames else out[0]

    @property
    def table(self) -> dict[str, list[Any]]:
        """Columns with one row for each object: its label, frame, class and scores."""
        columns: dict[str, list[Any]] = {"label": [item.label for item in self.objects]}
        if self.frames:
            columns["frame"] = [item.frame for item in self.objects]
        if any(item.class_name for item in self.objects):
            columns["class"] = [item.class_name for item in self.objects]
        if parts := containers(self.objects):
            columns["part_of"] = [
                self.objects[parts[k]].label if k in parts else "" for k in range(len(self.objects))
            ]
        for name in dict.fromkeys(name for item in self.objects for name in item.scores):
            columns[name] = [item.scores.get(name, np.nan) for item in self.objects]
        return columns
