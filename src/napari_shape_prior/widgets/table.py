"""A read-only table of any length."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from qtpy.QtCore import QAbstractTableModel, Qt
from qtpy.QtWidgets import QTableView


def _is_blank(value: Any) -> bool:
    return value == "" or (isinstance(value, float) and math.isnan(value))


class _Columns(QAbstractTableModel):
    def __init__(self, columns: Mapping[str, Sequence[Any]]) -> None:
        super().__init__()
        self._names, self._values = list(columns), list(columns.values())
        self.order = list(range(self.rowCount()))

    def sort(self, column: int, order: Any = Qt.SortOrder.AscendingOrder) -> None:
        """Rows with no value come last."""
        if 0 <= column < len(self._values):
            values = self._values[column]
            known = [row for row, value in enumerate(values) if not _is_blank(value)]
            known.sort(key=values.__getitem__, reverse=order == Qt.SortOrder.DescendingOrder)
            self.beginResetModel()
            self.order = known + [row for row, value in enumerate(values) if _is_blank(value)]
            self.endResetModel()

    def rowCount(self, parent: Any = None) -> int:
        return len(self._values[0]) if self._values else 0

    def columnCount(self, parent: Any = None) -> int:
        return len(self._names)

    def data(self, index: Any, role: int = Qt.ItemDataRole.DisplayRole) -> str | None:
        value = self._values[index.column()][self.order[index.row()]]
        if role != Qt.ItemDataRole.DisplayRole or _is_blank(value):
            return None
        return f"{value:.4g}" if isinstance(value, float) else str(value)

    def headerData(
        self, section: int, orientation: Any, role: int = Qt.ItemDataRole.DisplayRole
    ) -> str | None:
        wanted = role == Qt.ItemDataRole.DisplayRole and orientation == Qt.Orientation.Horizontal
        return self._names[section] if wanted and section < len(self._names) else None


class Table(QTableView):
    """``chosen`` gets the number of each row that the user selects, however they are sorted."""

    def __init__(self, chosen: Callable[[int], object] = id) -> None:
        super().__init__()
        self._chosen = chosen
        self.setSelectionBehavior(QTableView.SelectionBehavior.SelectRows)
        self.setSelectionMode(QTableView.SelectionMode.SingleSelection)
        self.setMinimumHeight(130)
        rows: Any = self.verticalHeader()
        columns: Any = self.horizontalHeader()
        rows.hide()
        rows.setDefaultSectionSize(22)
        columns.setResizeContentsPrecision(20)
        columns.setSortIndicator(-1, Qt.SortOrder.AscendingOrder)
        self.setSortingEnabled(True)
        self.show_columns({})

    def show_columns(self, columns: Mapping[str, Sequence[Any]]) -> None:
        self.columns, self._model = columns, _Columns(columns)
        header: Any = self.horizontalHeader()
        self._model.sort(header.sortIndicatorSection(), header.sortIndicatorOrder())
        self.setModel(self._model)
        self.resizeColumnsToContents()

    def selectionChanged(self, selected: Any, deselected: Any) -> None:
        super().selectionChanged(selected, deselected)
        if self.row is not None:
            self._chosen(self.row)

    @property
    def row(self) -> int | None:
        rows = self.selectedIndexes()
        return self._model.order[rows[0].row()] if rows else None

    def choose(self, row: int) -> None:
        self.selectRow(self._model.order.index(row))
