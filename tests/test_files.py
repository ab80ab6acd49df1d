import errno
from pathlib import Path

import nibabel
import nrrd
import numpy as np
import pytest
import SimpleITK
import slicerio
import tifffile
from helpers import disc, noisy
from PIL import Image

import napari_shape_prior as nsp
from napari_shape_prior.api.images import Layout, source_of
from napari_shape_prior.files import tables
from napari_shape_prior.files.images import read_image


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
