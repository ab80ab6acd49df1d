"""Controls that several panels use. Those for options derive from the options' declarations."""

from collections.abc import Callable, Sequence
from dataclasses import Field, fields
from pathlib import Path
from typing import Any

from magicgui.widgets import create_widget
from qtpy.QtCore import Qt, Signal
from qtpy.QtWidgets import (
    QComboBox,
    QFileDialog,
    QFormLayout,
    QHBoxLayout,
    QLineEdit,
    QScrollArea,
    QSizePolicy,
    QToolButton,
    QVBoxLayout,
    QWidget,
)
from superqt import QCollapsible

from ..api.images import Layout
from ..compute.core.options import Options, numbers_in, spacing_in
from ..layers.reading import MODEL


class Form(QWidget):
    """Labelled controls, one below the other."""

    def __init__(self) -> None:
        super().__init__()
        self.rows = QFormLayout(self)
        self.rows.setContentsMargins(2, 2, 2, 2)
        self.rows.setFormAlignment(Qt.AlignmentFlag.AlignTop)
        self.rows.setFieldGrowthPolicy(QFormLayout.FieldGrowthPolicy.AllNonFixedFieldsGrow)

    def add(self, control: Any, label: str = "", tip: str = "") -> Any:
        if tip:
            control.setToolTip(tip)
        if label:
            self.rows.addRow(label, control)
        else:
            self.rows.addRow(control)
        return control

    def folded(self, title: str) -> Form:
        fold, inner = QCollapsible(title), Form()
        fold.toggleButton().setToolTip("Show or hide these controls.")
        fold.addWidget(inner)
        self.add(fold)
        return inner


class Page(Form):
    """A form that scrolls within a ``frame``. The ``footer`` below it always stays in sight."""

    def __init__(self) -> None:
        super().__init__()
        self.frame, self.footer, area = QWidget(), Form(), QScrollArea()
        area.setWidgetResizable(True)
        area.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        area.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Ignored)
        area.setWidget(self)
        layout = QVBoxLayout(self.frame)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(area, 1)
        layout.addWidget(self.footer)


def show_row(control: Any, is_shown: bool) -> None:
    """Show or hide a control in a form, with its label."""
    control.setVisible(is_shown)
    if label := control.parent().rows.labelForField(control):
        label.setVisible(is_shown)


def side_by_side(*controls: QWidget) -> QWidget:
    row = QWidget()
    layout = QHBoxLayout(row)
    layout.setContentsMargins(0, 0, 0, 0)
    for control in controls:
        layout.addWidget(control)
    return row


class Choice(QComboBox):
    """A list of named values that keeps its choice when it is filled anew."""

    def __init__(self, choices: Sequence[tuple[str, Any]] = ()) -> None:
        super().__init__()
        self.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.setMinimumContentsLength(10)
        self.values: list[Any] = []
        self.offer(choices)

    def offer(self, choices: Sequence[tuple[str, Any]]) -> None:
        before = self.value
        self.blockSignals(True)
        self.clear()
        self.values = [value for _, value in choices]
        self.addItems([name for name, _ in choices])
        if before in self.values:
            self.value = before
        self.blockSignals(False)
        if self.value is not before:
            self.currentIndexChanged.emit(self.currentIndex())

    @property
    def value(self) -> Any:
        return self.values[self.currentIndex()] if self.values else None

    @value.setter
    def value(self, value: Any) -> None:
        self.setCurrentIndex(self.values.index(value))


def of_kind(*kinds: str) -> Callable[[Any], bool]:
    return lambda layer: type(layer).__name__ in kinds and MODEL not in layer.metadata


class LayerChoice(Choice):
    """The viewer's layers that suit a purpose, the topmost first. ``none`` names having none.

    Until the user chooses, it follows the first layer that is ``likely``.
    """

    def __init__(
        self,
        viewer: Any,
        suits: Callable[[Any], bool],
        none: str = "",
        likely: Callable[[Any], bool] = lambda _: True,
    ) -> None:
        super().__init__()
        self._viewer, self._suits, self._none, self._likely = viewer, suits, none, likely
        self._chosen = False
        self.activated.connect(self._settle)
        events = viewer.layers.events
        for event in (events.inserted, events.removed, events.renamed):
            event.connect(self._refresh)
        self._refresh()

    def _settle(self) -> None:
        self._chosen = True

    def choose(self, layer: Any) -> None:
        self.value = layer
        self._settle()

    def _refresh(self) -> None:
        layers = [layer for layer in self._viewer.layers if self._suits(layer)][::-1]
        self._chosen &= self.value is None or self.value in layers
        self.offer(
            [(layer.name, layer) for layer in layers] + [(self._none, None)] * bool(self._none)
        )
        if not self._chosen and self.values:
            self.value = next(filter(self._likely, layers), None if self._none else self.values[0])

    def required(self, what: str) -> Any:
        if self.value is None:
            raise ValueError(f"There is no {what}. Open or add one, and choose it above.")
        return self.value


class PathChoice(QWidget):
    """A folder, or else a file of some ``kinds``, which may be browsed for or typed."""

    changed = Signal()

    def __init__(self, hint: str = "", kinds: str = "") -> None:
        super().__init__()
        self._kinds = kinds
        self.text, browse = QLineEdit(), QToolButton()
        self.text.setPlaceholderText(hint)
        self.text.editingFinished.connect(self.changed)
        browse.setText("…")
        browse.setToolTip("Choose a file." if kinds else "Choose a folder.")
        browse.clicked.connect(self._browse)
        layout = QHBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self.text)
        layout.addWidget(browse)

    def _browse(self) -> None:
        if self._kinds:
            path = QFileDialog.getOpenFileName(
                self, "Choose a file", self.text.text(), self._kinds
            )[0]
        else:
            path = QFileDialog.getExistingDirectory(self, "Choose a folder", self.text.text())
        if path:
            self.value = Path(path)

    @property
    def value(self) -> Path | None:
        return Path(text).expanduser() if (text := self.text.text().strip()) else None

    @value.setter
    def value(self, path: Path | None) -> None:
        self.text.setText(str(path or ""))
        self.changed.emit()

    def required(self, what: str) -> Path:
        if self.value is None:
            raise ValueError(f"Choose {what} first.")
        return self.value


def file_to_write(parent: QWidget, name: str, kinds: str) -> Path | None:
    """Ask for a file. One without a suffix gets that of the chosen kind."""
    dialog = QFileDialog(parent, "Save", name, kinds)
    dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
    dialog.setDefaultSuffix(Path(name).suffix[1:])
    dialog.filterSelected.connect(
        lambda kind: dialog.setDefaultSuffix(kind.split("*.")[-1].rstrip(")"))
    )
    return Path(dialog.selectedFiles()[0]) if dialog.exec() else None


def _control(declared: Field[Any]) -> Any:
    if choices := declared.metadata["choices"]:
        return create_widget(declared.default, options={"choices": choices})
    if declared.type not in (int, float):  # a flag, text, or numbers that may vary along a curve
        return create_widget(declared.default if declared.type is bool else str(declared.default))
    low, high = declared.metadata["within"]
    return create_widget(
        declared.default,
        options={"min": low, "max": high, "step": 1 if declared.type is int else 0.1},
    )


class Settings:
    """Controls for some options, and for what an image does not say. Basic ones are not folded."""

    def __init__(self, form: Form, kind: type[Options], layout: bool = True) -> None:
        self.controls: dict[str, Any] = {}
        self._lists = {own.name for own in fields(kind) if own.type not in (int, float, bool, str)}
        stacks = {
            "as its axes are named": None,
            "depth": "ZYX",
            "time, or separate images": "TYX",
            "channels": "CYX",
        }
        stacks |= {
            "time and depth": "TZYX",
            "time and channels": "TCYX",
            "channels and depth": "CZYX",
            "depth and channels": "ZCYX",
        }
        if layout:
            self.axes = form.add(
                Choice(list(stacks.items())),
                "A stack is",
                "What the axes before y and x mean. Unnamed ones are depth.",
            )
        for declared in fields(kind):
            if declared.metadata["basic"]:
                self._add(form, declared)
        self.more = form.folded("More settings")
        for declared in fields(kind):
            if not declared.metadata["basic"]:
                self._add(self.more, declared)
        if not layout:
            return
        self.spacing = self.more.add(
            QLineEdit(),
            "Spacing",
            "The pixel size along z, y and x, in place of the image's own, such as 0.65 um.",
        )
        self.channels = self.more.add(
            QLineEdit(), "Channels", "The channels to use, counting from 0. Empty means all."
        )

    def _add(self, form: Form, declared: Field[Any]) -> None:
        self.controls[declared.name] = _control(declared)
        form.add(
            self.controls[declared.name].native,
            declared.metadata["label"],
            declared.metadata["help"],
        )

    @property
    def options(self) -> dict[str, Any]:
        return {
            name: numbers_in(c.value) if name in self._lists else c.value
            for name, c in self.controls.items()
        }

    @property
    def layout(self) -> Layout:
        return Layout(
            spacing_in(self.spacing.text()), self.axes.value, numbers_in(self.channels.text(), int)
        )
