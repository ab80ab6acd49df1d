"""Labels stay on their scan, in files and in napari, whatever the two headers are like."""

import nibabel
import numpy as np
import pytest
from helpers import disc, noisy
from napari.components import ViewerModel
from scipy.spatial.transform import Rotation

import napari_shape_prior as nsp
from napari_shape_prior.layers.reading import placement_of

PLUGIN = "napari-shape-prior"
BALL = disc((9, 30, 36), (5, 12, 20), 7, (2.5, 1, 1)).astype(np.uint8)


def affine(direction, origin=(-10, 20, 7)):
    return nibabel.affines.from_matvec(np.array(direction) * [0.8, 0.9, 2], origin)


AXIAL = affine(np.eye(3))
SCANS = {
    "axial": AXIAL,
    "sagittal": affine([[0, 0, 1], [-1, 0, 0], [0, 1, 0]]),
    "coronal": affine([[1, 0, 0], [0, 0, 1], [0, -1, 0]]),
    "oblique": affine(Rotation.from_euler("xyz", (35, 60, 20), degrees=True).as_matrix()),
    "turned in its plane": affine(Rotation.from_euler("z", 20, degrees=True).as_matrix()),
}
STORAGE = {
    "alike": [[0, 1], [1, 1], [2, 1]],
    "flipped": [[0, -1], [1, 1], [2, -1]],
    "reordered": [[2, 1], [0, -1], [1, 1]],
}


@pytest.fixture
def viewer():
    from napari.plugins import _initialize_plugins

    _initialize_plugins()
    return ViewerModel()


@pytest.fixture
def saved(tmp_path):
    def save(name, image):
        nibabel.save(image, tmp_path / f"{name}.nii")
        return tmp_path / f"{name}.nii"

    return save


def scan(matrix):
    return nibabel.Nifti1Image(noisy(BALL).T, matrix)


def labels(matrix):
    return nibabel.Nifti1Image(BALL.T, matrix)


def with_two_forms(image):
    image.set_qform(AXIAL, 1)
    image.set_sform(affine(np.eye(3), (-18, 20.4, 7)), 2)
    return image


MATCHING = {
    "labels without geometry": (scan(AXIAL), labels(None)),
    "labels with the identity": (scan(SCANS["sagittal"]), labels(np.eye(4))),
    "scan without geometry": (scan(None), labels(AXIAL)),
    "labels with the scan's qform": (with_two_forms(scan(None)), labels(AXIAL)),
    "scan with the labels' qform": (scan(AXIAL), with_two_forms(labels(None))),
    "cropped": (scan(AXIAL), labels(AXIAL).slicer[8:30, 2:, 1:]),
    "cropped from the first voxel": (scan(AXIAL), labels(AXIAL).slicer[:30, :22]),
    "cropped and reordered": (
        scan(AXIAL),
        labels(AXIAL).slicer[8:30, 2:].as_reoriented(STORAGE["reordered"]),
    ),
}


def assert_shown_on_the_ball(viewer, image, layer):
    for z in (2, 3, 5, 7):
        position = image.data_to_world((z, 12, 20))
        viewer.dims.set_point(0, position[0])
        assert np.array_equal(image._slice.image.raw, image.data[z])
        assert layer._slice.image.raw.sum() == BALL[z].sum()
        for x in (13, 14, 26, 27):
            assert layer.get_value(image.data_to_world((z, 12, x)), world=True) == BALL[z, 12, x]


@pytest.mark.parametrize("case", MATCHING)
def test_labels_that_match_their_scan_stay_on_it(viewer, saved, case):
    paths = saved("scan", MATCHING[case][0]), saved("scan_seg", MATCHING[case][1])
    assert np.array_equal(nsp.review(*paths).labels, BALL)
    assert np.array_equal(nsp.review(*paths, spacing=(3, 1, 1)).labels, BALL)
    image, layer = viewer.open(list(paths), plugin=PLUGIN)
    assert np.array_equal(nsp.review(image, layer).labels, BALL)
    assert_shown_on_the_ball(viewer, image, layer)


@pytest.mark.parametrize(
    "matrix",
    [affine(np.eye(3), (-2, 20, 7)), affine(np.eye(3), (-10.4, 20, 7)), affine(1.1 * np.eye(3))],
    ids=["whole voxels", "half a voxel", "spacing"],
)
def test_headers_that_conflict_are_refused(viewer, saved, matrix):
    paths = [saved("scan", scan(AXIAL)), saved("scan_seg", labels(matrix))]
    for pair in (paths, viewer.open(paths, plugin=PLUGIN)):
        with pytest.raises(ValueError, match=r"disagree.*resample"):
            nsp.review(*pair)


@pytest.mark.filterwarnings("error:Non-orthogonal")
@pytest.mark.parametrize("storage", STORAGE)
@pytest.mark.parametrize("orientation", SCANS)
def test_any_scan_shows_slice_by_slice_and_saves_as_it_was(viewer, saved, orientation, storage):
    stored = labels(SCANS[orientation]).as_reoriented(STORAGE[storage])
    path = saved("scan", scan(SCANS[orientation]))
    (image,) = viewer.open(path, plugin=PLUGIN)
    (layer,) = viewer.open(saved("scan_seg", stored), plugin=PLUGIN)
    (result,) = nsp.add_result(viewer, nsp.review(image, layer))
    assert viewer.dims.nsteps[0] == len(BALL)
    for shown, expected in ((layer, stored), (result, labels(SCANS[orientation]))):
        assert_shown_on_the_ball(viewer, image, shown)
        shown.save(str(path.with_name("out.nii.gz")), plugin=PLUGIN)
        written = nibabel.load(path.with_name("out.nii.gz"))
        assert np.allclose(written.affine, expected.affine, atol=1e-4)
        assert np.array_equal(written.get_fdata(), expected.get_fdata())


def test_labels_opened_before_their_scan_are_measured_on_it(viewer, saved):
    moved = affine(np.eye(3), (500, 0, 0))
    stored = labels(moved).as_reoriented(STORAGE["reordered"])
    layer, image = viewer.open([saved("a_seg", stored), saved("a", scan(moved))], plugin=PLUGIN)
    assert np.array_equal(nsp.review(image, layer).labels, BALL)


def test_a_bare_labels_layer_matches_a_scan_voxel_for_voxel(viewer, saved):
    (image,) = viewer.open(saved("scan", scan(SCANS["sagittal"])), plugin=PLUGIN)
    layer = viewer.add_labels(BALL)
    assert np.array_equal(nsp.review(image, layer).labels, BALL)


def test_labels_painted_on_a_sagittal_scan_are_saved_with_its_header(viewer, saved, tmp_path):
    (image,) = viewer.open(saved("scan", scan(SCANS["sagittal"])), plugin=PLUGIN)
    viewer.add_labels(BALL, **placement_of(image)).save(str(tmp_path / "a.nii"), plugin=PLUGIN)
    assert np.allclose(nibabel.load(tmp_path / "a.nii").affine, SCANS["sagittal"])


@pytest.mark.parametrize("orientation", SCANS)
def test_a_corrected_scale_is_measured_and_saved(viewer, saved, orientation):
    matrix = SCANS[orientation]
    path = saved("scan", scan(matrix))
    (image,) = viewer.open(path, plugin=PLUGIN)
    assert np.allclose(image.scale, (2, 0.9, 0.8))
    image.scale = (3, 0.5, 0.5)
    result = nsp.review(image, saved("scan_seg", labels(matrix)))
    assert nsp.measure(result)["volume_mm3"][0] == pytest.approx(0.75 * BALL.sum(), rel=1e-4)
    for layer in (image, *nsp.add_result(viewer, result)):
        layer.save(str(path.with_name("out.nii")), plugin=PLUGIN)
        expected = matrix * [0.5 / 0.8, 0.5 / 0.9, 3 / 2, 1]
        assert np.allclose(nibabel.load(path.with_name("out.nii")).affine, expected, atol=1e-4)
