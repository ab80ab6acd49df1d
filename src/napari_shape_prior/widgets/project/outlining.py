"""The page on which the user outlines and corrects an image, and reviews its objects."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from qtpy.QtWidgets import QCheckBox, QComboBox, QLabel

from ...batch.changes import Change
from ...compute.core.progress import Solver
from ...compute.core.results import Object
from ...compute.core.runtime import Array
from ...project import landmarks
from ...project.gestures import Gestures
from ...project.suggestions import (
    MISSED,
    PREDICTED,
    Entry,
    by_doubt,
    entries_of,
    object_of,
    stored_entries,
)
from ..controls import Choice, Page, show_row, side_by_side
from ..table import Table
from .tools import Positions, Tool, Toolbox

if TYPE_CHECKING:
    from .panel import ProjectPanel

_KINDS = {
    "many objects (cells)": "instances",
    "the same structures (organs)": "structures",
    "a specimen with landmarks": "landmarks",
}


class Outlining:
    """``entries`` are the rows of the review list."""

    def __init__(self, panel: ProjectPanel, page: Page) -> None:
        self._panel, self._canvas = panel, panel.canvas
        self.entries: list[Entry] = []
        self._others: list[Entry] = []
        self._seen: set[tuple[object, ...]] = set()
        self._pins: dict[int, Array] = {}
        self.kind = page.add(Choice(list(_KINDS.items())), "Images show", "What is to be found.")
        self.kind.activated.connect(lambda: panel.guarded(self._set_kind))
        self.tools = page.add(Toolbox(panel, panel.canvas, self._use, self._take))
        self._hint = page.add(QLabel())
        self._hint.setWordWrap(True)
        self.names = page.add(QComboBox(), "Name")
        self.names.setEditable(True)
        self.names.setInsertPolicy(QComboBox.InsertPolicy.NoInsert)
        self.names.setToolTip("The class, or the structure, that new outlines get.")
        self.names.lineEdit().returnPressed.connect(page.setFocus)
        action = panel.action
        page.add(
            side_by_side(
                action(
                    "Undo", "Ctrl+Z", "Take back the last change, in whichever image.", panel.undo
                ),
                action(
                    "Redo", "Ctrl+Shift+Z", "Make that change again.", partial(panel.undo, True)
                ),
                action(
                    "Accept all",
                    "Shift+Return",
                    "All outlines in this image are right, and none is missing.",
                    self._finish,
                ),
            )
        )
        self.table = page.add(
            Table(lambda row: panel.then(partial(self._look_at, self.entries[row]))),
            tip="Choose a row to see its object. Click a heading to sort.",
        )
        self.everywhere = QCheckBox("All images")
        self.everywhere.setToolTip("List the objects of the whole folder, as it was last run.")
        self.everywhere.toggled.connect(lambda: panel.then(self.list_again))
        page.add(
            side_by_side(
                action(
                    "Next doubt",
                    "U",
                    "Go to the object that the model is least sure of.",
                    self._next,
                ),
                action(
                    "Accept", "Return", "The marked object is right.", partial(self._settle, True)
                ),
                action(
                    "Reject", "Delete", "The marked one is no object.", partial(self._settle, False)
                ),
                self.everywhere,
            )
        )
        self.tools.offer("instances")

    def restore(self) -> None:
        """Show the settings of a project that has been opened."""
        settings = self._panel.project.settings
        self.kind.value, self._seen = settings.kind, set()
        self.names.clear()
        self.names.addItems(filter(None, settings.names))
        self.names.setCurrentIndex(0 if settings.kind == "structures" else -1)
        hint = "optional: a class" if settings.kind == "instances" else "of the structure"
        self.names.lineEdit().setPlaceholderText(hint)
        show_row(self.names, settings.kind != "landmarks")
        self.tools.offer(settings.kind)

    def _set_kind(self) -> None:
        project = self._panel.project
        project.settings.kind = self.kind.value
        project.save_settings()
        self.restore()
        self._panel.training.restore()
        self._panel.show_item(replace(self._canvas.outlines.item))  # anew, in that kind's colours

    def _take(self, tool: Tool) -> None:
        self._hint.setText(tool.help)
        if not self._canvas.is_open:
            return
        layer = self._panel.viewer.layers.selection.active = self._canvas.layers["confirmed"]
        layer.mode = "paint" if tool.name == "Brush" else "pan_zoom"
        if tool.name == "Brush" and self._canvas.outlines.structures:
            layer.selected_label = self._gestures(None).label

    def _gestures(self, frame: int | None) -> Gestures:
        """With the name in the box, which the project learns if it is new."""
        project, name = self._panel.project, self.names.currentText().strip()
        names = project.settings.names
        if name and name not in names:
            names.append(name)
            self.names.addItem(name)
            project.save_settings()
        label = names.index(name) + 1 if name else 1
        outlines = self._canvas.outlines
        return Gestures(outlines, self._panel.model, frame, name, label * outlines.structures)

    def _use(self, tool: Tool, world: Positions, is_stroke: bool) -> None:
        frame, pixels = self._canvas.located(world)
        self._canvas.trace()
        self._panel.change(partial(self._change, tool.name, frame, pixels, is_stroke))

    def _change(
        self, tool: str, frame: int | None, pixels: Array, is_stroke: bool
    ) -> Change | Solver[Change]:
        gestures, first, last = self._gestures(frame), pixels[0], pixels[-1]
        changes: dict[str, Callable[[], Change | Solver[Change]]] = {
            "Add": lambda: gestures.draw(pixels) if is_stroke else gestures.add(first),
            "Delete": lambda: gestures.delete_at(first),
            "Split": lambda: gestures.cut(pixels) if is_stroke else gestures.split(first, last),
            "Merge": lambda: gestures.merge(pixels),
            "Not here": lambda: gestures.not_here(first),
            "Drag edge": lambda: gestures.move_boundary(first, last),
            "Set class": lambda: gestures.set_class(first),
            "Place": lambda: landmarks.placed(gestures.outlines, frame, first),
            "Drag one": lambda: self._dragged(gestures, first, last, False),
            "Drag all": lambda: self._dragged(gestures, first, last, True),
        }
        return changes[tool]()

    def _dragged(
        self, gestures: Gestures, grip: Array, target: Array, follow: bool
    ) -> Solver[Change]:
        """Landmarks that were dragged before stay where they were put."""
        item, number = landmarks.nearest(gestures.outlines, gestures.frame, grip)
        points = np.array(item.points)
        pins = {k: p for k, p in self._pins.items() if k < len(points) and (points[k] == p).all()}
        self._pins = pins | {number: target}
        return landmarks.moved(
            gestures.outlines, item, self._pins, gestures.model if follow else None
        )

    def painted(self) -> None:
        for frame, before, after in self._canvas.strokes():
            self._panel.change(partial(self._painting, frame, before, after))

    def _painting(self, frame: int | None, before: Array, after: Array) -> Change:
        return self._gestures(frame).paint(before, after)

    def _finish(self) -> None:
        self._panel.change(lambda: self._gestures(None).finish())

    def _settle(self, accept: bool) -> None:
        """Accept or reject the marked object, and go on to the next."""
        entry = self._canvas.marked
        if entry is None or (item := object_of(entry, self._canvas.outlines)) is None:
            raise ValueError("No object is marked. Choose a row, or press Next doubt.")
        gestures = self._gestures(entry.frame)
        self._canvas.trace()
        if entry.state == MISSED:
            self._panel.change(partial(gestures.add if accept else gestures.not_here, entry.pixel))
        else:
            self._panel.change(lambda: gestures.accept([item]) if accept else gestures.delete(item))
        self._panel.then(partial(self._next, False))

    def _next(self, insist: bool = True) -> None:
        waiting = [e for e in self.entries if e.state in (PREDICTED, MISSED)]
        if not waiting:
            if insist:
                raise ValueError(
                    "There is no prediction to check. Press Train, or open another image."
                )
            return
        entry = next((e for e in waiting if e.place not in self._seen), None)
        if entry is None:
            entry, self._seen = waiting[0], set()
        self.table.clearSelection()
        self.table.choose(self.entries.index(entry))

    def _look_at(self, entry: Entry) -> None:
        panel = self._panel
        if entry.name != self._canvas.outlines.item.record.name:
            panel.go_to(panel.project.index_of(entry.name), partial(self._look_at, entry))
        elif item := object_of(entry, self._canvas.outlines):
            self._seen.add(entry.place)
            self._canvas.look_at(item, entry)
            self.paint_next(item if item in self._canvas.outlines.confirmed else None)

    def paint_next(self, item: Object | None) -> None:
        """Let the brush go on with a confirmed object."""
        if item is not None and item.label:
            self._canvas.layers["confirmed"].selected_label = item.label

    def list_again(self) -> None:
        """Also read the objects of the other images, if those are listed."""
        self._others = stored_entries(self._panel.project) if self.everywhere.isChecked() else []
        self.list_objects()

    def list_objects(self) -> None:
        outlines = self._canvas.outlines
        name = outlines.item.record.name
        own = entries_of(outlines)
        if self.everywhere.isChecked():
            self._others = [entry for entry in self._others if entry.name != name] + own
        self.entries = entries = by_doubt(self._others or own)
        names = (
            dict(enumerate(self._panel.project.settings.names, 1)) if outlines.structures else {}
        )
        columns: dict[str, list[Any]] = {
            "image": [entry.name for entry in entries] if self._others else [],
            "object": [entry.label or "" for entry in entries],
            "frame": [entry.frame for entry in entries if entry.frame is not None],
            "state": [entry.state for entry in entries],
            "doubt": [round(entry.doubt, 2) for entry in entries],
            "name": [names.get(entry.label, entry.class_name) for entry in entries],
        }
        self.table.show_columns(
            {k: v for k, v in columns.items() if len(v) == len(entries) and set(v) - {""}}
        )
