"""Objects that are saved in any format read back the same, whatever the axes of their image."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import napari_shape_prior as nsp
from napari_shape_prior.files.landmarks import read_tps

LABEL_IMAGES = [".tif", ".ome.tif", ".ome.zarr", ".nii", ".nii.gz", ".nrrd", ".seg.nrrd", ".mha"]
NAMES = ["Liver", "Tumor: Positive", "2nd (left) lobe", "Épiderme/derme", "=5-3"]
PIXEL = np.array([(-0.5, -0.5), (-0.5, 0.5), (0.5, 0.5), (0.5, -0.5)])


@dataclass
class Pyramid:
    """An image's ``axes`` and ``sizes``, and the ``labels`` of some random objects on it."""

    axes: str
    sizes: dict[str, int]
    labels: list[int]
    names: dict[int, str]
    overlaps: bool
    seed: int

    @property
    def masks(self):
        """Each label's mask as TZYX. Random pixels give holes, and parts that meet at a corner."""
        random = np.random.default_rng(self.seed)
        shape = [self.sizes[axis] for axis in "TZYX"]
        chosen = random.choice([0, *self.labels], shape)
        chosen.flat[: len(self.labels)] = self.labels
        masks = {label: chosen == label for label in self.labels}
        if self.overlaps:
            return {label: mask | (random.random(shape) < 0.5) for label, mask in masks.items()}
        return masks

    def outlines(self):
        """The masks, with a ring around each pixel, so that no writer's tracing is involved."""
        found = []
        for label, mask in self.masks.items():
            for plane in np.argwhere(mask.any((2, 3))):
                pixels = np.argwhere(mask[tuple(plane)])
                first, *others = (np.c_[np.tile(plane, (4, 1)), PIXEL + yx] for yx in pixels)
                name = self.names.get(label, "")
                found.append(nsp.Outline("polygon", first, tuple(others), name, label, "TZYX"))
        return found

    def reviewed(self, labels):
        shape = [self.sizes[axis] for axis in self.axes]
        image = np.random.default_rng(self.seed).integers(0, 255, shape, np.uint8)
        return nsp.review(image, labels, axes=self.axes)

    def masks_in(self, result):
        """The whole mask of each label as TZYX. A label is a single object in each frame."""
        spatial = [axis for axis in self.axes if axis in "ZYX"]
        if len(result.shape) < len(spatial):  # a single slice is a 2D image
            spatial.remove("Z")
        order = [spatial.index(axis) for axis in "ZYX" if axis in spatial]
        everywhere = tuple(slice(0, n) for n in result.shape)
        masks = {}
        for item in result.objects:
            mask = masks.setdefault(item.label, np.zeros([self.sizes[a] for a in "TZYX"], bool))
            assert not mask[item.frame or 0].any()
            mask[item.frame or 0] = item.within(everywhere).transpose(order)
        return masks


@st.composite
def scenes(draw, optional="TZC", overlaps=False):
    present = [axis for axis in optional if draw(st.booleans())]
    axes = "".join(draw(st.permutations([*present, "Y", "X"])))
    sizes = {axis: draw(st.integers(1, 4)) if axis in present else 1 for axis in "TZC"}
    sizes |= {axis: draw(st.sampled_from([7, 6, 3, 1])) for axis in "YX"}
    values = st.sampled_from([1, 2, 7, 255, 1200])
    labels = draw(st.lists(values, min_size=1, max_size=sizes["Y"] * sizes["X"], unique=True))
    names = dict(zip(labels, draw(st.lists(st.sampled_from(NAMES), unique=True))))
    return Pyramid(axes, sizes, labels, names, overlaps, draw(st.integers(0, 99)))


def names_in(result):
    table = nsp.measure(result)
    return {label: name for label, name in zip(table["label"], table.get("name", ())) if name}


def round_trip(scene, path):
    result = scene.reviewed(scene.outlines())
    np.testing.assert_equal(scene.masks_in(result), scene.masks)
    nsp.save(result, path)
    back = scene.reviewed(path)
    np.testing.assert_equal(scene.masks_in(back), scene.masks)
    assert {item.frame for item in back.objects} == {item.frame for item in result.objects}
    return back


@pytest.mark.parametrize("suffix", [".zip", ".geojson"])
@settings(max_examples=100)
@given(scene=scenes(overlaps=True))
def test_outline_files_keep_whole_objects_and_their_names(suffix, scene, tmp_path):
    assert names_in(round_trip(scene, tmp_path / f"a{suffix}")) == scene.names


@pytest.mark.parametrize("suffix", LABEL_IMAGES)
@settings(max_examples=30)
@given(scene=scenes())
def test_label_images_keep_their_objects(suffix, scene, tmp_path):
    if suffix == ".seg.nrrd":  # Slicer's segmentations have no time
        assume("T" not in scene.axes)
    assert names_in(round_trip(scene, tmp_path / f"a{suffix}")).items() >= scene.names.items()


@settings(max_examples=30)
@given(scene=scenes(optional="C"))
def test_a_png_keeps_the_objects_of_a_plane(scene, tmp_path):
    assert names_in(round_trip(scene, tmp_path / "a.png")) == scene.names


@settings(max_examples=30)
@given(scene=scenes())
def test_landmarks_keep_their_order_and_their_gaps(scene, tmp_path):
    result = scene.reviewed(scene.outlines())
    random = np.random.default_rng(scene.seed)
    points = random.random((len(result.objects), 11, len(result.shape))) * result.shape
    points[:, scene.seed % 11] = np.nan
    objects = tuple(replace(item, points=own) for item, own in zip(result.objects, points))
    nsp.save(replace(result, objects=objects), tmp_path / "a.tps")
    back = [record.pixels(result.shape) for record in read_tps(tmp_path / "a.tps")]
    np.testing.assert_allclose(back, points, atol=1e-5)
