"""A Matplotlib figure in a panel. Matplotlib is imported only once there is something to show."""

from collections.abc import Callable
from typing import Any

from qtpy.QtWidgets import QVBoxLayout, QWidget


class Plot(QWidget):
    """``pointed`` gets the axes and the place of each press, and of each drag."""

    def __init__(
        self, height: int, pointed: Callable[[Any, float, float], None] | None = None
    ) -> None:
        super().__init__()
        self.setFixedHeight(height)
        self._pointed = pointed
        self.canvas: Any = None
        self._layout = QVBoxLayout(self)
        self._layout.setContentsMargins(0, 0, 0, 0)

    def cleared(self, columns: int = 1, **options: Any) -> Any:
        """New, empty axes."""
        if self.canvas is None:
            from matplotlib.backends.backend_qtagg import FigureCanvasQTAgg
            from matplotlib.figure import Figure

            self.canvas = FigureCanvasQTAgg(Figure(dpi=80))
            self._layout.addWidget(self.canvas)
            for name in ("button_press_event", "motion_notify_event"):
                self.canvas.mpl_connect(name, self._moved)
        self.canvas.figure.clear()
        self.canvas.draw_idle()
        margins = {"left": 0.02, "right": 0.98, "bottom": 0.02, "top": 0.98} | options
        return self.canvas.figure.subplots(1, columns, gridspec_kw=margins)

    def _moved(self, event: Any) -> None:
        if self._pointed and event.inaxes and event.button:
            self._pointed(event.inaxes, event.xdata, event.ydata)
