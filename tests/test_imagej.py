"""ImageJ's ROIs, built with the fields that ImageJ sets, and the RoiSets that we write."""

import uuid
import zipfile

import numpy as np
import pytest
import read_roi
import shapely
from helpers import dice, disc
from roifile import ROI_OPTIONS, ROI_SUBTYPE, ROI_TYPE, ImagejRoi, roiread

import napari_shape_prior as nsp
from napari_shape_prior.compute.shapes.polygons import covered
from napari_shape_prior.files.outlines import plane_at, read_outlines

SQUARE = [(4, 4), (12, 4), (12, 12), (4, 12)]


def roi(points=SQUARE, **fields):
    made = ImagejRoi.frompoints(points, name="")
    for name, value in ({"roitype": ROI_TYPE.POLYGON} | fields).items():
        setattr(made, name, value)
    return made


@pytest.fixture
def saved(tmp_path):
    def save(*rois):
        with zipfile.ZipFile(tmp_path / "RoiSet.zip", "w") as archive:
            for k, one in enumerate(rois):
                archive.writestr(f"{k:04}.roi", one.tobytes())
        return tmp_path / "RoiSet.zip"

    return save


def mask_of(path, shape=(64, 64)):
    (outline,) = read_outlines(path)
    return covered(outline, 1, shape).within(tuple(map(slice, (0, 0), shape)))


def box(kind, **fields):
    return ImagejRoi(roitype=kind, left=5, top=8, right=45, bottom=32, **fields)


SUBPIXEL = {"options": ROI_OPTIONS.SUB_PIXEL_RESOLUTION}
BETWEEN_PIXELS = {"xd": 5.7, "yd": 8.2, "widthd": 39.3, "heightd": 23.6} | SUBPIXEL
CURVED = [0, 10, 10, 2, 60, 0, 50, 40, 3, 40, 60, 0, 50, 10, 30, 4]
CURVED += [0, 20, 20, 1, 30, 20, 1, 30, 30, 1, 20, 30, 4]
SHAPES = {
    "rectangle": box(ROI_TYPE.RECT),
    "rectangle between pixels": box(ROI_TYPE.RECT, **BETWEEN_PIXELS),
    "rounded rectangle": box(ROI_TYPE.RECT, rounded_rect_arc_size=20),
    "corners wider than the rectangle": box(ROI_TYPE.RECT, rounded_rect_arc_size=30),
    "oval": box(ROI_TYPE.OVAL),
    "edges through pixel centres": roi([(5, 5), (25, 25), (5, 25)]),
    "vertices on pixel centres": roi(np.add(SQUARE, 0.5)),
    "spline of three": roi([(10, 10), (50, 20), (20, 45)], options=ROI_OPTIONS.SPLINE_FIT),
    "spline of five": roi(
        [(10, 10), (30, 22), (52, 12), (44, 50), (12, 40)], options=ROI_OPTIONS.SPLINE_FIT
    ),
    "curved composite": box(
        ROI_TYPE.RECT, multi_coordinates=np.float32(CURVED), shape_roi_size=len(CURVED)
    ),
}
FILLED_BY_IMAGEJ = {
    "rectangle": (960, 19.50, 24.50),
    "rectangle between pixels": (960, 19.50, 24.50),
    "rounded rectangle": (876, 19.50, 24.50),
    "corners wider than the rectangle": (808, 19.50, 24.50),
    "oval": (764, 19.50, 24.50),
    "edges through pixel centres": (210, 17.67, 11.33),
    "vertices on pixel centres": (64, 8.50, 8.50),
    "spline of three": (1363, 24.31, 26.43),
    "spline of five": (1441, 31.74, 30.30),
    "curved composite": (1480, 28.83, 29.46),
}
"""The area, and the mean row and column, of what ImageJ 1.54g fills for each."""


@pytest.mark.parametrize("name", SHAPES)
def test_a_roi_covers_the_pixels_that_imagej_fills(name, saved):
    area, *centre = FILLED_BY_IMAGEJ[name]
    pixels = np.argwhere(mask_of(saved(SHAPES[name])))
    assert len(pixels) == pytest.approx(area, rel=0.002)
    assert pixels.mean(0) == pytest.approx(centre, abs=0.03)


def test_a_line_spline_is_a_smooth_curve_through_its_nodes(saved):
    line = roi([(0, 0), (20, 20), (40, 0)], roitype=ROI_TYPE.POLYLINE)
    line.options = ROI_OPTIONS.SPLINE_FIT
    (outline,) = read_outlines(saved(line))
    y, x = outline.vertices.T
    assert outline.kind == "path"
    assert np.interp([0, 10, 20, 40], x, y) == pytest.approx([0, 13.75, 20, 0], abs=0.02)


def test_text_is_no_outline(saved):
    text = box(ROI_TYPE.RECT, subtype=ROI_SUBTYPE.TEXT, text="10 µm", text_name="Serif")
    assert len(read_outlines(saved(text, roi()))) == 1


@pytest.mark.parametrize(
    ("axes", "shape", "fields", "frame", "z"),
    [
        ("ZYX", (6,), {"position": 4}, None, 3),
        ("TYX", (6,), {"position": 4}, 3, None),
        ("TYX", (6,), {"position": 4, "z_position": 4}, 3, None),
        ("TYX", (6,), {"c_position": 1, "z_position": 4, "t_position": 1}, 3, None),
        ("ZYX", (6,), {"c_position": 1, "z_position": 1, "t_position": 4}, None, 3),
        ("ZYX", (6,), {"name": "0004-0008-0008"}, None, 3),
        ("TCYX", (6, 2), {"z_position": 1, "t_position": 4}, 3, None),
        ("ZCYX", (6, 2), {"c_position": 2, "z_position": 4, "t_position": 1}, None, 3),
        ("TZCYX", (3, 5, 2), {"z_position": 4, "t_position": 2}, 1, 3),
        ("TZCYX", (3, 5, 2), {"position": 18}, 1, 3),
    ],
)
def test_a_roi_lands_on_its_plane(axes, shape, fields, frame, z, saved):
    (item,) = nsp.review(np.zeros((*shape, 16, 16)), saved(roi(**fields)), axes=axes).objects
    assert (item.frame, item.mask.sum()) == (frame, 64)
    assert [span.start for span in item.cropped().box[:-2]] == ([] if z is None else [z])


def test_each_point_of_a_multi_point_has_its_own_plane(saved):
    points = roi([(3, 4), (9, 7)], roitype=ROI_TYPE.POINT, position=-2)
    points.counters, points.counter_positions = np.uint8([0, 1]), np.uint32([5, 10])
    found = nsp.review(np.zeros((6, 2, 16, 16)), saved(points), axes="ZCYX")
    assert np.argwhere(found.labels).tolist() == [[2, 4, 3], [4, 7, 9]]


def test_the_colours_of_a_stack_are_no_planes():
    assert plane_at(3, (6, 16, 16, 3), "ZYXC") == {"T": 0, "Z": 3, "C": 0}
    assert plane_at(3, (6, 3, 16, 16), "ZCYX") == {"T": 0, "Z": 1, "C": 0}


@pytest.mark.parametrize(
    ("name", "position", "number", "meaning"),
    [
        ("7", 0, 7, ""),
        ("7-3", 3, 7, ""),
        ("7-3", 4, 7, ""),
        ("7-3 (Liver (left))", 3, 7, "Liver (left)"),
        ("1200-1034", 1034, 1200, ""),
        ("1200-1034", 0, 0, ""),
        ("1200-1034", 2, 0, ""),
        ("0012-0034", 0, 0, ""),
        ("0012-0034-1", 0, 0, ""),
        ("0003-0012-0034", 3, 0, ""),
        ("1003-1012-1034", 1003, 0, ""),
        ("2-1", 0, 0, ""),
        (str(uuid.UUID(int=0x12345678 << 96)), 0, 0, ""),
        ("2 nuclei", 0, 0, "2 nuclei"),
        ("Liver", 3, 0, "Liver"),
    ],
)
def test_a_name_gives_a_number_and_a_class_only_if_it_holds_them(
    name, position, number, meaning, saved
):
    (outline,) = read_outlines(saved(roi(name=name, position=position)))
    assert (outline.number, outline.name) == (number, meaning)


def test_the_name_of_a_lone_file_is_no_class(tmp_path):
    (tmp_path / "plate1.roi").write_bytes(roi(name="plate1").tobytes())
    assert read_outlines(tmp_path / "plate1.roi")[0].name == ""


def test_a_copied_roi_is_a_new_object(saved):
    path = saved(
        roi(name="2"), roi(np.add(SQUARE, 10), name="2"), roi(np.add(SQUARE, 20), name="1")
    )
    labels = nsp.review(np.zeros((40, 40)), path).labels
    assert labels[[8, 18, 28], [8, 18, 28]].tolist() == [2, 3, 1]


@pytest.mark.parametrize(
    ("axes", "shape", "planes", "rows"),
    [
        ("ZYX", (6,), [(0, 3), (0, 4)], [2, 3]),
        ("TYX", (6,), [(3, 0), (4, 0)], [2, 3]),
        ("TZYX", (2, 3), [(2, 1), (2, 2)], [3, 4]),
    ],
)
def test_roisets_with_only_a_slice_or_a_frame_keep_their_objects(axes, shape, planes, rows, saved):
    """Older results folders hold these."""
    rois = [
        roi(name="-".join(str(n) for n in (9, t, z) if n), t_position=t, z_position=z)
        for t, z in planes
    ]
    labels = nsp.review(np.zeros((*shape, 16, 16)), saved(*rois), axes=axes).labels
    assert np.flatnonzero((labels.reshape(6, -1) == 9).sum(1) == 64).tolist() == rows


@pytest.mark.parametrize(
    ("axes", "shape", "at", "expected"),
    [
        ("CYX", (2, 16, 16), (), ("5", 0, 0, 0)),
        ("ZYX", (6, 16, 16), (2,), ("5-3", 3, 0, 0)),
        ("TYX", (6, 16, 16), (2,), ("5-3", 3, 0, 0)),
        ("TYXC", (6, 16, 16, 3), (2,), ("5-3", 3, 0, 0)),
        ("ZCYX", (6, 2, 16, 16), (2,), ("5-3", 0, 3, 1)),
        ("TCYX", (6, 2, 16, 16), (2,), ("5-3", 0, 1, 3)),
        ("TZYX", (4, 6, 16, 16), (1, 2), ("5-2-3", 0, 3, 2)),
    ],
)
def test_our_rois_have_the_positions_that_imagej_goes_by(axes, shape, at, expected, tmp_path):
    labels = np.zeros([n for n, axis in zip(shape, axes) if axis != "C"], np.uint8)
    labels[at][4:9, 4:9], labels[at][10:, 10:] = 5, 6
    nsp.save(nsp.review(np.zeros(shape, np.uint8), labels, axes=axes), tmp_path / "a.zip")
    first = roiread(tmp_path / "a.zip")[0]
    assert (first.name, first.position, first.z_position, first.t_position) == expected
    assert first.c_position == 0


def test_another_library_reads_our_rois(tmp_path):
    nsp.save(nsp.review(disc(), disc()), tmp_path / "a.zip")
    theirs = read_roi.read_roi_zip(tmp_path / "a.zip")["1"]
    assert (theirs["type"], min(theirs["x"]), max(theirs["y"])) == ("polygon", 29, 68)


@pytest.mark.parametrize(
    ("entry", "size", "cause"), [("1.roi", 257 << 20, "more than 256 MB"), ("a.tif", 9, "no .roi")]
)
def test_an_archive_that_is_no_usable_roiset_names_its_cause(entry, size, cause, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr(entry, bytes(size))
    with pytest.raises(ValueError, match=cause):
        read_outlines(tmp_path / "a.zip")


def test_imagejs_rois_lie_where_another_reader_has_them(formats):
    for path in (formats / "imagej_roi").glob("*.roi"):
        (theirs,) = read_roi.read_roi_file(str(path)).values()
        rings = [ring for o in read_outlines(path) for ring in (o.vertices, *o.rings)]
        corner = np.concatenate(rings)[:, -2:].min(0)
        if "x" in theirs:
            assert corner == pytest.approx((min(theirs["y"]), min(theirs["x"])), abs=1.6), path
        elif "left" in theirs:
            assert corner == pytest.approx((theirs["top"], theirs["left"]), abs=1.6), path
    frame = mask_of(formats / "imagej_roi" / "composite-rect-in-rect.roi", (600, 600))
    envelope = shapely.envelope(shapely.multipoints(np.argwhere(frame)))
    assert 0 < dice(frame, shapely.contains_xy(envelope, *np.indices(frame.shape))) < 0.99
