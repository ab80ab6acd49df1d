"""Multi-atlas fusion against greedy, SimpleITK's registration and ANTs's joint fusion."""

import contextlib
import io

import numpy as np
import SimpleITK as sitk
from common import cases, dices, row, scored, timed, trained
from scipy import ndimage

import napari_shape_prior as nsp

TARGETS = 3
"""The peers are slow, so they get only the first few."""


def scaled(path):
    image = sitk.ReadImage(path, sitk.sitkFloat32)
    return sitk.IntensityWindowing(
        image, *map(float, np.percentile(sitk.GetArrayFromImage(image), [1, 99])), 0, 1
    )


def by_greedy(fixed, moving, labels):
    from picsl_greedy import Greedy3D

    greedy, quiet = Greedy3D(), {"out": io.StringIO(), "err": io.StringIO()}
    greedy.execute(
        "-i f m -a -dof 12 -ia-image-centers -n 40x10 -m NCC 2x2x2 -o a -V 0",
        f=fixed,
        m=moving,
        a=None,
        **quiet,
    )
    greedy.execute("-i f m -it a -n 50x20 -m NCC 2x2x2 -s 2.0vox 0.5vox -o w -V 0", w=None, **quiet)
    greedy.execute("-rf f -ri NN -rm l out_l -r w a -V 0", l=labels, out_l=None, **quiet)
    return sitk.GetArrayFromImage(greedy["out_l"]).round().astype(np.uint8)


def by_simpleitk(fixed, moving, labels):
    method = sitk.ImageRegistrationMethod()
    method.SetMetricAsCorrelation()
    method.SetOptimizerAsRegularStepGradientDescent(1.0, 0.01, 50)
    method.SetOptimizerScalesFromPhysicalShift()
    method.SetInterpolator(sitk.sitkLinear)
    method.SetShrinkFactorsPerLevel([2])
    method.SetSmoothingSigmasPerLevel([1])
    method.SetInitialTransform(
        sitk.CenteredTransformInitializer(
            fixed, moving, sitk.AffineTransform(3), sitk.CenteredTransformInitializerFilter.GEOMETRY
        )
    )
    affine, demons = method.Execute(fixed, moving), sitk.DiffeomorphicDemonsRegistrationFilter()
    demons.SetNumberOfIterations(30)
    field = demons.Execute(
        fixed, sitk.HistogramMatching(sitk.Resample(moving, fixed, affine), fixed)
    )
    both = sitk.CompositeTransform([affine, sitk.DisplacementFieldTransform(field)])
    return sitk.GetArrayFromImage(sitk.Resample(labels, fixed, both, sitk.sitkNearestNeighbor))


def by_ants(target, images, labels):
    import ants

    near = ndimage.binary_dilation(np.any(labels, 0))
    target, near, *rest = (ants.from_numpy(np.float32(a)) for a in (target, near, *images, *labels))
    with contextlib.redirect_stdout(io.StringIO()):
        fused = ants.joint_label_fusion(
            target,
            near,
            rest[: len(images)],
            beta=2,
            rad=[2] * 3,
            r_search=3,
            label_list=rest[len(images) :],
            max_lab_plus_one=True,
        )
    return fused["segmentation"].numpy().astype(int)


def main(setup):
    folder = setup.data / "hippocampus"
    model, some = trained("atlas", folder, setup.models)[0], list(cases(folder / "test"))[:TARGETS]
    for fusion in ("majority", "global", "weighted", "staple", "patch", "joint"):
        row(
            f"{fusion}, uncorrected",
            **scored(
                folder / "test",
                lambda path, _, f=fusion: nsp.segment(path, model, fusion=f, correct=False).labels,
            ),
        )

    def peer(name, segment):
        runs = [timed(segment, path) for path, _, _ in some]
        row(
            name,
            dice=np.mean([dices(case[2], run[0]) for case, run in zip(some, runs)]),
            s_per_image=np.mean([run[1] for run in runs]),
        )
        return np.mean([run[1] for run in runs])

    ours = peer(
        f"our defaults, first {TARGETS} targets", lambda path: nsp.segment(path, model).labels
    )
    atlases = [
        (scaled(path), sitk.ReadImage(folder / "train/labels" / path.name, sitk.sitkFloat32))
        for path, _, _ in cases(folder / "train")
    ]
    for name, register in (("greedy", by_greedy), ("SimpleITK's demons", by_simpleitk)):
        theirs = peer(
            f"{name} and a majority vote",
            lambda path, r=register: (
                nsp.fuse_labels([r(scaled(path), *atlas) for atlas in atlases]).labels
            ),
        )
        row("", times_our_time=theirs / ours)
    warped = {}
    for path, _, _ in some:
        result = nsp.segment(path, model)
        warped[path] = (
            sitk.GetArrayFromImage(scaled(path)),
            *zip(*map(result.warped, result.atlas_fits)),
        )
    ours = peer(
        "our joint fusion of the warped atlases",
        lambda p: (
            nsp.fuse_labels(warped[p][2], "joint", target=warped[p][0], images=warped[p][1]).labels
        ),
    )
    row(
        "",
        times_our_time=peer("ANTs's joint fusion of the same", lambda path: by_ants(*warped[path]))
        / ours,
    )
