import errno
import json
import zipfile
from pathlib import Path

import nibabel
import nrrd
import numpy as np
import pytest
import read_roi
import shapely
import SimpleITK
import slicerio
import tifffile
from helpers import dice, disc, noisy
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image

import napari_shape_prior as nsp
from napari_shape_prior.api.images import Layout, source_of
from napari_shape_prior.api.marks import marks_of, objects_on
from napari_shape_prior.api.pairing import paired
from napari_shape_prior.files import tables
from napari_shape_prior.files.images import read_image, write_image
from napari_shape_prior.files.landmarks import Record, read_tps, write_tps
from napari_shape_prior.files.outlines import read_outlines
from napari_shape_prior.files.raster import Raster

SUFFIXES = [".tif", ".ome.tif", ".nii.gz", ".nii", ".nrrd", ".mha", ".ome.zarr"]


def masks_in(path, shape):
    source = source_of(np.zeros(shape), Layout())
    return [item.within(source.frames[0].box) for item in objects_on(source, marks_of(path))]


@pytest.mark.parametrize("suffix", SUFFIXES)
@given(
    data=arrays(st.sampled_from(["u1", "u2", "u4"]), (5, 6, 7)),
    spacing=arrays(float, 3, elements=st.floats(0.1, 9)),
)
def test_labels_survive_a_round_trip(suffix, data, spacing, tmp_path):
    write_image(tmp_path / f"a{suffix}", data, Raster(None, "ZYX", np.diag([*spacing, 1]), "mm"))
    back = read_image(tmp_path / f"a{suffix}")
    assert np.array_equal(back.data, data)
    assert np.allclose(
        np.diag(back.affine)[:3] / {"mm": 1, "um": 1000}[back.unit], spacing, rtol=1e-4
    )


@pytest.mark.parametrize("given", [".nii.gz", ".nrrd", ".mha"])
@pytest.mark.parametrize("wanted", [".nii.gz", ".nrrd", ".mha", ".seg.nrrd"])
def test_results_keep_an_oblique_geometry_across_formats(given, wanted, tmp_path):
    image = SimpleITK.GetImageFromArray(noisy(disc((20, 30, 34), (10, 15, 17), 7)))
    image.SetOrigin((5, -6, 7))
    image.SetSpacing((0.5, 0.6, 0.7))
    image.SetDirection((0.8, -0.6, 0, 0.6, 0.8, 0, 0, 0, 1))
    SimpleITK.WriteImage(image, tmp_path / f"in{given}")
    result = nsp.level_set(tmp_path / f"in{given}", [(10, 15, 17)])
    nsp.save(result, out := tmp_path / f"out{wanted}")
    back = SimpleITK.ReadImage(out)
    for name in ("GetOrigin", "GetSpacing", "GetDirection"):
        assert np.allclose(getattr(back, name)(), getattr(image, name)(), atol=1e-5)
    if "nrrd" in wanted:
        assert np.array_equal(nrrd.read(str(out))[0].T, result.labels)
    if "seg" in wanted:
        assert slicerio.read_segmentation(str(out))["segments"][0]["labelValue"] == 1


def test_a_calibrated_tiff_is_measured_and_written_in_its_units(tmp_path):
    tifffile.imwrite(
        tmp_path / "in.tif",
        noisy(disc()),
        imagej=True,
        resolution=(4, 4),
        metadata={"unit": "micron"},
    )
    result = nsp.level_set(tmp_path / "in.tif", [(48, 48)])
    assert nsp.measure(result)["area_um2"][0] == pytest.approx(np.pi * 25, rel=0.03)
    nsp.save(result, tmp_path / "out.tif")
    with Image.open(tmp_path / "out.tif") as back:
        assert back.tag_v2[282] == 4
        assert "unit=um" in back.tag_v2[270]


@pytest.fixture
def awkward():
    """A ring, and an object in two parts."""
    labels = (disc(radius=20) & ~disc(radius=8)) + 2 * (
        disc(centre=(10, 10), radius=5) | disc(centre=(85, 92), radius=6)
    )
    return nsp.review(noisy(labels), labels)


@pytest.mark.parametrize("suffix", [".zip", ".geojson"])
def test_outlines_survive_a_round_trip(awkward, suffix, tmp_path):
    nsp.save(awkward, tmp_path / f"a{suffix}")
    assert np.array_equal(
        masks_in(tmp_path / f"a{suffix}", (96, 96)), [awkward.labels == k for k in (1, 2)]
    )


def test_other_libraries_read_our_outlines(awkward, tmp_path):
    nsp.save(awkward, tmp_path / "a.geojson")
    for item, feature in zip(
        awkward.objects, json.loads((tmp_path / "a.geojson").read_text())["features"]
    ):
        geometry, (y, x) = shapely.geometry.shape(feature["geometry"]), np.indices((96, 96)) + 0.5
        assert geometry.is_valid
        assert np.array_equal(shapely.contains_xy(geometry, x, y), awkward.labels == item.label)
    nsp.save(nsp.review(disc(), disc()), tmp_path / "a.zip")
    roi = read_roi.read_roi_zip(tmp_path / "a.zip")["1"]
    assert (roi["type"], min(roi["x"]), max(roi["y"])) == ("polygon", 29, 68)


TPS = "LM=3\n10.5 20\n-1 -1\n30 40\nIMAGE=a 1.png\nID=7\nSCALE=0.25\n"
CSV = "index,axis-0,axis-1\n0,10.5,20\n1,30,40\n"
SAVED_OTHERWISE = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "byte-order mark": lambda text: "\ufeff" + text,
    "empty rows": lambda text: "\n" + text.replace("\n", "\n\n"),
    "title": lambda text: "My points, second try\n" + text,
    "case": lambda text: text.swapcase(),
    "tabs": lambda text: text.replace(",", "\t").replace("0 ", "0\t"),
    "decimal commas": lambda text: text.replace(",", ";").replace(".5", ",5").replace(".25", ",25"),
}


@pytest.mark.parametrize("change", SAVED_OTHERWISE.values(), ids=list(SAVED_OTHERWISE))
def test_text_files_read_alike_however_they_were_saved(change, tmp_path):
    (tmp_path / "a.tps").write_bytes(change(TPS).encode())
    (tmp_path / "a.csv").write_bytes(change(CSV).encode())
    (record,) = read_tps(tmp_path / "a.tps")
    assert np.array_equal(
        record.pixels((100, 50)), [[79, 10.5], [np.nan] * 2, [59, 30]], equal_nan=True
    )
    assert (record.image.lower(), record.scale) == ("a 1.png", 0.25)
    assert [o.vertices.tolist() for o in read_outlines(tmp_path / "a.csv")] == [
        [[10.5, 20]],
        [[30, 40]],
    ]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.csv", "index,axis-0,axis-1\n0,10,5,20\n", "line 2 has more cells"),
        ("a.csv", "index,axis-0,axis-1\n0,1,2\nTotal,1,2\n", "line 3 has 'Total' where an index"),
        ("a.csv", "x,y\n1,2\n", "no columns axis-0"),
        ("a.pts", "version: 1\nn_points: 2\n{\n1 2\n}", "announces 2"),
        ("a.geojson", '{"type": "Feature"}', "no coordinates"),
    ],
)
def test_an_ambiguous_file_names_its_cause(name, text, cause, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(ValueError, match=f"{name}.*{cause}"):
        read_outlines(tmp_path / name)


@given(points=arrays(float, (11, 2), elements=st.floats(0, 98)))
def test_landmarks_survive_a_round_trip_in_numeric_order(points, tmp_path):
    write_tps(tmp_path / "a.tps", [Record.at(points, (100, 100), {"IMAGE": "a.png"})])
    assert np.allclose(read_tps(tmp_path / "a.tps")[0].pixels((100, 100)), points, atol=1e-4)


def test_files_pair_up_past_strays_case_and_tags(tmp_path):
    for name in (
        "A01.TIF",
        "a01_mask.png",
        "a10.tif",
        "a10_mask.png",
        "a2.tif",
        "a2_RoiSet.zip",
        "a3.tif",
        "notes.txt",
        ".DS_Store",
        "._a.tif",
    ):
        (tmp_path / name).touch()
    pairs, lone = paired(tmp_path, tmp_path)
    assert [(a.name, b.name) for a, b in pairs] == [
        ("A01.TIF", "a01_mask.png"),
        ("a2.tif", "a2_RoiSet.zip"),
        ("a10.tif", "a10_mask.png"),
    ]
    assert lone == ["a3.tif"]


def test_text_that_looks_like_a_formula_stays_text(tmp_path):
    tables.write_table(tmp_path / "a.csv", ["name", "x"], [{"name": "=cmd()", "x": -1.5}])
    assert (tmp_path / "a.csv").read_text().splitlines()[1] == "'=cmd(),-1.5"


@pytest.mark.parametrize(
    "failure", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()]
)
def test_a_failed_write_leaves_the_earlier_file_whole(awkward, failure, tmp_path, monkeypatch):
    def fail(path, *arguments, **options):
        Path(path).write_bytes(b"half")
        raise failure

    (tmp_path / "a.tif").write_bytes(b"earlier")
    monkeypatch.setattr(tifffile, "imwrite", fail)
    with pytest.raises(type(failure)):
        nsp.save(awkward, tmp_path / "a.tif")
    assert [(p.name, p.read_bytes()) for p in tmp_path.iterdir()] == [("a.tif", b"earlier")]


def test_the_input_is_never_overwritten(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", noisy(disc()))
    with pytest.raises(ValueError, match="another name"):
        nsp.save(nsp.level_set(tmp_path / "a.tif", [(48, 48)]), tmp_path / "a.tif")


def test_input_beyond_a_limit_is_refused_before_it_is_read(tmp_path):
    (tmp_path / "a.nrrd").write_text(
        "NRRD0004\ntype: short\ndimension: 3\nsizes: 9000 9000 9000\nendian: little\nencoding: "
        "raw\n\n"
    )
    with pytest.raises(ValueError, match="more than the 16 GB"):
        read_image(tmp_path / "a.nrrd")
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("1.roi", bytes(257 << 20))
    with pytest.raises(ValueError, match="more than 256 MB"):
        read_outlines(tmp_path / "a.zip")


def test_other_programs_medical_files_open_with_itks_geometry(formats):
    paths = [
        p
        for kind in ("mha", "nifti", "nrrd", "slicer")
        for p in (formats / kind).iterdir()
        if p.suffix in (".mha", ".mhd", ".nii", ".gz", ".nrrd", ".nhdr")
    ]
    assert paths
    for path in paths:
        raster = read_image(path)
        size = len(raster.axes.lstrip("TC"))
        if ".nii" in path.name:
            theirs = np.diag([-1, -1, 1, 1]) @ nibabel.load(path).affine @ [1, 2, 3, 1]
        else:
            theirs = SimpleITK.ReadImage(path).TransformIndexToPhysicalPoint([1, 2, 3][:size])
        ours = raster.affine[-size - 1 : -1, -size - 1 :] @ [3, 2, 1, 1][-size - 1 :]
        assert np.allclose(ours[::-1], theirs[:size], atol=1e-3), path.name


def test_slicers_segments_keep_their_names_and_overlaps(formats):
    path = formats / "slicer" / "SegmentationOverlapping.seg.nrrd"
    theirs, raster = slicerio.read_segmentation(str(path)), read_image(path)
    assert list(raster.names.values()) == [segment["name"] for segment in theirs["segments"]]
    found = nsp.review(formats / "slicer" / "CTChest4.nrrd", path)
    assert (
        sum(item.mask.sum() for item in found.objects)
        == raster.data.sum()
        > (found.labels > 0).sum()
    )


def test_fijis_tiffs_open_with_their_calibration(formats):
    for path in (formats / "imagej_tiff").glob("*.tif"):
        raster = read_image(path)
        with Image.open(path) as theirs:
            assert raster.affine[-2, -2] == pytest.approx(1 / float(theirs.tag_v2[282]))
            assert len(raster.data.shape) == 2 + (theirs.n_frames > 1)
    assert source_of(formats / "ome" / "ome.tiff", Layout()).frames


def test_imagejs_rois_lie_where_another_reader_has_them(formats):
    for path in (formats / "imagej_roi").glob("*.roi"):
        (theirs,) = read_roi.read_roi_file(str(path)).values()
        ours = np.concatenate(
            [ring for o in read_outlines(path) for ring in (o.vertices, *o.rings)]
        )[:, -2:]
        if "x" in theirs or "left" in theirs:
            corner = (
                (min(theirs["y"]), min(theirs["x"]))
                if "x" in theirs
                else (theirs["top"], theirs["left"])
            )
            assert np.abs(ours.min(0) - corner).max() < 1.6, path.name
    (donut,) = masks_in(formats / "imagej_roi" / "composite-rect-in-rect.roi", (600, 600))
    assert (
        0
        < dice(
            donut,
            shapely.contains_xy(
                shapely.envelope(shapely.multipoints(np.argwhere(donut))), *np.indices(donut.shape)
            ),
        )
        < 0.99
    )
    assert len(read_outlines(formats / "pts" / "tongue.pts")) == 19
