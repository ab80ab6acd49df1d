"""Random sequences of what users do to a results folder, with kills at any write."""

import shutil
import tempfile
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from results_helpers import (
    CENTRES,
    LANDMARK_MODEL,
    Opened,
    Study,
    edit_geojson,
    edit_labels,
    edit_rois,
    move_landmark,
    with_square,
)

from napari_shape_prior.batch.folder import ResultsFolder
from napari_shape_prior.batch.review import Review
from napari_shape_prior.files.landmarks import read_tps

PICTURES = (0, 1)
PICTURE = st.sampled_from(PICTURES)
SIDE = st.sampled_from([0, 3, 4])
KILL = st.none() | st.integers(0, 14)
EDITORS = {
    "{}.tif": edit_labels,
    "outlines/{}_RoiSet.zip": edit_rois,
    "outlines/{}.geojson": edit_geojson,
}


class Killed(BaseException):
    """Stands for the end of the process."""


@contextmanager
def killed_after(writes):
    """Let so many files be put in place or removed, and then no more, not even to clean up."""
    left = [np.inf if writes is None else writes]

    def counted(function):
        def write(*arguments, **options):
            if arguments[0].suffix != ".lock" and "draft" not in arguments[-1].name:
                left[0] -= 1
                if left[0] < 0:
                    raise Killed
            return function(*arguments, **options)

        return write

    with (
        patch.object(Path, "replace", counted(Path.replace)),
        patch.object(Path, "unlink", counted(Path.unlink)),
    ):
        yield


class Folder(RuleBasedStateMachine):
    """Two pictures, whose files may be renamed. ``mine`` names each version that the user saved."""

    model = None

    @initialize()
    def begin(self):
        self.root = Path(tempfile.mkdtemp())
        self.study = Study(self.root, self.model)
        self.names = {picture: f"p{picture}" for picture in PICTURES}
        self.picture_of = {name: picture for picture, name in self.names.items()}
        for picture, name in self.names.items():
            self.study.add(name, picture)
        self.study.run(spacing=1.0)
        self.spacing = 1.0
        self.mine = {}
        self.accepted = {picture: set() for picture in PICTURES}
        self.review = Review(ResultsFolder(self.study.out))

    def teardown(self):
        if hasattr(self, "root"):
            try:
                self.run(None)
                self.nothing_of_the_users_is_lost()
            finally:
                shutil.rmtree(self.root)

    def saved_by_user(self, path, before):
        self.mine.pop(before, None)
        self.mine[path.read_bytes()] = path.name

    def latest(self, kind):
        return ResultsFolder(self.study.out).latest(kind).name

    def opened(self, picture):
        """The picture's image, or None while a killed run or a renaming keeps it out of Review."""
        image = Opened.of(self.study, f"{self.names[picture]}.tif", self.review)
        return image

    @rule(kill=KILL)
    def run(self, kill):
        try:
            with killed_after(kill):
                statuses = self.study.run(spacing=self.spacing)
        except Killed:
            return
        assert "failed" not in statuses.values(), self.study.said
        titles = {f"{name}.tif" for name in self.names.values()}
        assert self.study.statuses(self.latest("images.csv")).keys() == titles
        rows = self.study.rows(table=self.latest("measurements.csv"))
        assert {row["image"] for row in rows} <= titles
        for picture in PICTURES:
            image = self.opened(picture)
            assert image.accepted >= self.accepted[picture]
            sizes = {item.label: item.mask.sum() for item in image.result.objects}
            areas = self.study.areas(image.item.record.title, self.latest("measurements.csv"))
            assert areas == pytest.approx({k: n * self.spacing**2 for k, n in sizes.items()})
            self.check_corrections(picture, sizes)

    @rule(spacing=st.sampled_from([0.9, 1.0, 1.1]), kill=KILL)
    def change_a_setting(self, spacing, kill):
        self.spacing = spacing
        self.run(kill)

    @rule(picture=PICTURE)
    def rename(self, picture):
        new = f"p{len(self.picture_of)}"
        self.study.rename(self.names[picture], new)
        self.names[picture], self.picture_of[new] = new, picture

    @rule(picture=PICTURE)
    def bring_a_second_plate(self, picture):
        name = self.names[picture]
        if ResultsFolder(self.study.out).record(name) and (self.study.out / f"{name}.tif").exists():
            plate = Study(self.root / "second", self.model, self.study.out).add(name, 7)
            with pytest.raises(ValueError, match="another image of that name"):
                plate.run(f"{name}.tif")

    @rule(table=st.sampled_from(["measurements.csv", "images.csv", "measurements.new.csv"]))
    def edit_a_table(self, table):
        if (path := self.study.out / table).exists():
            before = path.read_bytes()
            path.write_bytes(before + b"my note\r\n")
            self.saved_by_user(path, before)

    @rule(picture=PICTURE)
    def accept(self, picture):
        if (image := self.opened(picture)) and image.result.objects:
            label, rows = image.result.objects[0].label, image.rows
            image.finish(image.result.labels, accepted=label)
            assert image.rows == rows
            self.accepted[picture].add(label)
            self.review.undoable.clear()

    @invariant()
    def nothing_of_the_users_is_lost(self):
        present = set(self.study.files().values())
        assert [name for contents, name in self.mine.items() if contents not in present] == []


class Outlines(Folder):
    """``sides`` has the side of each square that the user made of a disc; None if in doubt."""

    def __init__(self):
        super().__init__()
        self.sides = {picture: {} for picture in PICTURES}
        self.undoable = []

    def untouched(self, picture):
        labels = range(len(CENTRES), 0, -1)
        return next((label for label in labels if label not in self.sides[picture]), None)

    def corrected(self, picture, label, side):
        self.sides[picture][label] = side
        if not side:
            self.accepted[picture].discard(label)

    def check_corrections(self, picture, sizes):
        for label in range(1, len(CENTRES) + 1):
            if label not in self.sides[picture]:
                assert sizes[label] > 60
            elif (side := self.sides[picture][label]) is not None:
                assert sizes.get(label, 0) == side**2

    @rule(picture=PICTURE, pattern=st.sampled_from(list(EDITORS)), side=SIDE)
    def edit_a_file(self, picture, pattern, side):
        names = [name for name, own in self.picture_of.items() if own == picture]
        paths = [self.study.out / pattern.format(name) for name in names]
        path = next((path for path in paths if path.exists()), None)
        if path and (label := self.untouched(picture)):
            before = path.read_bytes()
            EDITORS[pattern](path, label, side)
            self.saved_by_user(path, before)
            self.corrected(picture, label, side)

    @rule(picture=PICTURE, side=SIDE, kill=KILL, undo=st.booleans())
    def paint_or_delete(self, picture, side, kill, undo):
        if (image := self.opened(picture)) and (label := self.untouched(picture)):
            labels, rows = with_square(image.result.labels, label, side), image.rows
            try:
                with killed_after(kill):
                    image.finish(labels)
            except Killed:
                self.corrected(picture, label, None)
                return
            if undo:
                image.undo()
                assert image.rows == rows
            else:
                self.corrected(picture, label, side)
                self.undoable = [(picture, label, self.review.undoable[-1])]

    @precondition(lambda self: self.undoable)
    @rule()
    def undo_later(self):
        picture, label, entry = self.undoable.pop()
        if (image := self.opened(picture)) and self.review.undoable[-1:] == [entry]:
            assert image.undo().objects[0].label == label
            assert (image.result.labels == label).sum() > 60
            self.sides[picture][label] = None  # the user's own files may still show the square


class Landmarks(Folder):
    """``points`` has the landmarks that the user last gave each picture."""

    model = LANDMARK_MODEL

    def __init__(self):
        super().__init__()
        self.points = {}

    def check_corrections(self, picture, sizes):
        assert list(sizes) == [1]
        if picture in self.points:
            specimens = read_tps(self.study.out / self.latest("landmarks.tps"))
            (specimen,) = [s for s in specimens if s.image == f"{self.names[picture]}.tif"]
            assert specimen.points == pytest.approx(self.points[picture], abs=1e-4)

    @rule(index=PICTURE)
    def edit_the_landmarks(self, index):
        if (path := self.study.out / "landmarks.tps").exists() and index < len(read_tps(path)):
            before = path.read_bytes()
            specimen = move_landmark(path, index)
            self.saved_by_user(path, before)
            self.points[self.picture_of[Path(specimen.image).stem]] = specimen.points


@pytest.mark.parametrize(("machine", "sequences"), [(Outlines, 12), (Landmarks, 4)])
def test_no_file_or_correction_is_lost_and_the_table_is_current(machine, sequences):
    run_state_machine_as_test(
        seed(12)(machine), settings=settings(max_examples=sequences, stateful_step_count=25)
    )


def test_a_run_that_is_killed_at_each_of_its_writes_resumes_to_the_same_files(tmp_path):
    begun = Study(tmp_path / "begun").add("a", 0).add("b", 1)
    begun.run()
    edit_rois(begun.out / "outlines/a_RoiSet.zip", 1, side=3)
    begun.rename("a", "c")
    begun.add("b", 2)
    resumed = []
    for writes in count():
        study = Study(shutil.copytree(tmp_path / "begun", tmp_path / str(writes)))
        with suppress(Killed), killed_after(writes):
            study.run(spacing=0.5)
            break
        study.run(spacing=0.5)
        resumed.append(study.files())
    assert study.areas("c.tif")[1] == 9 / 4
    assert len(resumed) > 15
    assert [k for k, files in enumerate(resumed) if files != study.files()] == []
