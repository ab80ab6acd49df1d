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
from ...registration.texture import Level, contrast_pyramid, correlation, pyramid_steps
from ...registration.transforms import Affine, warp

MIN_RELATIVE_CORRELATION = 0.6
"""A registration has failed if it reaches less than this share of the correlation of good ones."""
_OVERVIEW_POINTS = 60_000
"""An overview is the whole image, downsampled to so many grid points, for affine alignment."""
_MIN_MARGIN, _MARGIN = 12, 0.25
"""What registration and fusion see around the labels: so many pixels, or this share of them."""
_THUMBNAIL_SIDE = 16


@dataclass(frozen=True, eq=False)
class Atlas:
    """An image (float16) and its labels (indices) on one grid.

    ``from_template`` takes the template's positions to this atlas's, and ``descriptor`` is its
    local contrast there, by which atlases are selected.
    """

    name: str
    image: Array
    labels: Array
    grid: Grid
    from_template: Affine
    descriptor: Array

    def write(self, archive: Archive) -> None:
        archive.put(
            name=self.name, image=self.image, labels=self.labels, descriptor=self.descriptor
        )
        self.grid.write(archive / "grid")
        transform = self.from_template
        (archive / "from_template").put(linear=transform.linear, shift=transform.shift)

    @classmethod
    def read(cls, archive: Archive, descriptor_shape: tuple[int, ...], values: int) -> Atlas:
        ndim = len(descriptor_shape)
        image, transform = archive.array("image", *[None] * ndim), archive / "from_template"
        return cls(
            archive.text("name"),
            image,
            archive.indices("labels", *image.shape, below=values),
            Grid.read(archive / "grid", image.shape),
            Affine(transform.array("linear", ndim, ndim), transform.array("shift", ndim)),
            archive.array("descriptor", *descriptor_shape),
        )


@dataclass(frozen=True, eq=False)
class AtlasSet:
    """``values`` are the label values of the indices, 0 first. ``template`` is the mean overview.

    ``correlation`` is how well the atlases' overviews typically match it.
    """

    atlases: tuple[Atlas, ...]
    values: Array
    template: Level
    correlation: float

    def write(self, archive: Archive) -> None:
        archive.put(label_values=self.values)
        (archive / "template").put(image=self.template.values, correlation=self.correlation)
        self.template.grid.write(archive / "template" / "grid")
        for number, atlas in enumerate(self.atlases):
            atlas.write(archive / "atlases" / number)

    @classmethod
    def read(cls, archive: Archive, ndim: int) -> AtlasSet:
        values, template = archive.array("label_values", None, of=int), archive / "template"
        image = template.array("image", *[None] * ndim)
        mean = Level(image, Grid.read(template / "grid", image.shape))
        empty = cls((), values, mean, template.number("correlation"))
        shape = empty._descriptor_grid.shape
        atlases = tuple(Atlas.read(own, shape, len(values)) for own in archive.parts("atlases"))
        archive.require(bool(atlases), "atlases")
        return replace(empty, atlases=atlases)

    @cached_property
    def _steps(self) -> list[float]:
        return pyramid_steps(self.template.grid, _OVERVIEW_POINTS)

    @cached_property
    def _pyramid(self) -> list[Level]:
        return contrast_pyramid(self.template, self._steps)

    @property
    def _descriptor_grid(self) -> Grid:
        """That of the template's second finest level."""
        return self._pyramid[max(len(self._steps) - 2, 0)].grid

    def align(self, image: Image) -> tuple[Affine, float, Level]:
        """From the template to an image, its correlation, and the image's overview."""
        view = overview(image, self._steps[-1])
        guess = Affine(np.eye(image.ndim), np.zeros(image.ndim))
        return *register_linear(
            self._pyramid, contrast_pyramid(view, self._steps), "affine", guess
        ), view

    def descriptor_of(self, view: Level, from_template: Affine) -> Array:
        """An overview's local contrast on a coarse grid of the template."""
        grid = self._descriptor_grid
        coarse = view.coarser(float(grid.step.min())).contrast()
        return warp(coarse.values, coarse.grid, from_template(grid.positions())).astype(np.float16)

    def nearest(self, descriptor: Array) -> list[Atlas]:
        """The atlases, the most similar first."""
        return sorted(
            self.atlases, key=lambda a: -correlation(floats(a.descriptor), floats(descriptor))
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


def overview(image: Image, step: float) -> Level:
    """The whole image as one channel, downsampled to a grid step of about a given length."""
    return grey(image, image.box, image.stride(step)).coarser(step)


def build_atlas_set(examples: Sequence[Example]) -> Solver[AtlasSet]:
    """Align the examples to the most typical one, and then to their mean, which is the template."""
    for example in examples:
        if not example.has_image or not example.objects:
            raise ValueError(
                f"The atlas {example.name} has no {'labels' if example.has_image else 'image'}. "
                "Give it some, or leave it out."
            )
    values = np.array([0, *sorted({item.label for e in examples for item in e.objects})])
    step = float(
        np.median(
            [
                pyramid_steps(Grid.over(e.image.box, e.image.spacing), _OVERVIEW_POINTS)[-1]
                for e in examples
            ]
        )
    )
    views = []
    for example in examples:
        yield Progress("Reading the atlases", 0)
        try:
            views.append(overview(example.image, step))
        except ValueError as error:
            raise ValueError(f"The atlas {example.name}: {error}") from error

    library = AtlasSet((), values, views[_most_typical(views)], 1.0)
    images = [example.image for example in examples]
    yield Progress("Aligning the atlases", 0.3)
    aligned = in_threads(library.align, images)
    typical = float(np.median([score for _, score, _ in aligned]))
    grid = library.template.grid
    good = [
        warp(view.values, view.grid, transform(grid.positions()))
        for transform, score, view in aligned
        if score >= MIN_RELATIVE_CORRELATION * typical
    ]
    mean = Level(np.mean(good or [library.template.values], 0), grid)
    library = AtlasSet((), values, mean, typical)
    yield Progress("Aligning the atlases", 0.65)
    aligned = in_threads(library.align, images)
    atlases = tuple(
        _atlas(example, values, transform, library.descriptor_of(view, transform))
        for example, (transform, _, view) in zip(examples, aligned)
    )
    typical = float(np.median([score for _, score, _ in aligned]))
    return replace(library, atlases=atlases, correlation=typical)


def _most_typical(views: Sequence[Level]) -> int:
    """The image that is most like the others, when all are stretched to one small size."""
    small = []
    for view in views:
        coarse = view.coarser(float((view.grid.step * view.grid.shape).min()) / _THUMBNAIL_SIDE)
        step = (coarse.grid.end - coarse.grid.origin) / (_THUMBNAIL_SIDE - 1)
        grid = Grid(coarse.grid.origin, step, (_THUMBNAIL_SIDE,) * view.values.ndim)
        small.append(coarse.grid.resample(coarse.values, grid))
    return int(np.argmax([sum(correlation(a, b) for b in small) for a in small]))


def _atlas(example: Example, values: Array, from_template: Affine, descriptor: Array) -> Atlas:
    image = example.image
    spans = np.array([bounds(item.box) for item in example.objects])
    low, high = spans[:, 0].min(0), spans[:, 1].max(0)
    margin = np.maximum(_MIN_MARGIN / image.spacing, _MARGIN * (high - low))
    box = pad_box(tuple(map(slice, low, high)), margin, image.shape)
    level = grey(image, box)
    labels = np.zeros(level.grid.shape, np.min_scalar_type(len(values)))
    for item in example.objects:
        there, here = intersection(box, item.box)
        labels[there][item.mask[here]] = np.searchsorted(values, item.label)
    return Atlas(
        example.name, level.values.astype(np.float16), labels, level.grid, from_template, descriptor
    )
