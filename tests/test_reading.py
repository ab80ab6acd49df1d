"""Images as other programs save them are read whole, and as those programs show them."""

import os
import shutil

import imagecodecs
import ngff_zarr
import nibabel
import nrrd
import numpy as np
import pytest
import SimpleITK
import tifffile
import zarr
from PIL import Image, ImageOps

from napari_shape_prior.files.images import (
    files_of,
    image_files,
    labels_in,
    read_image,
    series_in,
    write_image,
)
from napari_shape_prior.files.raster import Raster

MOVIE = np.random.default_rng(0).integers(0, 256, (6, 12, 16), np.uint8)
PLANE = MOVIE[0]


def write_pages(path, **options):
    with tifffile.TiffWriter(path) as file:
        for plane in MOVIE:
            file.write(plane, **options)


def write_by_pillow(path):
    first, *rest = map(Image.fromarray, MOVIE)
    first.save(path, save_all=True, append_images=rest)


def write_by_itk(path, compressed=False):
    SimpleITK.WriteImage(SimpleITK.GetImageFromArray(MOVIE), path, compressed)


TIME = {"metadata": {"axes": "TYX"}}
WRITERS = {
    "imagej.tif": lambda path: tifffile.imwrite(path, MOVIE, imagej=True, **TIME),
    "huge_imagej.tif": lambda path: tifffile.imwrite(path, MOVIE, imagej=True, truncate=True),
    "a.ome.tif": lambda path: tifffile.imwrite(path, MOVIE, **TIME),
    "big.tif": lambda path: tifffile.imwrite(path, MOVIE, bigtiff=True, byteorder=">"),
    "lzw.tif": lambda path: tifffile.imwrite(path, MOVIE, compression="lzw", metadata=None),
    "appended.tif": write_pages,
    "pillow.tif": write_by_pillow,
    "animated.png": write_by_pillow,
    **dict.fromkeys(["a.nii", "a.nii.gz", "a.nrrd", "a.mha"], write_by_itk),
    **dict.fromkeys(["packed.nrrd", "packed.mha"], lambda path: write_by_itk(path, True)),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", WRITERS)
def test_a_truncated_movie_is_an_error_wherever_it_ends(name, tmp_path):
    WRITERS[name](path := tmp_path / name)
    whole = read_image(path)
    assert np.array_equal(whole.data, MOVIE)
    refused = 0
    for size in (sizes := range(path.stat().st_size - 1, 0, -37)):
        os.truncate(path, size)
        try:
            rest = read_image(path)
        except ValueError as error:
            assert name in str(error)
            refused += 1
        else:  # only padding was lost
            assert np.array_equal(rest.data, MOVIE) and rest.axes == whole.axes, size
    assert refused > 0.9 * len(sizes)


@pytest.mark.parametrize("suffix", [".mhd", ".nhdr"])
def test_detached_data_are_found_and_must_be_whole(suffix, tmp_path):
    write_by_itk(path := tmp_path / f"a{suffix}")
    path.write_text(path.read_text().replace("a.raw", "other name.img"))
    data = (tmp_path / "a.raw").rename(tmp_path / "other name.img")
    assert files_of(path) == [path, data]
    assert np.array_equal(read_image(path).data, MOVIE)
    os.truncate(data, MOVIE.size // 2)
    with pytest.raises(ValueError, match=f"Cannot read a{suffix}"):
        read_image(path)
    data.unlink()
    with pytest.raises(ValueError, match=r"other name\.img is missing"):
        read_image(path)


@pytest.mark.parametrize("suffix", [".mhd", ".nhdr"])
@pytest.mark.parametrize("named", ["s%02d.raw 0 5 1", "LIST"])
def test_a_header_may_name_a_file_for_each_slice(suffix, named, tmp_path):
    write_by_itk(path := tmp_path / f"a{suffix}")
    slices = [tmp_path / f"s{k:02}.raw" for k in range(6)]
    for plane, file in zip(MOVIE, slices):
        plane.tofile(file)
    lines = [named, *(file.name for file in slices if named == "LIST")]
    path.write_text(path.read_text().replace("a.raw", "\n".join(lines)))
    assert files_of(path) == [path, *slices]
    assert np.array_equal(read_image(path).data, MOVIE)


@pytest.mark.parametrize("suffix", [".mha", ".mhd", ".nrrd", ".nhdr"])
@pytest.mark.parametrize(("axes", "dtype"), [("YX", "f8"), ("ZYXC", "u2"), ("TZYX", "i2")])
def test_itks_files_have_itks_geometry(suffix, axes, dtype, tmp_path, random):
    data = random.integers(0, 999, (2, 5, 6, 7)[-len(axes) :]).astype(dtype)
    image = SimpleITK.GetImageFromArray(data, isVector="C" in axes)
    ndim = image.GetDimension()
    direction = np.eye(ndim)
    direction[:2, :2] = [[0.8, -0.6], [0.6, 0.8]]
    image.SetDirection(direction.ravel())
    image.SetSpacing([0.5, 2, 3, 1][:ndim])
    image.SetOrigin([5, -6, 7, 0][:ndim])
    SimpleITK.WriteImage(image, tmp_path / f"a{suffix}", True)
    raster, index = read_image(tmp_path / f"a{suffix}"), [4, 3, 2, 1][:ndim]
    assert (raster.axes, raster.unit, raster.data.dtype) == (axes, "mm", dtype)
    assert np.array_equal(raster.data, data)
    ours = (raster.affine @ [*index[::-1], 1])[-2::-1]
    assert np.allclose(ours, image.TransformIndexToPhysicalPoint(index))


def test_a_metaimage_may_be_big_endian_after_a_foreign_header(tmp_path):
    (tmp_path / "a.mhd").write_text(
        "NDims = 2\nDimSize = 16 12\nElementSize = 2 3\nElementByteOrderMSB = True\n"
        "HeaderSize = -1\nElementType = MET_USHORT\nElementDataFile = a.bin\n"
    )
    (tmp_path / "a.bin").write_bytes(b"vendor" + PLANE.astype(">u2").tobytes())
    raster = read_image(tmp_path / "a.mhd")
    assert np.array_equal(raster.data, PLANE)
    assert np.array_equal(raster.affine, np.diag([3, 2, 1]))


@pytest.mark.parametrize(
    ("lines", "encoding"),
    [
        ('spacings: 0.5 250\nunits: "microns" "nm"', "ascii"),
        *(
            ('space dimension: 2\nspace directions: (0.5,0) (0,0.25)\nspace units: "µm" "µm"', name)
            for name in ("utf-8", "latin-1")
        ),
    ],
)
def test_an_nrrd_states_its_unit(lines, encoding, tmp_path):
    header = f"NRRD0004\ntype: uint8\ndimension: 2\nsizes: 16 12\nencoding: raw\n{lines}\n\n"
    (tmp_path / "a.nrrd").write_bytes(header.encode(encoding) + PLANE.tobytes())
    raster = read_image(tmp_path / "a.nrrd")
    assert raster.unit == "um"
    assert np.allclose(raster.affine, np.diag([0.25, 0.5, 1]))
    assert np.array_equal(raster.data, PLANE)


@pytest.mark.parametrize(("kind", "axes"), [("time", "TYX"), ("list", "YXC")])
def test_an_nrrd_names_the_kinds_of_its_axes(kind, axes, tmp_path):
    header = {"kinds": ["domain", "domain", kind]}
    nrrd.write(str(tmp_path / "a.nrrd"), MOVIE, header, index_order="C")
    raster = read_image(tmp_path / "a.nrrd")
    assert (raster.axes, raster.affine) == (axes, None)
    assert np.array_equal(raster.data, MOVIE if kind == "time" else np.moveaxis(MOVIE, 0, -1))


def test_a_nifti_offers_each_of_its_forms_and_invents_none(tmp_path):
    image = nibabel.Nifti1Image(MOVIE.T, None)
    image.header.set_zooms((0.5, 0.75, 2))
    nibabel.save(image, tmp_path / "a.nii")
    raster = read_image(tmp_path / "a.nii")
    assert not raster.anatomical
    assert np.array_equal(raster.affine, np.diag([2, 0.75, 0.5, 1]))
    image.set_qform(np.eye(4), "scanner")
    image.set_sform(nibabel.affines.from_matvec(np.eye(3), (8, 0, 0)), "aligned")
    nibabel.save(image, tmp_path / "a.nii")
    raster = read_image(tmp_path / "a.nii")
    assert [affine[2, -1] for affine in (raster.affine, *raster.other_affines)] == [-8, 0]


@pytest.mark.parametrize(
    ("resolution", "unit", "micrometres"),
    [
        ((20000, 10000), "CENTIMETER", (1, 0.5)),
        ((2540, 2540), "INCH", (10, 10)),
        ((600, 1200), "INCH", (25400 / 1200, 25400 / 600)),
        ((72, 72), "INCH", None),
        ((300, 300), "INCH", None),
        ((37.8, 37.8), "CENTIMETER", None),  # 96 dpi
        ((1, 1), "INCH", None),
        ((5, 5), "NONE", None),
    ],
)
def test_a_plain_tiff_is_calibrated_by_its_resolution(resolution, unit, micrometres, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", PLANE, resolution=resolution, resolutionunit=unit)
    raster = read_image(tmp_path / "a.tif")
    if micrometres is None:
        assert (raster.affine, raster.unit) == (None, "")
    else:
        assert raster.unit == "um"
        assert np.allclose(raster.affine, np.diag([*micrometres, 1]))


def test_planar_colour_is_colour(tmp_path):
    options = {"photometric": "rgb", "planarconfig": "separate", "metadata": None}
    tifffile.imwrite(tmp_path / "a.tif", MOVIE[:3], **options)
    assert read_image(tmp_path / "a.tif").axes == "CYX"
    labels = read_image(tmp_path / "a.tif", as_labels=True)
    assert labels.axes == "YXC"
    assert np.array_equal(labels.data, np.dstack(MOVIE[:3]))


@pytest.mark.parametrize("data", [PLANE, PLANE > 200], ids=["8 bits", "1 bit"])
def test_white_is_zero_reads_as_pillow_shows_it(data, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", data, photometric="miniswhite", metadata=None)
    with Image.open(tmp_path / "a.tif") as theirs:
        assert np.array_equal(read_image(tmp_path / "a.tif", as_labels=True).data, theirs)


def test_a_lookup_table_changes_no_value(tmp_path):
    green = np.outer([0, 256, 0], np.arange(256)).astype(np.uint16)
    tifffile.imwrite(tmp_path / "tinted.tif", PLANE, colormap=green)
    tifffile.imwrite(tmp_path / "imagej.tif", PLANE, colormap=green[:, ::-1], imagej=True)
    description = "ImageJ=1.54f\n"
    tifffile.imwrite(
        tmp_path / "inverted.tif",
        PLANE,
        photometric="miniswhite",
        description=description,
        metadata=None,
    )
    for path in tmp_path.iterdir():
        assert np.array_equal(read_image(path).data, PLANE), path.name
    tifffile.imwrite(tmp_path / "mask.tif", PLANE > 200)
    assert np.array_equal(read_image(tmp_path / "mask.tif").data, PLANE > 200)


@pytest.mark.parametrize("suffix", [".tif", ".png", ".bmp"])
def test_a_palette_gives_an_image_colours_and_labels_indices(suffix, tmp_path):
    picture = Image.fromarray(np.dstack(MOVIE[:3])).quantize(5)
    picture.save(path := tmp_path / f"a{suffix}")
    assert np.array_equal(read_image(path).data, picture.convert("RGB"))
    assert np.array_equal(read_image(path, as_labels=True).data, picture)


def test_a_palettes_transparent_entry_is_the_background(tmp_path):
    picture = Image.fromarray((PLANE < 200).astype(np.uint8))
    picture.putpalette([255, 0, 0, 9, 9, 9])
    picture.save(tmp_path / "a.png", transparency=1)
    assert np.array_equal(read_image(tmp_path / "a.png", as_labels=True).data, PLANE >= 200)


@pytest.mark.parametrize("channels", [2, 3, 4])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_a_png_keeps_its_depth_and_its_alpha(channels, dtype, tmp_path, random):
    data = random.integers(0, np.iinfo(dtype).max, (12, 16, channels), dtype)
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(data))
    assert np.array_equal(read_image(tmp_path / "a.png").data, data)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_photograph_is_turned_as_a_viewer_turns_it(suffix, orientation, tmp_path):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(np.dstack(MOVIE[:3])).save(tmp_path / f"a{suffix}", exif=exif)
    raster = read_image(tmp_path / f"a{suffix}")
    with Image.open(tmp_path / f"a{suffix}") as theirs:
        assert np.array_equal(raster.data, ImageOps.exif_transpose(theirs))
    assert raster.data.shape[:2] == ((16, 12) if orientation > 4 else (12, 16))
    assert raster.lossy == (suffix == ".jpg")


def test_each_series_of_an_ome_tiff_has_its_own_name_and_calibration(tmp_path):
    with tifffile.TiffWriter(path := tmp_path / "a.ome.tif") as file:
        for k, name in enumerate(["well A/1", "well A/2", "../B"]):
            file.write(MOVIE[k], metadata={"Name": name, "PhysicalSizeX": k + 1})
    assert [series.name for series in series_in(path)] == ["well_A_1", "well_A_2", "B"]
    for k, series in enumerate(series_in(path)):
        raster = read_image(series)
        assert np.array_equal(raster.data, MOVIE[k])
        assert (raster.affine[1, 1], raster.unit, raster.notes) == (k + 1, "um", ())
    assert "Left out: well_A_2, B." in read_image(path).notes[0]


def test_pages_of_other_sizes_are_series_unless_they_are_thumbnails(tmp_path):
    with tifffile.TiffWriter(path := tmp_path / "a.tif") as file:
        file.write(PLANE, metadata=None)
        file.write(PLANE[:5, :5], subfiletype=1, metadata=None)
        file.write(PLANE[:11], metadata=None)
    assert [read_image(series).data.shape for series in series_in(path)] == [(12, 16), (11, 16)]


def test_an_ome_tiff_in_several_files_is_one_image(tmp_path):
    paths = [tmp_path / f"a_t{k}.ome.tif" for k in range(2)]
    planes = "".join(
        f'<TiffData FirstT="{k}" IFD="0" PlaneCount="1">'
        f'<UUID FileName="{path.name}">urn:uuid:{k}</UUID></TiffData>'
        for k, path in enumerate(paths)
    )
    for k, path in enumerate(paths):
        description = (
            f'<?xml version="1.0"?><OME UUID="urn:uuid:{k}"><Image ID="Image:0"><Pixels '
            'DimensionOrder="XYCZT" Type="uint8" SizeX="16" SizeY="12" SizeC="1" SizeZ="1" '
            f'SizeT="2">{planes}</Pixels></Image></OME>'
        )
        tifffile.imwrite(path, MOVIE[k], description=description, metadata=None)
    assert image_files(tmp_path) == paths[:1]
    assert files_of(paths[0]) == paths
    assert np.array_equal(read_image(paths[0]).data, MOVIE[:2])
    paths[1].unlink()
    with pytest.raises(ValueError, match="planes are missing"):
        read_image(paths[0])


def store(path, data, own=(), shared=()):
    """An OME-Zarr 0.4 image, with transformations of its data set and of all its data sets."""
    group = zarr.open_group(path, mode="w", zarr_format=2)
    group.create_array("0", shape=data.shape, dtype=data.dtype)[...] = data
    axes = [{"name": name, "type": "space", "unit": "nanometer"} for name in "yx"]
    dataset = {"path": "0", "coordinateTransformations": own}
    multiscale = {"axes": axes, "datasets": [dataset], "coordinateTransformations": shared}
    group.attrs["multiscales"] = [multiscale | {"version": "0.4"}]


def group(path, attributes):
    zarr.open_group(path, mode="w", zarr_format=2, attributes=attributes)


def test_an_ome_zarrs_transformations_apply_in_turn(tmp_path):
    def transforms(scale, translation):
        shift = {"type": "translation", "translation": translation}
        return [{"type": "scale", "scale": scale}, shift]

    store(tmp_path / "a.zarr", PLANE, transforms([2, 3], [1, 1]), transforms([10, 10], [5, 0]))
    raster = read_image(tmp_path / "a.zarr")
    assert raster.unit == "nm"
    assert raster.affine.tolist() == [[20, 0, 15], [0, 30, 10], [0, 0, 1]]


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_another_librarys_ome_zarr_opens(version, tmp_path):
    scale = {"t": 1, "z": 2, "y": 0.5, "x": 0.25}
    units = {"z": "millimeter", "y": "micrometer", "x": "micrometer"}
    image = ngff_zarr.to_ngff_image(MOVIE[None], list(scale), scale, axes_units=units)
    multiscales = ngff_zarr.to_multiscales(image, scale_factors=[], cache=False)
    ngff_zarr.to_ngff_zarr(str(tmp_path / "a.zarr"), multiscales, version=version)
    raster = read_image(tmp_path / "a.zarr")
    assert (raster.axes, raster.unit, raster.notes) == ("ZYX", "um", ())
    assert np.allclose(raster.affine, np.diag([2000, 0.5, 0.25, 1]))
    assert np.array_equal(raster.data.compute(), MOVIE)


def test_the_fields_of_a_plate_and_their_labels_are_found(tmp_path):
    group(plate := tmp_path / "plate.zarr", {"plate": {"wells": [{"path": "B/2"}]}})
    group(plate / "B/2", {"well": {"images": [{"path": "0"}, {"path": "1"}]}})
    store(plate / "B/2/0", MOVIE[0])
    store(plate / "B/2/1", MOVIE[1])
    group(plate / "B/2/1/labels", {"labels": ["cells"]})
    store(cells := plate / "B/2/1/labels/cells", MOVIE[2])
    first, second = series_in(plate)
    assert (first.name, second.name) == ("B_2_0", "B_2_1")
    assert (labels_in(first), labels_in(second)) == ([], [cells])
    assert np.array_equal(read_image(second).data.compute(), MOVIE[1])
    assert "left out: cells" in read_image(second).notes[0]
    assert "Left out: B_2_1" in read_image(plate).notes[0]
    for labels in (cells, second):
        assert np.array_equal(read_image(labels, as_labels=True).data.compute(), MOVIE[2])
    with pytest.raises(ValueError, match="holds other images"):
        write_image(plate, PLANE, Raster(None))


def test_the_series_of_a_converted_file_are_in_numeric_order(tmp_path):
    group(path := tmp_path / "a.zarr", {"bioformats2raw.layout": 3})
    group(path / "OME", {})
    for k in (0, 10, 2):
        store(path / str(k), PLANE)
    assert [series.name for series in series_in(path)] == ["0", "2", "10"]


def test_a_damaged_zarr_is_reported(tmp_path):
    write_image(path := tmp_path / "a.zarr", MOVIE, Raster(None))
    os.truncate(path / "0/c/0/0/0", 100)
    with pytest.raises(ValueError, match=r"Cannot read a\.zarr"):
        np.asarray(read_image(path).data)
    shutil.rmtree(path / "0/c")
    assert "chunks of a.zarr are absent" in read_image(path).notes[0]
