"""Images find their labels as people and other programs name them, and the rest is named."""

import numpy as np
import pytest
import tifffile
import zarr
from PIL import Image

from napari_shape_prior.api.pairing import paired
from napari_shape_prior.api.readers import read_layers
from napari_shape_prior.files import folders
from napari_shape_prior.files.images import read_image, write_image
from napari_shape_prior.files.raster import Raster


def touch(folder, *names):
    folder.mkdir(exist_ok=True)
    for name in names:
        (folder / name).touch()
    return folder


def names_of(pairs):
    return [(image.name, labels.name) for image, labels in pairs]


def test_files_pair_up_past_strays_case_and_tags(tmp_path):
    wanted = [
        ("A01.TIF", "a01_mask.png"),
        ("a2.tif", "a2_RoiSet.zip"),
        ("a10.tif", "a10_mask.png"),
    ]
    touch(tmp_path, *np.ravel(wanted), "a3.tif", "notes.txt", ".DS_Store", "._a.tif")
    pairs, lone = paired(tmp_path, tmp_path)
    assert names_of(pairs) == wanted
    assert lone == ["a3.tif"]


@pytest.mark.parametrize("is_shared", [True, False], ids=["one folder", "two folders"])
@pytest.mark.parametrize(
    ("image", "labels"),
    [
        ("img_#.tif", "img_#_masks.tif"),
        ("#_img.png", "#_masks.png"),
        ("a#_img.tif", "a#_img_cp_masks.png"),
        ("a#.ome.tif", "a#.ome_cp_masks.tif"),
        ("seg_#.tif", "seg_#_masks.tif"),
        ("image_#.png", "mask_#.png"),
        ("a#.tif", "a#_Simple Segmentation.tiff"),
        ("a#.tif", "a#_Simple Segmentation Stage 2.tif"),
        ("a#.tif", "a#_Object Identities.tif"),
        ("a#.tif", "a#.tif.geojson"),
        ("a#.nrrd", "a#.seg.nrrd"),
        ("case_00#_0000.nii.gz", "case_00#.nii.gz"),
        ("case_000#_0000.nii.gz", "case_000#.nii.gz"),
        ("t_000#.tif", "t_000#_masks.tif"),
    ],
)
def test_labels_pair_as_other_programs_name_them(image, labels, is_shared, tmp_path):
    wanted = [(image.replace("#", k), labels.replace("#", k)) for k in "012"]
    images = touch(tmp_path / "images", *(pair[0] for pair in wanted))
    others = touch(images if is_shared else tmp_path / "labels", *(pair[1] for pair in wanted))
    pairs, lone = paired(images, others)
    assert (names_of(pairs), lone) == (wanted, [])


def test_a_case_with_several_channel_files_is_refused_for_that(tmp_path):
    images = touch(tmp_path / "imagesTr", "a_0000.nii.gz", "a_0001.nii.gz")
    with pytest.raises(ValueError, match=r"channels of one image.*Merge"):
        paired(images, touch(tmp_path / "labelsTr", "a.nii.gz"))


def test_cellposes_pickles_are_refused_for_their_kind(tmp_path):
    images = touch(tmp_path / "images", "a.tif", "a_seg.npy")
    for labels in (images, touch(tmp_path / "labels", "a_seg.npy")):
        with pytest.raises(ValueError, match=r"_seg\.npy.*Export the masks"):
            paired(images, labels)


def test_subfolders_and_unknown_kinds_are_named(tmp_path):
    touch(tmp_path, "a.png", "a_mask.png", "b.img", "c.czi", "notes.txt", "Thumbs.db", ".hidden")
    touch(tmp_path / "day2.tif", "d.png")
    (tmp_path / "b.mhd").write_text("NDims = 2\nElementDataFile = b.img\n")
    czi, subfolder = folders.left_out(tmp_path, folders.IMAGES)
    assert czi.startswith("c.czi was left out") and "OME-TIFF" in czi
    assert subfolder.startswith("day2.tif was left out") and "give this one" in subfolder
    lone = paired(tmp_path, tmp_path)[1]
    assert [name.split()[0] for name in lone] == ["b.mhd", "c.czi", "day2.tif"]


def write_series(path, values):
    with tifffile.TiffWriter(path) as file:
        for k, value in enumerate(values):
            file.write(np.full((5, 6), value, np.uint8), metadata={"Name": f"Pos{k}"})


def values_of(pairs):
    return [(read_image(a).data[0, 0], read_image(b, True).data[0, 0]) for a, b in pairs]


def test_each_series_pairs_with_its_own_labels(tmp_path):
    write_series(tmp_path / "a.ome.tif", [10, 20])
    write_series(tmp_path / "a_mask.ome.tif", [1, 2])
    write_series(tmp_path / "b.ome.tif", [30, 40])
    write_image(tmp_path / "b_Pos1_mask.png", np.full((5, 6), 4), Raster(None))
    pairs, lone = paired(tmp_path, tmp_path)
    assert (values_of(pairs), lone) == ([(10, 1), (20, 2), (40, 4)], ["b.ome.tif (Pos0)"])
    write_series(tmp_path / "a_mask.ome.tif", [1])
    with pytest.raises(ValueError, match=r"holds 2 series.*a_Pos0_mask"):
        paired(tmp_path, tmp_path)


def test_an_ome_zarr_pairs_with_the_labels_in_it(tmp_path):
    write_image(path := tmp_path / "a.zarr", np.full((5, 6), 10), Raster(None))
    zarr.open_group(path / "labels", attributes={"ome": {"labels": ["cells"]}})
    write_image(path / "cells.zarr", np.full((5, 6), 1), Raster(None))
    (path / "cells.zarr").rename(path / "labels/cells")
    for images, labels in [(tmp_path, tmp_path), (path, path), (path, path / "labels/cells")]:
        assert values_of(paired(images, labels)[0]) == [(10, 1)]


def test_a_specimen_with_no_points_yet_is_left_out(tmp_path):
    touch(tmp_path, "a.png", "b.png")
    (tmp_path / "a.tps").write_text("LM=0\nIMAGE=a.png\nLM=1\n1 2\nIMAGE=b.png\n")
    pairs, lone = paired(tmp_path, tmp_path)
    assert ([image.name for image, _ in pairs], lone) == (["b.png"], ["a.png"])


def test_specimens_that_nobody_digitised_are_no_examples(tmp_path):
    text = "LM=0\nIMAGE=absent.png\n"
    for name, points in {"a": "LM=0", "b": "LM=2\n3 4\n9 8", "c": "LM=2\n3 5\n9 7"}.items():
        Image.fromarray(np.eye(12, 16, dtype=np.uint8) * 200).save(tmp_path / f"{name}.png")
        text += f"{points}\nIMAGE={name}.png\n"
    (tmp_path / "all.tps").write_text(text)
    pairs, left_out = paired(tmp_path, tmp_path / "all.tps")
    assert [image.name for image, _ in pairs] == ["b.png", "c.png"]
    assert left_out == ["absent.png", "a.png"]
    (images, *_), (points, *_) = read_layers(str(tmp_path / "all.tps"))
    assert len(images) == 3
    assert points.tolist() == [[1, 7, 3], [1, 3, 9], [2, 6, 3], [2, 4, 9]]
