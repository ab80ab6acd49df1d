"""What we write reads back the same, here and in other libraries."""

from dataclasses import replace
from itertools import permutations, product

import ngff_zarr
import nibabel
import nrrd
import numpy as np
import pytest
import SimpleITK
import slicerio
import tifffile
from PIL import Image

from napari_shape_prior.files.images import read_image, write_image
from napari_shape_prior.files.raster import Raster

SUFFIXES = [".tif", ".ome.tif", ".nii.gz", ".nii", ".nrrd", ".seg.nrrd", ".mha", ".ome.zarr"]
ORDERS = ["".join(p) for axes in ("YX", "ZYX", "TYX", "TZYX") for p in permutations(axes)]
MILLIMETRES = {"nm": 1e-6, "um": 1e-3, "mm": 1, "cm": 10, "in": 25.4}
NAMES = {1: "nucleus", 2: 'Körper, "left" = µ', 3: "=1+1"}


def random_labels(axes, random):
    shape = [random.integers(5, 9) if a in "YX" else random.choice([1, 2, 3, 5]) for a in axes]
    data = random.integers(0, 4, shape).astype(random.choice(["u1", "u2", "i4", "u4", "i8"]))
    data.flat[:3] = 1, 2, 3
    letters = axes.replace("C", "")
    affine = np.diag([*(1 if a == "T" else random.uniform(0.1, 9) for a in letters), 1])
    if random.random() < 0.5:
        affine[:-1, -1] = [0 if a == "T" else random.uniform(-50, 50) for a in letters]
    unit = str(random.choice(list(MILLIMETRES)))
    return Raster(data, axes, affine, unit, names=NAMES, verbatim=bool(random.integers(2)))


def in_millimetres(raster):
    rows = [1 if a == "T" else MILLIMETRES[raster.unit] for a in raster.axes.replace("C", "")]
    return np.diag([*rows, 1]) @ raster.affine


def read_by_another_library(path):
    """The array, with its axes in the order TZYX, and the spacing along x, y and z in mm."""
    if path.suffix == ".zarr":
        image = ngff_zarr.from_ngff_zarr(str(path)).images[0]
        unit = {"nanometer": 1e-6, "micrometer": 1e-3, "millimeter": 1, "centimeter": 10}
        factor = unit.get(image.axes_units["x"], 25.4)
        return np.asarray(image.data), [image.scale.get(a, 0) * factor for a in "xyz"]
    if path.suffix != ".tif":
        image = SimpleITK.ReadImage(path)
        return SimpleITK.GetArrayFromImage(image), image.GetSpacing()
    with tifffile.TiffFile(path) as file:
        if file.is_ome:
            pixels = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]["Pixels"]
            unit = pixels["PhysicalSizeXUnit"].replace("µ", "u")
            spacing = [pixels.get(f"PhysicalSize{a}", 0) for a in "XYZ"]
        else:
            unit = file.imagej_metadata["unit"].replace("inch", "in")
            spacing = [1 / n for n in file.pages.first.resolution]
            spacing.append(file.imagej_metadata.get("spacing", 0))
        return file.asarray(), np.multiply(spacing, MILLIMETRES[unit])


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_labels_survive_in_every_order_of_axes(suffix, tmp_path):
    random = np.random.default_rng(SUFFIXES.index(suffix))
    for axes in ORDERS:
        labels, path = random_labels(axes, random), tmp_path / f"{axes}{suffix}"
        if suffix == ".seg.nrrd" and len(axes) == 4:
            with pytest.raises(ValueError, match=r"cannot hold.*Use \.nrrd"):
                write_image(path, labels.data, labels)
            continue
        write_image(path, labels.data, labels)
        back = read_image(path, as_labels=True)
        assert (back.axes, back.names, back.verbatim) == (axes, NAMES, labels.verbatim)
        assert np.array_equal(np.asarray(back.data), labels.data)
        assert np.allclose(in_millimetres(back), in_millimetres(labels), rtol=1e-5, atol=0)

        data, spacing = read_by_another_library(path)
        standard = labels.data.transpose([axes.index(a) for a in "TZYX" if a in axes])
        assert np.array_equal(data.squeeze(), standard.squeeze()), axes
        for axis, length in zip("XYZ", spacing):
            if axis in axes and labels.data.shape[k := axes.index(axis)] > 1:
                assert length == pytest.approx(in_millimetres(labels)[k, k], rel=1e-5), axes


@pytest.mark.parametrize("suffix", [s for s in SUFFIXES if s != ".seg.nrrd"])
def test_channels_survive_wherever_they_lie(suffix, tmp_path):
    random = np.random.default_rng(1)
    for axes in ("CYX", "YXC", "ZCYX", "CZYX", "TCYX", "TZYXC", "XCZTY"):
        image = random_labels(axes, random)
        write_image(tmp_path / f"{axes}{suffix}", image.data, image)
        back = read_image(tmp_path / f"{axes}{suffix}")
        assert back.axes == axes
        assert np.array_equal(np.asarray(back.data), image.data)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("affine", [None, np.diag([2.0, 3, 4, 1])], ids=["plain", "calibrated"])
def test_no_short_axis_is_lost_or_taken_for_colour(suffix, affine, tmp_path):
    for shape in product((1, 3), (1, 3), (1, 3, 4)):
        data = np.arange(1, np.prod(shape) + 1, dtype=np.uint8).reshape(shape)
        write_image(tmp_path / f"a{suffix}", data, Raster(None, "ZYX", affine))
        back = read_image(tmp_path / f"a{suffix}")
        assert back.axes == "ZYX"
        assert np.array_equal(np.asarray(back.data), data)


@pytest.mark.parametrize("suffix", [".tif", ".ome.tif", ".nrrd", ".zarr"])
def test_uncalibrated_labels_stay_so(suffix, tmp_path):
    random = np.random.default_rng(2)
    for axes in ORDERS[:14]:
        data = random_labels(axes, random).data
        write_image(path := tmp_path / f"{axes}{suffix}", data, Raster(None, axes))
        back = read_image(path)
        assert (back.axes, back.affine, back.unit) == (axes, None, "")
        assert np.array_equal(np.asarray(back.data), data)
        if suffix == ".tif":
            assert np.array_equal(tifffile.imread(path), data)


@pytest.mark.parametrize("axes", ["YX", "XY"])
def test_labels_survive_in_png(axes, tmp_path):
    labels = random_labels(axes, np.random.default_rng(3))
    write_image(tmp_path / "a.png", labels.data, labels)
    back = read_image(tmp_path / "a.png", as_labels=True)
    assert (back.axes, back.unit, back.names) == (axes, labels.unit, NAMES)
    assert np.array_equal(np.asarray(back.data), labels.data)
    assert np.array_equal(back.affine, labels.affine)
    with Image.open(tmp_path / "a.png") as theirs:
        assert np.array_equal(theirs, labels.data if axes == "YX" else labels.data.T)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_equal_labels_give_equal_files(suffix, tmp_path):
    labels = random_labels("ZYX", np.random.default_rng(4))
    contents = []
    for name in "ab":
        write_image(tmp_path / name / f"a{suffix}", labels.data, labels)
        files = sorted(path for path in (tmp_path / name).rglob("*") if path.is_file())
        contents.append([path.read_bytes() for path in files])
    assert contents[0] == contents[1]


@pytest.mark.parametrize("suffix", [".mha", ".nrrd", ".nii"])
def test_itk_opens_a_file_with_thousands_of_names(suffix, tmp_path):
    names = {value: f"part {value} of the brain" for value in range(1, 3000)}
    write_image(tmp_path / f"a{suffix}", np.ones((5, 6), np.uint16), Raster(None, names=names))
    assert SimpleITK.ReadImage(tmp_path / f"a{suffix}").GetSize() == (6, 5)
    assert read_image(tmp_path / f"a{suffix}").names == names


def scan(path, affine, shape=(7, 6, 5)):
    image = nibabel.Nifti1Image(np.ones(shape, np.int16), affine)
    image.set_qform(affine, "scanner")
    image.header["descrip"] = b"T1"
    nibabel.save(image, path)
    return read_image(path)


FLIPPED = np.array([[2, 0, 0, -20], [0, 1, 0, -16], [0, 0, 3, 6], [0, 0, 0, 1.0]])
SAGITTAL = FLIPPED[[2, 0, 1, 3]]


@pytest.mark.parametrize("suffix", [s for s in SUFFIXES if s != ".ome.zarr"])
def test_a_sagittal_scan_keeps_its_place(suffix, tmp_path):
    like = scan(tmp_path / "scan.nii", SAGITTAL)
    write_image(tmp_path / f"a{suffix}", like.data, like)
    back = read_image(tmp_path / f"a{suffix}")
    assert back.anatomical
    assert np.allclose(back.affine, like.affine)


def test_zarr_holds_a_flip_and_says_that_it_holds_no_rotation(tmp_path):
    like = scan(tmp_path / "flipped.nii", FLIPPED)
    write_image(tmp_path / "a.zarr", like.data, like)
    theirs = ngff_zarr.from_ngff_zarr(str(tmp_path / "a.zarr")).images[0]
    assert theirs.scale == {"z": 3, "y": -1, "x": -2}
    assert theirs.translation == {"z": 6, "y": 16, "x": 20}
    like = scan(tmp_path / "sagittal.nii", SAGITTAL)
    with pytest.warns(UserWarning, match="cannot hold the rotation.*nii.gz"):
        write_image(tmp_path / "a.zarr", like.data, like)
    assert np.allclose(read_image(tmp_path / "a.zarr").affine, like.affine)


@pytest.mark.parametrize("shape", [(7, 6, 5), (7, 6, 1)])
def test_a_nifti_header_is_kept_but_follows_a_changed_spacing(shape, tmp_path):
    like = scan(tmp_path / "scan.nii", SAGITTAL, shape)
    for factor in (1, 0.25):
        stretch = np.diag([1] * (len(like.axes) - 1) + [factor, 1])
        write_image(tmp_path / "a.nii", like.data, replace(like, affine=like.affine @ stretch))
        back = nibabel.load(tmp_path / "a.nii")
        assert (back.shape, back.header["descrip"], back.header["qform_code"]) == (shape, b"T1", 1)
        assert back.header.get_zooms() == pytest.approx((2 * factor, 1, 3))
        for form in (back.get_sform(), back.get_qform()):
            assert np.allclose(form, SAGITTAL @ np.diag([factor, 1, 1, 1]), atol=1e-5)


def test_a_volume_that_is_a_movie_is_saved_on_its_source(tmp_path):
    like = replace(scan(tmp_path / "scan.nii", FLIPPED), axes="TYX")
    write_image(tmp_path / "a.nii", like.data, like)
    assert nibabel.load(tmp_path / "a.nii").shape == (7, 6, 5)
    assert np.allclose(nibabel.load(tmp_path / "a.nii").affine, FLIPPED)
    assert read_image(tmp_path / "a.nii").axes == "TYX"


def test_an_nrrd_keeps_its_space_and_its_unit(tmp_path):
    header = {"space": "right-anterior-superior", "space units": ["microns"] * 3}
    header |= {"space directions": np.diag([0.5, 1, 2]), "space origin": [1, 2, 3]}
    nrrd.write(str(tmp_path / "in.nrrd"), np.ones((7, 6, 5), np.uint8), header)
    like = read_image(tmp_path / "in.nrrd")
    write_image(tmp_path / "out.nrrd", like.data, like)
    back = nrrd.read_header(str(tmp_path / "out.nrrd"))
    assert (back["space"], back["space units"]) == (header["space"], ["um"] * 3)
    assert np.array_equal(back["space directions"], header["space directions"])
    assert np.array_equal(back["space origin"], header["space origin"])


def test_a_2d_segmentation_is_a_volume_of_one_slice_for_slicer(tmp_path):
    write_image(tmp_path / "a.seg.nrrd", np.eye(5, 6, dtype=int), Raster(None, names={1: "rib"}))
    theirs = slicerio.read_segmentation(str(tmp_path / "a.seg.nrrd"))
    assert theirs["voxels"].shape == (6, 5, 1)
    assert [segment["name"] for segment in theirs["segments"]] == ["rib"]


def test_axes_that_another_program_copied_to_a_new_shape_are_ignored(tmp_path):
    write_image(tmp_path / "a.nrrd", np.ones((3, 5, 6), np.uint8), Raster(None, "XYT"))
    data, header = nrrd.read(str(tmp_path / "a.nrrd"))
    nrrd.write(str(tmp_path / "b.nrrd"), data[1:], header)
    assert read_image(tmp_path / "b.nrrd").axes == "ZYX"
