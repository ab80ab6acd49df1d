"""What a results folder keeps, replaces and lists, as inputs, settings and its files change."""

import os
import shutil
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import nibabel
import numpy as np
import psutil
import pytest
import tifffile
from helpers import MODELS
from PIL import Image
from results_helpers import (
    CENTRES,
    LANDMARK_MODEL,
    STARTS,
    Opened,
    Study,
    discs,
    edit_geojson,
    edit_labels,
    edit_rois,
    move_landmark,
    with_square,
)
from roifile import ImagejRoi, roiread, roiwrite

import napari_shape_prior as nsp
from napari_shape_prior.batch import job
from napari_shape_prior.batch.run import batching
from napari_shape_prior.compute.core.progress import finish
from napari_shape_prior.files.landmarks import read_tps
from napari_shape_prior.project.project import Project
from napari_shape_prior.project.suggestions import stored_entries

ALL = list(range(1, 7))


@pytest.fixture
def study(tmp_path):
    found = Study(tmp_path / "project").add("a", 0).add("b", 1)
    assert found.run() == {"a.tif": "done", "b.tif": "done"}
    return found


@pytest.fixture
def fish(tmp_path):
    found = Study(tmp_path, LANDMARK_MODEL).add("a", 0).add("b", 1)
    found.run()
    return found


def test_files_that_no_run_wrote_stay_and_ours_go_beside_them(tmp_path):
    study = Study(tmp_path, LANDMARK_MODEL).add("a", 0)
    names = ["landmarks.tps", "measurements.csv", "images.csv", "outlines/a_RoiSet.zip"]
    (study.out / "outlines").mkdir(parents=True)
    for name in names:
        (study.out / name).write_text("mine")
    assert study.run() == {"a.tif": "done"}
    assert [study.files()[name] for name in names] == [b"mine"] * 4
    assert str(study.out / "measurements.new.csv") in study.said
    assert list(study.areas("a.tif", "measurements.new.csv")) == [1]
    assert len(read_tps(study.out / "landmarks.new.tps")) == 1
    (study.out / "measurements.csv").unlink()
    study.run()
    assert len(study.rows()) == 1
    assert "measurements.new.csv" not in study.files()


def test_a_table_that_another_program_holds_open_is_left(study, monkeypatch):
    replace = Path.replace

    def as_on_windows(path, target):
        if target == study.out / "measurements.csv":
            raise PermissionError
        return replace(path, target)

    study.add("c", 2)
    with monkeypatch.context() as patched:
        patched.setattr(Path, "replace", as_on_windows)
        study.run()
    assert (len(study.rows()), len(study.rows(table="measurements.new.csv"))) == (12, 18)
    assert "measurements.new.csv" in study.said
    study.run()
    assert len(study.rows()) == 18


def test_corrections_from_three_programs_add_up(study):
    edit_labels(study.out / "a.tif", 1, side=3)
    edit_rois(study.out / "outlines/a_RoiSet.zip", 2, side=4)
    edit_geojson(study.out / "outlines/a.geojson", 3)
    before, untouched = study.files(), study.areas("a.tif")
    assert study.run(smoothing=2.0) == {"a.tif": "corrected", "b.tif": "done"}
    for name in ("a.tif", "outlines/a_RoiSet.zip", "outlines/a.geojson"):
        assert study.files()[name] == before[name]
    assert study.areas("a.tif") == {1: 9, 2: 16} | {k: untouched[k] for k in (4, 5, 6)}
    assert np.bincount(study.labels("a.new").ravel())[1:4].tolist() == [9, 16, 0]
    edit_rois(study.out / "outlines/a_RoiSet.zip", 4)  # in a file that still shows the old 1 and 3
    study.run(smoothing=2.0)
    assert study.areas("a.tif") == {1: 9, 2: 16} | {k: untouched[k] for k in (5, 6)}


def test_a_roi_drawn_in_imagej_gets_a_label_that_stays(study):
    rois = study.out / "outlines/a_RoiSet.zip"
    edit_rois(rois, 2)
    edit_rois(rois, 2, side=4, name="0012-0036")
    study.run()
    assert (study.labels("a") == 7).sum() == study.areas("a.tif")[7] == 16
    edit_rois(rois, 6)
    study.run()
    assert list(study.areas("a.tif")) == [1, 3, 4, 5, 7]
    assert not any(".new" in name for name in study.files())


def test_an_object_corrected_twice_keeps_the_earlier_outline_too(study):
    edit_rois(study.out / "outlines/a_RoiSet.zip", 2)
    image = Opened.of(study)
    image.finish(with_square(image.result.labels, 1, 3))
    edit_rois(study.out / "outlines/a_RoiSet.zip", 1, side=4)
    study.run()
    assert study.areas("a.tif")[1] == 16
    assert "corrected twice" in study.said
    assert (study.labels("backups/1/a") == 1).sum() == 9


def test_an_unreadable_correction_fails_its_image_until_it_is_repaired(study):
    (study.out / "outlines/a.geojson").write_text("{")
    assert study.run() == {"a.tif": "failed", "b.tif": "unchanged"}
    assert "a.geojson" in study.said
    assert (study.files()["outlines/a.geojson"], study.rows("a.tif")) == (b"{", [])
    (study.out / "outlines/a.geojson").unlink()
    study.run()
    assert list(study.areas("a.tif")) == ALL


def test_an_edited_landmark_is_a_correction_and_is_measured(fish):
    before = fish.rows()
    specimen = move_landmark(fish.out / "landmarks.tps", 0)
    edited = fish.files()["landmarks.tps"]
    assert fish.run() == {"a.tif": "corrected", "b.tif": "unchanged"}
    assert fish.files()["landmarks.tps"] == edited
    assert "landmarks.new.tps" not in fish.files()
    size = np.linalg.norm(specimen.points - specimen.points.mean(0))
    assert float(fish.rows()[0]["centroid_size_px"]) == pytest.approx(size)
    assert fish.rows()[1]["procrustes_x1"] == before[1]["procrustes_x1"]
    fish.add("c", 2).run()
    assert fish.files()["landmarks.tps"] == edited
    latest = read_tps(fish.out / "landmarks.new.tps")
    assert len(latest) == 3
    assert latest[0].points == pytest.approx(specimen.points)


def test_deleting_the_label_file_gives_up_a_correction(study):
    edit_labels(study.out / "a.tif", 1)
    study.run()
    (study.out / "a.tif").unlink()
    assert study.run()["a.tif"] == "done"
    assert list(study.areas("a.tif")) == ALL


def test_a_corrected_image_is_measured_under_the_present_settings(study):
    study.run(spacing=5)
    edit_labels(study.out / "a.tif", 1, side=4)
    assert study.run(spacing=0.5)["a.tif"] == "corrected"
    assert study.areas("a.tif")[1] == 4
    assert study.areas("b.tif")[1] == (study.labels("b") == 1).sum() / 4


def test_a_corrected_scan_is_edited_again_after_its_spacing_was_put_right(tmp_path):
    study = Study(tmp_path)
    scan = nibabel.Nifti1Image(np.stack([discs(0)] * 6).T, np.diag([2.0, 2, 2, 1]))
    scan.to_filename(study.images / "a.nii.gz")
    (study.starts / "a.csv").write_text("index,axis-0,axis-1,axis-2\n0,3,12,12\n1,3,36,60\n")
    assert study.run() == {"a.nii.gz": "done"}
    for voxels, spacing in ((8, 0.5), (27, 1)):
        labels = nibabel.load(study.out / "a.nii.gz")
        data, side = np.zeros(labels.shape, np.uint8), round(voxels ** (1 / 3))
        data[:side, :side, :side] = 2
        nibabel.Nifti1Image(data, labels.affine).to_filename(study.out / "a.nii.gz")
        assert study.run(spacing=spacing) == {"a.nii.gz": "corrected"}
        (row,) = study.rows()
        volume = next(value for name, value in row.items() if name.startswith("volume"))
        assert (row["label"], float(volume)) == ("2", voxels * spacing**3)


def test_a_cancelled_run_mixes_no_settings_in_the_table(study):
    with closing(study.steps(spacing=0.5)) as steps:
        while next(steps).fraction == 0:
            pass
    assert {row["image"] for row in study.rows()} == {"a.tif"}
    assert study.statuses() == {"a.tif": "segmented", "b.tif": "waiting"}


def test_each_input_has_a_row_and_a_failed_one_has_no_result(study):
    (study.images / "a.tif").write_text("broken")
    tifffile.imwrite(study.images / "no starts.tif", discs(3))
    study.add("c", 2).run()
    tifffile.imwrite(study.out / "c.tif", 0 * study.labels("c"))
    study.run()
    rows = study.rows(table="images.csv")
    assert [(row["image"], row["objects"], row["status"]) for row in rows] == [
        ("a.tif", "0", "failed"),
        ("b.tif", "6", "segmented"),
        ("c.tif", "0", "corrected"),
        ("no starts.tif", "0", "failed"),
    ]
    assert "Cannot read a.tif" in rows[0]["problem"]
    assert {row["image"] for row in study.rows()} == {"b.tif"}
    assert not any(name.startswith(("a.", "outlines/a")) for name in study.files())


def test_an_image_with_no_objects_is_listed_as_empty(tmp_path):
    study = Study(tmp_path, MODELS / "format_1" / "manifold.shapeprior").add("a", 0)
    background = tifffile.imread(study.images / "a.tif")[:8, :8]
    tifffile.imwrite(study.images / "b.tif", np.tile(background, (8, 11)))
    study.run()
    assert study.statuses() == {"a.tif": "segmented", "b.tif": "empty"}


def test_an_image_that_is_gone_leaves_the_tables_and_comes_back(study, tmp_path):
    edit_labels(study.out / "a.tif", 1)
    (study.images / "a.tif").rename(tmp_path / "a.tif")
    study.run()
    assert (list(study.statuses()), study.rows("a.tif")) == (["b.tif"], [])
    (tmp_path / "a.tif").rename(study.images / "a.tif")
    study.run()
    assert list(study.areas("a.tif")) == ALL[1:]


def test_corrections_follow_images_whose_names_shift(study):
    edit_labels(study.out / "a.tif", 1)
    edit_labels(study.out / "b.tif", 2)
    study.rename("b", "c")
    study.rename("a", "b")
    assert study.add("a", 5).run() == {"a.tif": "done", "b.tif": "corrected", "c.tif": "corrected"}
    assert [set(ALL) - set(study.areas(f"{name}.tif")) for name in "abc"] == [set(), {1}, {2}]


def test_another_picture_under_the_same_path_does_not_inherit_a_correction(study):
    edit_labels(study.out / "a.tif", 1)
    corrected = study.files()["a.tif"]
    assert study.add("a", 5).run()["a.tif"] == "failed"
    assert "another image" in study.said
    assert (study.files()["a.tif"], study.rows("a.tif")) == (corrected, [])
    tifffile.imwrite(study.images / "a.tif", discs(0), description="the same pixels, saved again")
    assert study.run()["a.tif"] == "corrected"
    assert list(study.areas("a.tif")) == ALL[1:]


def test_another_plate_with_the_same_names_changes_nothing(study, tmp_path):
    before = study.files()
    with pytest.raises(ValueError, match="Choose another results folder"):
        Study(tmp_path / "plate", out=study.out).add("a", 5).add("new", 6).run()
    assert study.files() == before


def test_single_files_and_other_folders_add_to_one_table(study, tmp_path):
    other = Study(tmp_path / "day2", out=study.out).add("c", 2).add("d", 3)
    other.run("c.tif")
    other.run("d.tif", spacing=2)
    assert list(study.statuses()) == ["a.tif", "b.tif", "c.tif", "d.tif"]
    assert "other settings: a.tif, b.tif, c.tif" in other.said
    study.add("a", 9)
    other.run("c.tif")
    assert (study.statuses()["a.tif"], study.rows("a.tif")) == ("waiting", [])


@pytest.mark.parametrize("carry", [shutil.copytree, shutil.move])
def test_a_project_that_is_copied_or_moved_is_the_same_plate(study, tmp_path, carry):
    edit_labels(study.out / "a.tif", 1)
    carry(tmp_path / "project", tmp_path / "elsewhere")
    there = Study(tmp_path / "elsewhere")
    assert Opened.of(there).item.raster.path == there.images / "a.tif"
    there.rename("a", "z")
    assert there.add("b", 4).run() == {"b.tif": "done", "z.tif": "corrected"}
    assert list(there.statuses()) == ["b.tif", "z.tif"]


@pytest.mark.parametrize("damage", ["", "[1]", '{"format": 2, "rows": 3}'])
def test_a_damaged_record_costs_no_correction(study, damage):
    edit_labels(study.out / "a.tif", 1)
    corrected = study.files()["a.tif"]
    for name in ("a.json", "b.json", "shared.ledger"):
        (study.out / "records" / name).write_text(damage)
    assert study.run() == {"a.tif": "failed", "b.tif": "done"}
    assert "damaged" in study.said
    assert study.files()["a.tif"] == corrected
    assert list(study.areas("b.tif", "measurements.new.csv")) == ALL


@pytest.mark.skipif(sys.platform != "linux", reason="other systems forbid some of these names")
def test_odd_names_cost_at_most_their_own_image(tmp_path):
    study = Study(tmp_path, LANDMARK_MODEL)
    for seed, name in enumerate([os.fsdecode(b"5\xb5m"), "=1+1", "a*{b}[c]", "x" * 246, "A", "a"]):
        study.add(name, seed)
    Image.new("L", (88, 64)).save(study.images / "a.png")
    study.run()
    statuses = study.statuses()
    assert statuses.pop("x" * 246 + ".tif") == statuses.pop("a.png") == "failed"
    names = ["5\\xb5m.tif", "'=1+1.tif", "a*{b}[c].tif", "A.tif", "a.tif"]
    assert statuses == dict.fromkeys(names, "segmented")
    assert len(study.rows()) == len(read_tps(study.out / "landmarks.tps")) == 5
    assert "done" not in study.run().values()


def test_every_series_is_an_input_and_the_rest_is_named(tmp_path):
    study = Study(tmp_path, out=tmp_path / "images" / "out")
    with tifffile.TiffWriter(study.images / "p.ome.tif") as file:
        for seed, name in enumerate(["left", "right"]):
            file.write(discs(seed), metadata={"axes": "YX", "Name": name})
    (study.starts / "p.csv").write_text(STARTS)
    (study.starts / "p_right.csv").write_text("".join(STARTS.splitlines(True)[:3]))
    (study.images / "day2").mkdir()
    (study.images / "scan.czi").touch()
    study.run()
    assert set(study.run().values()) == {"unchanged"}
    assert [(row["image"], row["objects"]) for row in study.rows(table="images.csv")] == [
        ("p.ome.tif [left]", "6"),
        ("p.ome.tif [right]", "2"),
    ]
    assert (study.labels("p_right") == 1).sum() == pytest.approx(
        (discs(1)[:24, :24] > 0.5).sum(), 0.1
    )
    assert study.said.count("was left out") == 2
    assert "day2" in study.said
    assert "scan.czi" in study.said


def test_new_pixels_behind_the_same_header_are_segmented_again(tmp_path):
    study = Study(tmp_path)
    (study.images / "a.mhd").write_text(
        "NDims = 2\nDimSize = 72 48\nElementType = MET_FLOAT\nElementDataFile = pixels.dat\n"
    )
    (study.starts / "a.csv").write_text(STARTS)
    for seed, status in ((0, "done"), (0, "unchanged"), (1, "done")):
        discs(seed).tofile(study.images / "pixels.dat")
        assert study.run() == {"a.mhd": status}


def test_a_correction_made_while_its_image_is_segmented_again_wins(study, monkeypatch):
    def slow(*arguments, **settings):
        image.finish(with_square(image.result.labels, 1, 3))
        return nsp.segment(*arguments, **settings)

    image = Opened.of(study)
    monkeypatch.setattr(job, "segment", slow)
    assert study.run("a.tif", smoothing=2.0) == {"a.tif": "corrected"}
    assert study.areas("a.tif")[1] == 9


def test_runs_at_the_same_time_give_the_results_of_one(tmp_path):
    calm, busy = Study(tmp_path, out=tmp_path / "calm"), Study(tmp_path)
    for seed in range(8):
        calm.add(str(seed), seed)
    calm.run()
    with ThreadPoolExecutor(3) as pool:
        runs = list(pool.map(busy.run, [None, "7.tif", None]))
    assert not any("failed" in statuses.values() for statuses in runs)
    assert busy.files() == calm.files()


def test_a_killed_worker_costs_no_image(tmp_path):
    study = Study(tmp_path).add("a", 0).add("b", 1).add("c", 2)
    earlier = set(psutil.Process().children())
    steps = batching(study.images, study.out, None, study.starts, {}, workers=2)
    for _ in steps:
        started = set(psutil.Process().children()) - earlier
        if workers := [child for child in started if "popen_loky" in " ".join(child.cmdline())]:
            workers[0].kill()
            break
    assert [outcome.status for outcome in finish(steps)] == ["done"] * 3


def test_a_lost_scheduler_is_a_message(study):
    from distributed import LocalCluster

    with LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=None) as cluster:
        address = cluster.scheduler_address
        steps = batching(study.images, study.out, None, study.starts, {}, scheduler=address)
        while not cluster.scheduler.tasks:
            next(steps)
    with pytest.raises(ValueError, match="Start the scheduler again"):
        finish(steps)
    assert len(study.rows()) == 12


def test_a_bad_frame_costs_only_itself():
    movie = np.stack([discs(0)] * 4)
    movie[[0, 2]] = 0
    result = nsp.level_set(movie, CENTRES, axes="TYX")
    assert [np.unique(frame)[1:].tolist() for frame in result.labels] == [[], ALL, [], ALL]
    assert [problem[:7] for problem in result.problems] == ["Frame 0", "Frame 2"]
    with pytest.raises(ValueError, match="constant"):
        nsp.level_set(0 * movie, CENTRES, axes="TYX")


def test_accepting_changes_no_number_and_review_shows_the_tables_doubt(fish):
    before = fish.files()
    image = Opened.of(fish)
    rows = fish.rows()
    doubts = [entry.doubt for entry in stored_entries(Project(fish.out))]
    assert doubts == pytest.approx([float(row["doubt"]) for row in rows])
    assert min(doubts) > 0
    image.finish(image.result.labels, accepted=1)
    assert fish.rows() == [rows[0] | {"accepted": "True"}, rows[1]]
    changed = {name for name, data in fish.files().items() if data != before[name]}
    assert changed == {"images.csv", "measurements.csv", "report.html"}


def test_a_correction_changes_only_its_own_row_and_undo_restores_every_file(tmp_path):
    study = Study(tmp_path, MODELS / "format_1" / "manifold.shapeprior").add("a", 0).add("b", 1)
    study.run()
    before, rows = study.files(), study.rows()
    image = Opened.of(study)
    labels = image.result.labels.copy()
    labels[:, :44] = 0
    image.finish(labels)
    assert float(study.rows()[0]["area_px2"]) == (labels > 0).sum()
    assert float(study.rows()[0]["fit"]) < float(rows[0]["fit"])
    assert study.rows()[1] | {"doubt": 0} == rows[1] | {"doubt": 0}
    image.undo()
    assert study.files() == before


def test_deleting_an_object_leaves_the_one_under_it_whole(study):
    edit_rois(study.out / "outlines/a_RoiSet.zip", 1, side=20, name="over disc 1")
    image = Opened.of(study)
    areas, labels = study.areas("a.tif"), image.result.labels
    assert (labels == 7).sum() < areas[7] == 400
    image.finish(np.where(labels == 1, 0, labels))
    assert study.areas("a.tif") == {label: areas[label] for label in range(2, 8)}
    assert (study.labels("a") == 7).sum() == 400


def test_review_adds_its_strokes_to_what_is_on_disk_now(study):
    (study.starts / "a.csv").write_text("".join(STARTS.splitlines(True)[:3]))
    study.run()
    image = Opened.of(study)
    labels = with_square(image.result.labels, 1, 3)
    lines = STARTS.splitlines(True)
    (study.starts / "a.csv").write_text("".join([lines[0], *lines[:0:-1]]))  # 1 is now 6
    study.run()
    edit_labels(study.out / "a.tif", 3)
    edited = study.files()["a.tif"]
    image.finish(labels, accepted=2)
    assert list(study.areas("a.tif")) == [1, 2, 4, 5, 6]
    assert study.areas("a.tif")[6] == (study.labels("a") == 6).sum() == 9
    assert study.files()["backups/1/a.tif"] == edited
    assert image.accepted == set()
    assert "Object 2 has changed on disk" in image.review.notes[-1]


def test_strokes_on_an_image_that_was_replaced_meanwhile_are_kept_apart(study):
    image = Opened.of(study)
    labels = with_square(image.result.labels, 1, 3)
    study.add("a", 5).run()
    with pytest.raises(ValueError, match="backups"):
        image.finish(labels)
    assert np.array_equal(study.labels("backups/1/a"), labels)
    assert study.areas("a.tif")[1] > 60


@pytest.fixture
def first_format(tmp_path):
    """Folders of the first format. In ``discs``, object 2 of b was deleted and 1 accepted."""
    with zipfile.ZipFile(Path(__file__).parent / "results" / "format_1.zip") as archive:
        archive.extractall(tmp_path)
    return Study(tmp_path / "discs"), Study(tmp_path / "fish", LANDMARK_MODEL)


def test_a_folder_of_the_first_format_resumes_with_its_corrections(first_format):
    study, fish = first_format
    edit_labels(study.out / "a.tif", 1, side=3)
    edit_rois(study.out / "outlines/c_RoiSet.zip", 3, side=4)
    assert set(study.run().values()) == {"corrected"}
    assert (study.areas("a.tif")[1], study.areas("c.tif")[3]) == (9, 16)
    assert list(study.areas("b.tif")) == [1, 3, 4, 5, 6]
    assert Opened.of(study, "b.tif").accepted == {1}
    specimen = move_landmark(fish.out / "landmarks.tps", 1)
    assert fish.run()["b.tif"] == "corrected"
    # An earlier version made the result that nobody corrected, so it is made anew.
    anew = nsp.segment(fish.images / "a.tif", LANDMARK_MODEL).objects[0]
    assert float(fish.rows()[0]["fit"]) == pytest.approx(anew.scores["fit"], abs=1e-5)
    size = np.linalg.norm(specimen.points - specimen.points.mean(0))
    assert float(fish.rows()[1]["centroid_size_px"]) == pytest.approx(size)
    # The edited TPS file stays, so the landmarks that were made anew go beside it.
    beside = [Path(name).name for name in study.files() | fish.files() if ".new" in name]
    assert beside == ["landmarks.new.tps"]


def test_a_folder_of_the_first_format_opens_in_review(first_format):
    fish = first_format[1]
    for path in fish.out.glob("records/*.json"):
        text = path.read_text().replace("/data/fish/images", fish.images.as_posix())
        path.write_text(text)
    before = fish.rows()
    image = Opened.of(fish)
    image.finish(image.result.labels, accepted=1)
    for new, old in zip(fish.rows(), before, strict=True):
        assert new | old | {"doubt": 0} == new | {"doubt": 0}
    assert image.result.objects[0].points.shape == (9, 2)


def test_labels_saved_as_a_binary_mask_keep_their_objects(study):
    areas = study.areas("a.tif")
    mask = with_square(study.labels("a"), 2, 4) > 0
    mask[:2, :15] = True
    tifffile.imwrite(study.out / "a.tif", mask * np.uint8(255))
    assert study.run()["a.tif"] == "corrected"
    assert study.areas("a.tif") == areas | {2: 16, 7: 30}


def test_new_rois_on_neighbouring_slices_are_one_object(tmp_path):
    study = Study(tmp_path)
    volume = np.zeros((10, 24, 32), np.uint8)
    volume[2:8, 6:14, 6:14] = 200
    tifffile.imwrite(study.images / "a.tif", volume, imagej=True, metadata={"axes": "ZYX"})
    tifffile.imwrite(study.starts / "a.tif", volume // 200)
    study.run()
    expected = study.labels("a")
    path = study.out / "outlines/a_RoiSet.zip"
    rois = [roi for roi in roiread(path) if roi.position != 5]
    expected[4] = 0
    for z, corner, label in [(4, 8, 1), (1, 18, 2), (2, 18, 2), (3, 18, 2)]:
        square = corner + np.array([(0, 0), (4, 0), (4, 4), (0, 4)])
        rois.append(ImagejRoi.frompoints(square, name=f"{z + 1:04}-0020-0020", position=z))
        expected[z, corner : corner + 4, corner : corner + 4] = label
    roiwrite(path, rois, mode="w")
    for _ in range(2):
        assert study.run() == {"a.tif": "corrected"}
        assert np.array_equal(study.labels("a"), expected)


def test_a_blank_specimen_is_deleted_but_a_misnamed_one_is_not(tmp_path):
    study = Study(tmp_path, LANDMARK_MODEL).add("a", 0).add("b", 1)
    study.run()
    path = study.out / "landmarks.tps"
    text = path.read_text()
    path.write_text(text.replace("IMAGE=a.tif", "IMAGE=c.tif"))
    assert set(study.run().values()) == {"unchanged"}
    assert "'c.tif' names no image" in study.said
    second = text[text.rindex("LM=") :].replace("IMAGE=b.tif", "IMAGE=D:\\fish\\B.TIF")
    path.write_text("LM=0\nIMAGE=a.tif\n" + second)
    assert study.run() == {"a.tif": "corrected", "b.tif": "unchanged"}
    assert [row["image"] for row in study.rows()] == ["b.tif"]
