"""Match the axes and the grid of a label image with those of its image."""

from itertools import product

import numpy as np
from scipy import ndimage

from ..compute.core.axes import UNUSED, arranged_affine, shared_axes, without
from ..compute.core.runtime import Array
from ..files.raster import Raster
from ..files.units import converted
from ..layers.reading import LayerRaster, in_one_unit
from .images import Source, affine_along, around_single_axes
from .masks import is_ours

_MAX_ROUNDING = 0.25
"""How far, in voxels, the rounding in two headers may move the same voxel apart."""


def label_axes(source: Source, labels: Raster) -> str:
    """A letter of the image for each axis of some labels. C is any further axis.

    The labels' own names come first. Next come the forms that labels for this image may have: as a
    result, as the image itself, for one frame, or with a further axis of masks or colours.
    """
    shape = tuple(labels.data.shape)
    renamed = dict(zip(source.file_axes, source.axes)) | {"C": "C"}
    named = ["".join(renamed.get(axis, axis) for axis in labels.axes), labels.axes]
    forms = [
        source.raster.axes,
        source.object_axes,
        source.axes,
        without(source.axes, "C"),
        source.display.axes,
        source.spatial_axes,
        "C" + source.object_axes,
        source.object_axes + "C",
    ]
    forms += [around_single_axes(without(form, UNUSED), shape) for form in forms]

    def is_possible(axes: str) -> bool:
        sizes = dict(zip(axes, shape))
        letters = without(axes, UNUSED)
        return (
            len(axes) == len(shape)
            and len(set(letters)) == len(letters)
            and set(source.spatial_axes) <= set(axes)
            and all(sizes[axis] == 1 for axis in without(axes, source.object_axes + "C"))
        )

    def fits(axes: str) -> bool:
        sizes = dict(zip(axes, shape))
        return all(sizes[a] == source.sizes[a] for a in shared_axes(axes, source.object_axes))

    if is_ours(labels):
        named.reverse()  # ours have the user's letters already
    # Programs call an unnamed first axis C by default, so that name counts last.
    is_doubtful = "C" in labels.axes[:-1] and "C" not in source.axes and not labels.names
    possible = list(filter(is_possible, forms + named if is_doubtful else named + forms))
    if not possible:
        raise _shapes_differ(source, labels)
    return next(filter(fits, possible), possible[0])


def _shapes_differ(source: Source, labels: Raster) -> ValueError:
    return ValueError(
        f"The shape of {labels.name} is {labels.data.shape}, but that of {source.raster.name} is "
        f"{source.shape}. They must match; if the image has a time or channel axis, name it with "
        "axes=."
    )


def viewer_matrix(source: Source, affine: Array, unit: str, axes: str, wanted: str) -> Array:
    """From a layer's coordinates to the pixels of the image's layer, along the axes ``wanted``.

    ``affine`` takes the layer's ``axes`` to the viewer's world, in ``unit``.
    """
    display = source.display
    image_affine, image_unit = in_one_unit(display.affine, display.attributes)
    return _between(
        arranged_affine(affine, axes, wanted),
        arranged_affine(image_affine, display.axes, wanted),
        wanted,
        converted(1, unit, image_unit),
    )


def _between(own: Array, image: Array, axes: str, unit_factor: float) -> Array:
    """From the indices of one affine to those of the image's, whose unit of length may differ."""
    factors = [1.0 if axis == "T" else unit_factor for axis in axes]
    return np.linalg.solve(image, np.diag([*factors, 1.0]) @ own)


def matrix_onto(source: Source, labels: Raster, axes: str) -> Array:
    """From the indices of labels to the image's, along the object axes that the labels have.

    Layers lie where the user has put them. Files lie where their headers say, or else voxel for
    voxel; they may be flipped, reordered or cropped, but not resampled.
    """
    wanted = shared_axes(source.object_axes, axes)
    shape = np.array([labels.data.shape[axes.index(axis)] for axis in wanted])
    image_shape = np.array([source.sizes[axis] for axis in wanted])
    same_shape = np.array_equal(shape, image_shape)
    if isinstance(labels, LayerRaster) and _are_placed_by_hand(source.raster, labels, same_shape):
        affine, unit = in_one_unit(labels.viewer_affine, labels.viewer_attributes)
        matrix = viewer_matrix(source, affine, unit, axes[: len(affine) - 1], wanted)
        return np.round(matrix) if _keeps_voxels(matrix, shape) else matrix
    identity = np.eye(len(wanted) + 1)
    matrices = _by_headers(source, labels, axes, wanted)
    if not (source.raster.anatomical and labels.anatomical and matrices):
        if same_shape:
            return identity
        # Of the other formats, only OME-Zarr can say that labels are a crop: by an origin.
        matrices = [matrix for matrix in matrices if matrix[:-1, -1].any()]
        if not matrices or source.raster.anatomical != labels.anatomical:
            raise _shapes_differ(source, labels)
    matrices = [np.round(matrix) for matrix in matrices if _keeps_voxels(matrix, shape)]
    bounds = [_bounds(matrix, shape) for matrix in matrices]
    for matrix, (low, high) in zip(matrices, bounds):
        if not low.any() and np.array_equal(high, image_shape):
            return matrix
    if same_shape and _has_default_header(labels):
        return identity
    for matrix, (low, high) in zip(matrices, bounds):
        is_inside = (low >= 0).all() and (high <= image_shape).all()
        is_around = (low <= 0).all() and (high >= image_shape).all()
        is_padded_crop = low.any() and np.prod(shape) < np.prod(image_shape)
        if is_inside or is_around or is_padded_crop:
            return matrix
    raise ValueError(
        f"The grids of {labels.name} and {source.raster.name} disagree in shape, spacing, origin "
        "or direction. Check that they belong together. If so, resample the labels onto the "
        "image; or, if they match voxel for voxel, give them the image's header."
    )


def _are_placed_by_hand(image: Raster, labels: LayerRaster, same_shape: bool) -> bool:
    """Whether the places of two layers in the viewer count, rather than what their files say."""
    if not isinstance(image, LayerRaster):
        return False
    segmented = labels.result.source if labels.result else None
    if not labels.as_opened or (segmented and segmented.raster.path != image.path):
        return True
    if image.anatomical and labels.anatomical:
        return not image.as_opened
    return not (same_shape and (image.as_opened or labels.path is not None))


def _by_headers(source: Source, labels: Raster, axes: str, wanted: str) -> list[Array]:
    """The matrices from the labels' indices to the image's that their headers allow."""
    image = source.raster
    if image.affine is None or labels.affine is None:
        return []
    # Time is no direction in the world, unless the file takes it for depth.
    file_time = "".join(a for a, own in zip(source.axes, source.file_axes) if own == "T")
    placed = without(wanted, file_time)
    factor = converted(1, labels.unit, image.unit)
    matrices = [
        _between(
            affine_along(own, labels, axes, placed),
            arranged_affine(theirs, image.axes, placed),
            placed,
            factor,
        )
        for theirs, own in product(
            (image.affine, *image.other_affines), (labels.affine, *labels.other_affines)
        )
    ]
    return [arranged_affine(matrix, placed, wanted) for matrix in matrices]


def _has_default_header(labels: Raster) -> bool:
    """Whether the program that wrote some labels gave them unit spacing and no origin."""
    affine = labels.affine
    return affine is not None and np.array_equal(np.abs(affine), np.eye(len(affine)))


def _keeps_voxels(matrix: Array, shape: Array) -> bool:
    """Whether a matrix only flips, reorders and shifts the voxels of an array."""
    whole = np.round(matrix)
    error = np.abs(matrix - whole)[:-1] @ [*shape, 1]
    linear = whole[:-1, :-1]
    return error.max() < _MAX_ROUNDING and np.array_equal(linear @ linear.T, np.eye(len(linear)))


def _bounds(matrix: Array, shape: Array) -> tuple[Array, Array]:
    """The first index, and the one past the last, to which such a matrix takes an array."""
    first = matrix[:-1, -1]
    last = first + matrix[:-1, :-1] @ (shape - 1)
    return np.minimum(first, last), np.maximum(first, last) + 1


def resampled(values: Array, matrix: Array, shape: tuple[int, ...]) -> Array:
    """Label values on the image's grid, of a shape, by the nearest voxel."""
    if values.shape == shape and np.array_equal(matrix, np.eye(len(matrix))):
        return values
    return ndimage.affine_transform(
        values, np.linalg.inv(matrix), output_shape=shape, order=0, mode="grid-constant"
    )
