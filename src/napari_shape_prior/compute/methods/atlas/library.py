"""The atlases of a model: cropped to their labels, scaled alike, and aligned to one template."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np

from ...appearance.pyramid import normalised
from ...core.archive import Archive
from ...core.examples import Example
from ...core.grid import Box, Grid, bounds, intersection, pad_box
from ...core.image import Image
from ...core.progress import Progress, Solver
from ...core.runtime import Array, floats, in_threads
from ...registration.linear import register_linear
from ...registration.texture import Level, cells_for, correlation, textures
from ...registration.transforms import Affine, warp

_OVERVIEW_CELLS = 60_000
MARGIN = 12
"""Cells around the labels that registration and fusion look at."""


@dataclass(frozen=True, eq=False)
class Atlas:
    """An image (float16) and its labels (indices) on one grid.

    ``from_template`` takes the template's positions to this atlas's, and ``portrait`` is its local
    contrast there, by which atlases are selected.
    """

    name: str
    image: Array
    labels: Array
    grid: Grid
    from_template: Affine
    portrait: Array

    def write(self, archive: Archive) -> None:
        archive.put(name=self.name, image=self.image, labels=self.labels, descriptor=self.portrait)
        self.grid.write(archive / "grid")
        transform = self.from_template
        (archive / "from_template").put(linear=transform.linear, shift=transform.shift)

    @classmethod
    def read(cls, archive: Archive, ndim: int, values: int) -> "Atlas":
        image, transform = archive.array("image", *[None] * ndim), archive / "from_template"
        return cls(
            archive.text("name"),
            image,
            archive.indices("labels", *image.shape, below=values),
            Grid.read(archive / "grid", image.shape),
            Affine(transform.array("linear", ndim, ndim), transform.array("shift", ndim)),
            archive.any_array("descriptor"),
        )


@dataclass(frozen=True, eq=False)
class AtlasSet:
    """``values`` are the label values of the indices, 0 first. ``template`` is the mean overview.

    ``fit`` is how well the atlases' overviews typically match it.
    """

    atlases: tuple[Atlas, ...]
    values: Array
    template: Level
    fit: float

    def write(self, archive: Archive) -> None:
        archive.put(label_values=self.values)
        (archive / "template").put(image=self.template.values, correlation=self.fit)
        self.template.grid.write(archive / "template" / "grid")
        for number, atlas in enumerate(self.atlases):
            atlas.write(archive / "atlases" / number)

    @classmethod
    def read(cls, archive: Archive, ndim: int) -> "AtlasSet":
        values, template = archive.array("label_values", None, of=int), archive / "template"
        atlases = tuple(Atlas.read(own, ndim, len(values)) for own in archive.parts("atlases"))
        archive.require(bool(atlases), "atlases")
        image = template.array("image", *[None] * ndim)
        mean = Level(image, Grid.read(template / "grid", image.shape))
        return cls(atlases, values, mean, template.number("correlation"))

    @cached_property
    def cells(self) -> list[float]:
        return cells_for(self.template.grid, _OVERVIEW_CELLS)

    @cached_property
    def _pyramid(self) -> list[Level]:
        return textures(self.template, self.cells)

    def align(self, image: Image) -> tuple[Affine, float, Level]:
        """From the template to an image, the fit of that, and the image's overview."""
        seen = overview(image, self.cells[-1])
        guess = Affine(np.eye(image.ndim), np.zeros(image.ndim))
        return *register_linear(self._pyramid, textures(seen, self.cells), "affine", guess), seen

    def portrait_of(self, seen: Level, from_template: Affine) -> Array:
        level = self._pyramid[max(len(self.cells) - 2, 0)]
        coarse = seen.coarser(float(level.grid.step.min())).contrast()
        return warp(coarse.values, coarse.grid, from_template(level.grid.positions())).astype(
            np.float16
        )

    def nearest(self, portrait: Array) -> list[Atlas]:
        """The atlases, the most similar first."""
        return sorted(
            self.atlases, key=lambda a: -correlation(floats(a.portrait), floats(portrait))
        )

    def region(self, image: Image, from_template: Affine) -> Box:
        """Where in an image the structures may be."""
        ends = []
        for atlas in self.atlases:
            own = np.array(list(product(*zip(atlas.grid.origin, atlas.grid.end))))
            ends.append(from_template(atlas.from_template.inverse(own)))
        return image.around(np.median(np.min(ends, 1), 0), np.median(np.max(ends, 1), 0))


def grey(image: Image, box: Box, stride: Array | None = None) -> Level:
    """A box of an image as one channel, from about 0 to 1."""
    channels, grid = normalised(image, box, stride)
    return Level(channels[0] if len(channels) == 1 else channels.mean(0), grid)


def overview(image: Image, cell: float) -> Level:
    return grey(image, image.box, image.stride(cell)).coarser(cell)


def collect(examples: Sequence[Example]) -> Solver[AtlasSet]:
    for example in examples:
        if not example.has_image or not example.objects:
            raise ValueError(
                f"The atlas {example.name} has no {'labels' if example.has_image else 'image'}. "
                "Give it some, or leave it out."
            )
    values = np.array([0, *sorted({item.label for e in examples for item in e.objects})])
    cell = float(
        np.median(
            [
                cells_for(Grid.over(e.image.box, e.image.spacing), _OVERVIEW_CELLS)[-1]
                for e in examples
            ]
        )
    )
    views = []
    for example in examples:
        yield Progress("Reading the atlases", 0)
        try:
            views.append(overview(example.image, cell))
        except ValueError as error:
            raise ValueError(f"The atlas {example.name}: {error}") from error

    library = AtlasSet((), values, views[_most_typical(views)], 1.0)
    for final in (False, True):
        yield Progress("Aligning the atlases", 0.3 + 0.35 * final)
        aligned = in_threads(library.align, [example.image for example in examples])
        fit = float(np.median([quality for _, quality, _ in aligned]))
        if not final:
            grid = library.template.grid
            good = [
                warp(v.values, v.grid, t(grid.positions())) for t, q, v in aligned if q >= 0.6 * fit
            ]
            library = AtlasSet(
                (), values, Level(np.mean(good or [library.template.values], 0), grid), fit
            )
    atlases = [
        _atlas(e, values, t, library.portrait_of(seen, t))
        for e, (t, _, seen) in zip(examples, aligned)
    ]
    return replace(library, atlases=tuple(atlases), fit=fit)


def _most_typical(views: Sequence[Level]) -> int:
    """The image that is most like the others, when all are stretched to one small size."""
    small = []
    for view in views:
        coarse = view.coarser(float((view.grid.step * view.grid.shape).min()) / 16)
        extent, ndim = coarse.grid.end - coarse.grid.origin, view.values.ndim
        small.append(
            coarse.grid.resample(coarse.values, Grid(coarse.grid.origin, extent / 15, (16,) * ndim))
        )
    return int(np.argmax([sum(correlation(a, b) for b in small) for a in small]))


def _atlas(example: Example, values: Array, from_template: Affine, portrait: Array) -> Atlas:
    image = example.image
    spans = np.array([bounds(item.box) for item in example.objects])
    low, high = spans[:, 0].min(0), spans[:, 1].max(0)
    margin = np.maximum(MARGIN / image.spacing, 0.25 * (high - low))
    box = pad_box(tuple(map(slice, low, high)), margin, image.shape)
    level = grey(image, box)
    labels = np.zeros(level.grid.shape, np.min_scalar_type(len(values)))
    for item in example.objects:
        there, here = intersection(box, item.box)
        labels[there][item.mask[here]] = np.searchsorted(values, item.label)
    return Atlas(
        example.name, level.values.astype(np.float16), labels, level.grid, from_template, portrait
    )
