"""The Review panel: go through objects, the most doubtful first, and correct them."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from qtpy.QtWidgets import QSizePolicy, QTabWidget

from ..api.measuring import save
from ..api.opening import opened
from ..api.pairing import paired
from ..api.showing import raster_layer
from ..batch.changes import Rescued
from ..batch.objects import visible_objects
from ..batch.review import Review, ReviewItem, outdated_labels
from ..compute.core.grid import bounds
from ..compute.core.progress import as_solver
from ..compute.core.results import Result
from ..files.raster import Series
from ..layers.reading import RESULT
from ..layers.writing import add_layer, adopt, labels_layer, paint_in, points_in_layer
from .clicking import ClickMode, click_on
from .controls import Form, LayerChoice, PathChoice, file_to_write, of_kind, side_by_side
from .examples import Examples, is_input
from .models import TRAINING_SETUP, ModelPanel, TrainingSetup
from .table import Table

_FORMATS = (
    "Measurements (*.csv);;ImageJ ROIs (*.zip);;QuPath GeoJSON (*.geojson);;Label image (*.tif)"
)
type Place = tuple[ReviewItem, int, int | None]
"""An object's sheet, label and frame."""


def _name_of(image: Any) -> Any:
    return image if isinstance(image, Series) else getattr(image, "name", None)


class ReviewPanel(ModelPanel):
    """``sheet`` is the image in view, and ``layers`` are its Image and Labels layer.

    ``_shown`` is the result that the user paints on, and ``_saved`` the Labels layer's data when
    it was last saved.
    """

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer, none="none")
        page, viewer = self.page("Review"), self.viewer
        sources, layers, folders = page.add(QTabWidget()), Form(), Form()
        sources.addTab(layers, "From layers")
        sources.addTab(folders, "From a results folder")
        sources.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Fixed)
        self.image = layers.add(
            LayerChoice(viewer, of_kind("Image"), "", is_input),
            "Image",
            "The image that was segmented.",
        )
        self.labels = layers.add(
            LayerChoice(viewer, of_kind("Labels")),
            "Labels",
            "Its objects. Corrections are made in this layer.",
        )
        layers.add(
            self.button(
                "List objects", "Measure and score the objects as they are now.", self._list_layers
            )
        )
        self.folder = folders.add(
            PathChoice(),
            "Results",
            "The folder that a batch wrote. Corrections are saved there at once.",
        )
        folders.add(
            self.button(
                "Refresh",
                "List what the folder holds now, with edits from other programs.",
                lambda: self._list_folder(sources),
            )
        )
        self.folder.changed.connect(lambda: self.guarded(self._list_folder, sources))
        self.table = page.add(
            Table(lambda row: self.guarded(self._go_to, row)),
            tip="The objects, the most doubtful first. Choose one to see it.",
        )
        self.table.setMinimumHeight(200)
        page.add(side_by_side(
            self.button("Accept", "This outline is right.", lambda: self._settle(self._chosen())),
            self.button("Delete", "This is no object.", self._delete),
            self.button("Paint", "Correct it with the brush, then press Accept.", self._paint),
            self.button("Undo", "Take back the last change, in whichever image.", self._undo),
        ))  # fmt: skip
        self.clicking = ClickMode(
            viewer, "Redo from a click", lambda at: self.guarded(self.click, at)
        )
        page.add(
            self.clicking, tip="A click on an object outlines it anew. A click elsewhere adds one."
        )
        retraining = self.button(
            "Add to examples and retrain",
            "Train a new model on its examples and the reviewed images.",
            self._retrain,
        )
        page.add(
            side_by_side(
                retraining,
                self.button(
                    "Export",
                    "Save the measurements or outlines of the image in view.",
                    self._export,
                ),
            )
        )
        self.examples = page.folded("Examples of a loaded model").add(Examples(self))
        self.review: Review | None = None
        self.sheet: ReviewItem | None = None
        self.layers: tuple[Any, ...] = ()
        self._shown: Result | None = None
        self._saved: Any = None
        viewer.layers.events.removing.connect(self._before_removal)
        self.say(
            "Choose an image and its labels and press List objects, or choose a results folder."
        )

    def _list_layers(self) -> None:
        layers = self.image.required("Image layer"), self.labels.required("Labels layer")
        image, labels, model = *map(opened, layers), self.model
        self._put_away()

        def done(review: Review) -> None:
            (sheet,) = review.sheets
            assert sheet.result is not None
            adopt(layers[1], sheet.result)
            self._take(sheet, layers)
            self._listed(review)

        self.start(as_solver("Measuring", lambda: Review.of_labels(image, labels, model)), done)

    def _list_folder(self, sources: QTabWidget) -> None:
        folder = self.folder.required("a results folder")
        sources.setCurrentIndex(1)
        self._put_away()
        review = self.review
        if review and not (review.folder and review.folder.path == folder.resolve()):
            review = None
        if review:  # it goes on, with what can be undone, and its old rows go at once
            review.read_records()
            self._listed(review)

        def listing() -> Review:
            if review is None:
                return Review.of_folder(folder)
            review.reload()
            return review

        self.start(as_solver("Reading the results", listing), self._listed)

    def _listed(self, review: Review) -> None:
        self.review = review
        self.table.show_columns(review.table())
        self._say_with_notes(f"{len(review.order)} objects, the most doubtful first.")

    def _say_with_notes(self, text: str) -> None:
        self.say(" ".join([text, *(self.review.notes if self.review else [])]))

    def _take(self, sheet: ReviewItem, layers: tuple[Any, ...]) -> None:
        self.sheet, self.layers = sheet, layers
        self._shown, self._saved = sheet.result, np.array(layers[1].data)

    def _has_strokes(self) -> bool:
        return self.sheet is not None and not np.array_equal(self.layers[1].data, self._saved)

    def _save_strokes(self) -> None:
        """Save a folder's unsaved painting before this returns, since its layer is about to go."""
        if self.sheet and self.sheet.record and self._has_strokes():
            self._saving()()

    def _saving(self, accepted: int | None = None) -> Callable[[], None]:
        """A function for any thread, which saves the labels as they are now."""
        assert self.review is not None and self.sheet is not None
        review, sheet, shown, model = self.review, self.sheet, self._shown, self.model
        labels, data = opened(self.layers[1]), np.array(self.layers[1].data)

        def saving() -> None:
            try:
                self._shown = review.update(sheet, labels, model, accepted, shown)
            except Rescued:
                self._saved = data
                raise
            self._saved = data

        return saving

    def _before_removal(self, event: Any) -> None:
        if self.layers and self.viewer.layers[event.index] is self.layers[1]:
            self.guarded(self._save_strokes)

    def _put_away(self) -> None:
        """Close a folder's image, with its painting saved."""
        self._save_strokes()
        for layer in self.layers if self.sheet and self.sheet.record else ():
            if layer in self.viewer.layers:
                self.viewer.layers.remove(layer)
        self.sheet, self.layers, self._shown, self._saved = None, (), None, None

    def _is_in_view(self, sheet: ReviewItem) -> bool:
        return sheet is self.sheet and all(layer in self.viewer.layers for layer in self.layers)

    def _go_to(self, row: int) -> None:
        assert self.review is not None
        review = self.review
        sheet, label, frame = review.order[row]
        if self._is_in_view(sheet):
            self._look_at(label, frame)
        elif sheet.record is None:
            raise ValueError(
                "The layers under review are gone. Choose others, and press List objects."
            )
        elif not self.runner.busy:

            def opening() -> Place:
                review.open(sheet)
                return sheet, label, frame

            self._work(f"Opening {sheet.name}", opening)

    def _work(
        self,
        stage: str,
        action: Callable[[], Place | None] = lambda: None,
        accepted: int | None = None,
        then: Callable[[], object] | None = None,
    ) -> None:
        """Save the painting, do an action in the background, and show what it leads to."""
        assert self.review is not None
        review, sheet = self.review, self.sheet
        labels: Any = opened(self.layers[1]) if sheet else None
        saving = self._saving(accepted) if accepted or self._has_strokes() else None
        if sheet:
            self.layers[1].mode = "pan_zoom"

        def work() -> tuple[Place | None, set[int]]:
            if saving:
                saving()
            place = action()
            result = sheet.result if sheet else None  # None once another image is open
            return place, outdated_labels(result, labels) if result else set()

        def done(found: tuple[Place | None, set[int]]) -> None:
            place, outdated = found
            if place and not self._is_in_view(place[0]):
                self._bring_up(place[0])
            else:
                self._repaint(outdated)
            self._listed(review)
            if place in review.order:
                self.table.selectRow(review.order.index(place))
            if then:
                then()

        self.start(as_solver(stage, work), done)

    def _bring_up(self, sheet: ReviewItem) -> None:
        assert sheet.result is not None
        self._put_away()
        made = (
            raster_layer(sheet.image, False, sheet.layout),
            labels_layer(sheet.result, f"{sheet.name} labels"),
        )
        self._take(sheet, tuple(add_layer(self.viewer, layer) for layer in made))
        self.layers[1].contour = 1

    def _repaint(self, outdated: set[int]) -> None:
        """Show objects that were undone, uncovered or changed on disk. Later strokes stay."""
        if self.sheet is None or (result := self.sheet.result) is None:
            return
        layer, unsaved = self.layers[1], self._has_strokes()
        for label in outdated:
            paint_in(layer, [], instead_of=label)
        if outdated:
            paint_in(layer, [item for item in visible_objects(result) if item.label in outdated])
        layer.metadata[RESULT] = self._shown = result
        self._saved = None if unsaved else np.array(layer.data)

    def _look_at(self, label: int, frame: int | None) -> None:
        assert self.sheet is not None and self.sheet.result is not None
        item = next(
            (o for o in self.sheet.result.objects if (o.label, o.frame) == (label, frame)), None
        )
        if item is None:
            return
        viewer, layer = self.viewer, self.layers[1]
        low, high = (
            np.array(layer.data_to_world(c))
            for c in points_in_layer(
                layer, self.sheet.result, item, np.array(bounds(item.box)) - 0.5
            )
        )
        viewer.dims.set_point(
            range(viewer.dims.ndim - layer.ndim, viewer.dims.ndim), (low + high) / 2
        )
        viewer.scene.camera.center = tuple(((low + high) / 2)[-viewer.dims.ndisplay :])
        viewer.scene.camera.zoom = 250 / max(np.abs(high - low)[-2:].max(), 1e-30)
        layer.selected_label, viewer.layers.selection.active = label, layer
        self._say_with_notes(f"Object {label} in {self.sheet.name}.")

    def _in_view(self) -> tuple[Review, ReviewItem, Any]:
        if self.review is None or self.sheet is None or self.layers[1] not in self.viewer.layers:
            raise ValueError("No image is under review. List the objects, and choose a row.")
        return self.review, self.sheet, self.layers[1]

    def _chosen(self) -> int:
        review, sheet, _ = self._in_view()
        if self.table.row is None or review.order[self.table.row][0] is not sheet:
            raise ValueError("Choose a row first.")
        return review.order[self.table.row][1]

    def _settle(
        self, accepted: int | None = None, then: Callable[[], object] | None = None
    ) -> None:
        """Measure and keep the labels as they are now, and go on to the next doubtful object."""
        self._in_view()

        def go_on() -> None:
            if not self.clicking.isChecked():
                self.table.selectRow(0)

        self._work("Keeping the correction", accepted=accepted, then=then or go_on)

    def _undo(self) -> None:
        if (review := self.review) is None:
            raise ValueError("There is nothing to undo.")
        if review.folder is None:
            self._in_view()
        model = self.model

        def undoing() -> Place:
            sheet, item = review.undo(model)
            return sheet, item.label, item.frame

        self._work("Undoing", undoing)

    def _delete(self) -> None:
        paint_in(self._in_view()[2], [], instead_of=self._chosen())
        self._settle()

    def _paint(self) -> None:
        layer = self._in_view()[2]
        layer.selected_label, self.viewer.layers.selection.active, layer.mode = (
            self._chosen(),
            layer,
            "paint",
        )
        self.say("Paint or erase, then press Accept.")

    def click(self, position: tuple[float, ...]) -> None:
        review, sheet, layer = self._in_view()
        if self.runner.busy:
            raise ValueError("Still working. Click again in a moment.")
        old = int(layer.get_value(position, world=True) or 0)

        def done(result: Any) -> None:
            label = old or int(layer.data.max()) + 1
            paint_in(layer, [replace(item, label=label) for item in result.objects], instead_of=old)
            self._settle()

        self.start(review.redo(sheet, self.model, click_on(layer, position)), done, previews=False)

    def _retrain(self) -> None:
        model = self.required_model()
        setup = self.models.value.metadata.get(TRAINING_SETUP)
        if self.review is None:
            raise ValueError("Nothing has been reviewed yet. List the objects first.")
        if setup is None:
            if self.examples.labels_folder.value is None:
                raise ValueError(
                    "A model's file does not hold its examples. "
                    "Choose their folders under Examples of a loaded model."
                )
            pairs = paired(
                self.examples.images_folder.required("the folder of images"),
                self.examples.labels_folder.value,
            )[0]
            setup = TrainingSetup(pairs, self.review.sheets[0].layout, {})
        review = self.review

        def train() -> None:
            added = review.examples()
            if not added:
                raise ValueError(
                    "No image has been reviewed yet. Accept or correct an object first."
                )
            names = {_name_of(image) for image, _ in added}
            kept = [
                pair
                for pair in setup.pairs
                if not isinstance(pair[1], type(added[0][1])) or _name_of(pair[0]) not in names
            ]
            many = "classes" if model.classes else "instances"
            options = setup.options | {"label_values": "structures" if model.structures else many}
            self.train(model.method, TrainingSetup(kept + added, setup.layout, options), [])

        self._settle(then=train) if self._has_strokes() else train()

    def _export(self) -> None:
        _, sheet, _ = self._in_view()

        def write() -> None:
            assert path is not None and sheet.result is not None
            save(sheet.result, path)
            self.say(f"Saved {path}.")

        if path := file_to_write(self, f"{Path(sheet.name).stem}.csv", _FORMATS):
            self._settle(then=write)

    def leave(self) -> None:
        self.clicking.setChecked(False)
        super().leave()
        self.guarded(self._save_strokes)
