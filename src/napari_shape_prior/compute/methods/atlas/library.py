"""The atlases of a model: cropped to their labels, scaled alike, and aligned to one template."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...appearance.pyramid import normalised
from ...core.archive import Archive
from ...core.grid import Box, Grid
from ...core.image import Image
from ...core.runtime import Array, floats
from ...registration.texture import Level, contrast_pyramid, correlation, pyramid_steps
from ...registration.transforms import Affine, warp
from .label_classes import class_masks

MIN_RELATIVE_CORRELATION = 0.6
"""A registration has failed if it reaches less than this share of the correlation of good ones."""
OVERVIEW_POINTS = 60_000
"""The template has so many grid points. An overview is an image with the template's grid step."""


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

    def level(self, classes: Array | None = None) -> Level:
        """The image, and with the class of each label also their masks as guides."""
        guides = () if classes is None else class_masks(self.labels, classes)
        return Level(floats(self.image), self.grid, guides)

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

    ``correlation`` is how well the atlases' overviews typically match it. ``classes`` has the class
    of each index, from 1 up, and 0 for the background.
    """

    atlases: tuple[Atlas, ...]
    values: Array
    template: Level
    correlation: float
    classes: Array

    def write(self, archive: Archive) -> None:
        archive.put(label_values=self.values, classes=self.classes)
        (archive / "template").put(image=self.template.values, correlation=self.correlation)
        self.template.grid.write(archive / "template" / "grid")
        for number, atlas in enumerate(self.atlases):
            atlas.write(archive / "atlases" / number)

    @classmethod
    def read(cls, archive: Archive, ndim: int) -> AtlasSet:
        values, template = archive.array("label_values", None, of=int), archive / "template"
        image = template.array("image", *[None] * ndim)
        mean = Level(image, Grid.read(template / "grid", image.shape))
        empty = cls((), values, mean, template.number("correlation"), values[:0])
        shape = empty._descriptor_grid.shape
        atlases = tuple(Atlas.read(own, shape, len(values)) for own in archive.parts("atlases"))
        archive.require(bool(atlases), "atlases")
        classes = archive.indices("classes", len(values), below=len(values))
        return replace(empty, atlases=atlases, classes=classes)

    @cached_property
    def steps(self) -> list[float]:
        """Those of the template's pyramid, coarse to fine."""
        return pyramid_steps(self.template.grid, OVERVIEW_POINTS)

    @cached_property
    def pyramid(self) -> list[Level]:
        """The template's local contrast. A guide is the share of the atlases with a class."""
        positions = self.template.grid.positions()
        guides = np.zeros((self.classes.max(), *self.template.grid.shape), np.float32)
        for atlas in self.atlases:
            labels = warp(atlas.labels, atlas.grid, atlas.from_template(positions), nearest=True)
            guides += class_masks(labels, self.classes)
        return contrast_pyramid(
            replace(self.template, guides=list(guides / len(self.atlases))), self.steps
        )

    @cached_property
    def _descriptor_grid(self) -> Grid:
        """That of the template's second finest level."""
        return contrast_pyramid(self.template, self.steps)[max(len(self.steps) - 2, 0)].grid

    def descriptor_of(self, view: Level, from_template: Affine) -> Array:
        """An overview's local contrast on a coarse grid of the template."""
        grid = self._descriptor_grid
        coarse = Level(view.values, view.grid).coarser(float(grid.step.min())).contrast()
        return warp(coarse.values, coarse.grid, from_template(grid.positions())).astype(np.float16)

    def nearest(self, descriptor: Array) -> list[Atlas]:
        """The atlases, the most similar first."""
        return sorted(
            self.atlases, key=lambda a: -correlation(floats(a.descriptor), floats(descriptor))
        )

    def region(self, image: Image, from_template: Affine) -> Box:
        """Where in an image the structures may be."""
        ends = [from_template(a.from_template.inverse(a.grid.corners)) for a in self.atlases]
        return image.around(np.median(np.min(ends, 1), 0), np.median(np.max(ends, 1), 0))


def grey(image: Image, box: Box, stride: Array | None = None) -> Level:
    """A box of an image as one channel, from about 0 to 1."""
    channels, grid = normalised(image, box, stride)
    return Level(channels[0] if len(channels) == 1 else channels.mean(0), grid)


def overview(image: Image, step: float) -> Level:
    """The whole image as one channel, downsampled to a grid step of about a given length."""
    return grey(image, image.box, image.stride(step)).coarser(step)
