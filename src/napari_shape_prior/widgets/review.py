"""The Review panel: go through objects, the most doubtful first, and correct them."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from qtpy.QtWidgets import QSizePolicy, QTabWidget

from ..api.images import opened
from ..api.measuring import save
from ..api.pairing import paired
from ..api.readers import raster_layer
from ..batch.review import Review, Sheet
from ..compute.grid import corners
from ..compute.solving import as_solver
from ..layers.reading import RESULT
from ..layers.writing import add_layer, in_frame, labels_layer, paint_in
from .clicking import ClickMode, click_on
from .controls import Form, LayerChoice, PathChoice, file_to_write, of_kind, side_by_side
from .examples import Examples, is_input
from .models import LESSON, Lesson, ModelPanel
from .table import Table

_FORMATS = (
    "Measurements (*.csv);;ImageJ ROIs (*.zip);;QuPath GeoJSON (*.geojson);;Label image (*.tif)"
)


class ReviewPanel(ModelPanel):
    """``sheet`` is the image in view, and ``layers`` are its Image and Labels layer."""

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
        self.sheet: Sheet | None = None
        self.layers: tuple[Any, ...] = ()
        self.say(
            "Choose an image and its labels and press List objects, or choose a results folder."
        )

    def _list_layers(self) -> None:
        layers = self.image.required("Image layer"), self.labels.required("Labels layer")
        image, labels, model = *map(opened, layers), self.model
        self._put_away()

        def done(review: Review) -> None:
            self.layers, self.sheet = layers, review.sheets[0]
            self._listed(review)

        self.start(as_solver("Measuring", lambda: Review.of_labels(image, labels, model)), done)

    def _list_folder(self, sources: QTabWidget) -> None:
        if (folder := self.folder.value) and not (self.review and self.review.folder == folder):
            sources.setCurrentIndex(1)
            self._put_away()
            self.start(
                as_solver("Reading the results", lambda: Review.of_folder(folder)), self._listed
            )

    def _listed(self, review: Review) -> None:
        self.review = review
        self.table.show_columns(review.table())
        self.say(f"{len(review.order)} objects, the most doubtful first.")

    def _put_away(self) -> None:
        """Close a folder's image. One with unsaved painting stays open, so that nothing is lost."""
        if (
            self.sheet
            and self.sheet.record
            and np.array_equal(self.layers[1].data, self.layers[1].metadata[RESULT].labels)
        ):
            for layer in self.layers:
                if layer in self.viewer.layers:
                    self.viewer.layers.remove(layer)
        self.sheet, self.layers = None, ()

    def _go_to(self, row: int) -> None:
        assert self.review is not None
        review, model = self.review, self.model
        sheet, label, frame = review.order[row]
        if sheet is self.sheet and all(layer in self.viewer.layers for layer in self.layers):
            self._look_at(label, frame)
        elif sheet.record is None:
            raise ValueError(
                "The layers under review are gone. Choose others, and press List objects."
            )
        elif not self.runner.busy:
            painted = self._painting()

            def opening() -> None:
                if painted:
                    review.update(painted[0], painted[1], model)
                review.open(sheet)

            def done(_: None) -> None:
                assert sheet.result is not None
                if painted:
                    self.layers[1].metadata[RESULT] = painted[0].result
                self._put_away()
                made = (
                    raster_layer(sheet.image, False),
                    labels_layer(sheet.result, f"{sheet.name} labels"),
                )
                self.sheet, self.layers = (
                    sheet,
                    tuple(add_layer(self.viewer, layer) for layer in made),
                )
                self.layers[1].contour = 1
                self._look_at(label, frame)

            self.start(as_solver(f"Opening {sheet.name}", opening), done)

    def _painting(self) -> tuple[Sheet, Any] | None:
        if (
            self.sheet
            and self.sheet.result
            and not np.array_equal(self.layers[1].data, self.sheet.result.labels)
        ):
            return self.sheet, opened(self.layers[1])
        return None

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
            for c in in_frame(item, np.array(corners(item.box)) - 0.5)
        )
        viewer.dims.set_point(
            range(viewer.dims.ndim - layer.ndim, viewer.dims.ndim), (low + high) / 2
        )
        viewer.scene.camera.center = tuple(((low + high) / 2)[-viewer.dims.ndisplay :])
        viewer.scene.camera.zoom = 250 / max(np.abs(high - low)[-2:].max(), 1e-30)
        layer.selected_label, viewer.layers.selection.active = label, layer
        self.say(f"Object {label} in {self.sheet.name}.")

    def _in_view(self) -> tuple[Review, Sheet, Any]:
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
        (review, sheet, layer), model = self._in_view(), self.model
        labels = opened(layer)
        layer.mode = "pan_zoom"

        def done(_: None) -> None:
            layer.metadata[RESULT] = sheet.result
            self._listed(review)
            if then:
                then()
            elif not self.clicking.isChecked():
                self.table.selectRow(0)

        self.start(
            as_solver(
                "Keeping the correction", lambda: review.update(sheet, labels, model, accepted)
            ),
            done,
        )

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
        lesson = self.models.value.metadata.get(LESSON)
        if self.review is None:
            raise ValueError("Nothing has been reviewed yet. List the objects first.")
        if lesson is None:
            if self.examples.labels_folder.value is None:
                raise ValueError(
                    "A model's file does not hold its examples. "
                    "Choose their folders under Examples of a loaded model."
                )
            pairs = paired(
                self.examples.images_folder.required("the folder of images"),
                self.examples.labels_folder.value,
            )[0]
            lesson = Lesson(pairs, self.review.sheets[0].layout, {})
        review = self.review

        def train() -> None:
            added = review.examples()
            if not added:
                raise ValueError(
                    "No image has been reviewed yet. Accept or correct an object first."
                )
            names = {getattr(image, "name", None) for image, _ in added}
            kept = [
                pair
                for pair in lesson.pairs
                if not isinstance(pair[1], type(added[0][1]))
                or getattr(pair[0], "name", None) not in names
            ]
            options = lesson.options | {
                "label_values": "structures" if model.structures else "instances"
            }
            self.train(model.method, Lesson(kept + added, lesson.layout, options), [])

        self._settle(then=train) if self._painting() else train()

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
