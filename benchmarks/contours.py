"""Contours against SimpleITK's and scikit-image's, each stopped once it is good enough."""

import contextlib
import time

import numpy as np
import SimpleITK as sitk
from common import cases, least_time, row, scored, timed, trained
from scipy import ndimage
from skimage import segmentation

import napari_shape_prior as nsp
from napari_shape_prior.files.images import read_image
from napari_shape_prior.files.outlines import read_outlines
from napari_shape_prior.samples import scenes

GOAL = 0.98


def dice(found, truth):
    return 2 * (found & truth).sum() / (found.sum() + truth.sum())


def speed_of(image, sigma=2.0):
    edges = ndimage.gaussian_gradient_magnitude(image, sigma)
    return (1 / (1 + (edges / (0.3 * np.quantile(edges, 0.999))) ** 4)).astype(np.float32)


def signed(mask):
    return np.float32(ndimage.distance_transform_edt(~mask) - ndimage.distance_transform_edt(mask))


def by_itk(image, start, truth):
    """Find how many steps reach the goal, then time just those."""

    def run(level, speed, steps):
        return sitk.GeodesicActiveContourLevelSet(level, speed, 0, 1.0, 0.3, 2.0, steps)

    def prepared():
        return sitk.GetImageFromArray(signed(start)), sitk.GetImageFromArray(speed_of(image))

    (level, speed), steps, stride = prepared(), 0, 100 if image.ndim == 2 else 20
    while (score := dice(sitk.GetArrayFromImage(level) < 0, truth)) < GOAL and steps < 60 * stride:
        level, steps = run(level, speed, stride), steps + stride
    return timed(lambda: run(*prepared(), steps))[1], score


def by_scikit_image(image, start, truth):
    began, spent, score = time.perf_counter(), 0, 0

    def check(level):
        nonlocal spent, score
        score, seconds = timed(dice, level > 0, truth)
        spent += seconds
        if score >= GOAL:
            raise StopIteration

    with contextlib.suppress(StopIteration):
        segmentation.morphological_geodesic_active_contour(
            speed_of(image), 8 * len(image) // 10, start, 1, 0.2, 1, check
        )
    return time.perf_counter() - began - spent, score


def lobed(shape):
    sample = scenes.lobed(shape)
    start = (
        np.linalg.norm(np.moveaxis(np.indices(shape), 0, -1) - sample.points[0], axis=-1)
        < shape[0] / 8
    )
    truth, labels = sample.labels > 0, nsp.level_set(sample.image, start).labels
    ours = least_time(lambda: nsp.level_set(sample.image, start).labels)
    row(f"lobed {shape}, ours", s=ours, dice=dice(labels > 0, truth))
    for name, peer in (("SimpleITK", by_itk), ("scikit-image", by_scikit_image)):
        seconds, score = peer(sample.image, start, truth)
        row(f"lobed {shape}, {name}", s=seconds, dice=score, times_our_time=seconds / ours)


def snakes(folder):
    """Per snake. scikit-image's gets a crop around each start, and a circle in it."""
    path, starts, truth = next(cases(folder / "test"))
    image, points = (
        read_image(path).data,
        np.concatenate([o.vertices for o in read_outlines(starts)]),
    )
    image = (image if image.ndim == 2 else image[..., 0]) / image.max()
    angles = np.linspace(0, 2 * np.pi, 100, endpoint=False)

    def theirs():
        for low in np.maximum(points - 40, 0).astype(int):
            crop = ndimage.gaussian_filter(image[low[0] : low[0] + 80, low[1] : low[1] + 80], 1.5)
            segmentation.active_contour(crop, 40 + 16 * np.c_[np.sin(angles), np.cos(angles)])

    ours, peer = least_time(lambda: nsp.snake(image, points)), timed(theirs)[1]
    row(
        "snakes on nuclei",
        our_ms=1e3 * ours / len(truth),
        their_ms=1e3 * peer / len(truth),
        times_as_fast=peer / ours,
    )
    sample = scenes.lobed((512, 512))
    ring = 256 + 215 * np.c_[np.sin(np.linspace(0, 6.28, 400)), np.cos(np.linspace(0, 6.28, 400))]
    ours = least_time(lambda: nsp.snake(sample.image, [ring]))
    peer = timed(
        lambda: segmentation.active_contour(
            ndimage.gaussian_filter(sample.image, 3), ring, 0.015, 1, gamma=0.001
        )
    )[1]
    row(
        "one snake around a lobed object",
        our_ms=1e3 * ours,
        their_ms=1e3 * peer,
        times_as_fast=peer / ours,
    )


def itk_with_a_prior(folder):
    """ITK's geodesic contour with a PCA prior of distance functions, on heads at half size."""
    import itk

    side, modes, image_type = 256, 6, itk.Image[itk.F, 2]

    def numbers(values):
        out = itk.OptimizerParameters[itk.D](len(values))
        for k, value in enumerate(values):
            out.SetElement(k, float(value))
        return out

    def centred(values, mask, order=1):
        """A square around a mask, at a scale that gives every head the same area."""
        scale = np.sqrt(mask.sum() / np.pi) / 70
        offset = np.array(ndimage.center_of_mass(mask)) - scale * side / 2
        return (
            ndimage.affine_transform(
                values.astype(np.float32), [scale, scale], offset, (side, side), order=order
            ),
            scale,
            offset,
        )

    fields = np.array([signed(centred(t[0], t[0])[0] > 0.5) for _, _, t in cases(folder / "train")])
    _, values, axes = np.linalg.svd(
        (fields - fields.mean(0)).reshape(len(fields), -1), full_matrices=False
    )

    def segment(path, starts):
        start = nsp.review(path, starts).labels > 0
        image, scale, offset = centred(read_image(path).data, start)
        shape = itk.PCAShapeSignedDistanceFunction[itk.D, 2, image_type].New()
        shape.SetNumberOfPrincipalComponents(modes)
        shape.SetMeanImage(itk.image_from_array(fields.mean(0)))
        shape.SetPrincipalComponentImages(
            [itk.image_from_array(a.reshape(side, side).copy()) for a in axes[:modes]]
        )
        shape.SetPrincipalComponentStandardDeviations(
            numbers(values[:modes] / np.sqrt(len(fields)))
        )
        shape.SetTransform(itk.TranslationTransform[itk.D, 2].New())
        shape.Initialize()
        cost = itk.ShapePriorMAPCostFunction[image_type, itk.F].New()
        cost.SetShapeParameterMeans([0.0] * modes)
        cost.SetShapeParameterStandardDeviations([1.0] * modes)
        cost.SetWeights([1.0, 20.0, 1.0, 1.0])
        optimiser = itk.AmoebaOptimizer.New(MaximumNumberOfIterations=15)
        contour = itk.GeodesicActiveContourShapePriorLevelSetImageFilter[
            image_type, image_type, itk.F
        ].New()
        contour.SetInput(itk.image_from_array(signed(centred(start, start)[0] > 0.5)))
        contour.SetFeatureImage(itk.image_from_array(speed_of(image, 3)))
        contour.SetShapeFunction(shape)
        contour.SetCostFunction(cost)
        contour.SetOptimizer(optimiser)
        contour.SetInitialParameters(numbers([0.0] * (modes + 2)))
        contour.SetPropagationScaling(0.1)
        contour.SetShapePriorScaling(0.05)
        contour.SetMaximumRMSError(0.005)
        contour.SetNumberOfIterations(400)
        contour.Update()
        inside = np.float32(itk.array_from_image(contour.GetOutput()) < 0)
        return (
            ndimage.affine_transform(inside, [1 / scale] * 2, -offset / scale, start.shape, order=1)
            > 0.5
        ).astype(int)

    return segment


def main(setup):
    for shape in ((1024, 1024), (128, 128, 128)):
        lobed(shape)
    snakes(setup.data / "nuclei")
    folder = setup.data / "fetal_head"
    model = trained("manifold", folder, setup.models)[0]
    theirs = scored(folder / "test", itk_with_a_prior(folder))
    ours = scored(folder / "test", lambda path, starts: nsp.segment(path, model, starts).labels)
    row("heads, ITK's level set with a PCA prior", **theirs)
    row("heads, ours", **ours, times_as_fast=theirs["s_per_image"] / ours["s_per_image"])
