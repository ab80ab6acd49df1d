"""Write what a comparison of methods found."""

from pathlib import Path
from typing import TYPE_CHECKING

from ..api.comparing import Comparison
from ..compute.core.grid import pad_box
from ..files.figures import draw_objects, sheet, write_figure
from ..files.tables import rows_of
from .folder import SHARED, ResultsFolder
from .tables import draft_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_WORST = 4
_PICTURE = "worst_cases.png"


def worst_cases(comparison: Comparison, size: float = 2.6) -> Figure:
    """A row for each method, with the examples in green and its results in magenta."""
    figure, grid = sheet(len(comparison.trials), _WORST, size)
    for trial, row in zip(comparison.trials, grid):
        cases = sorted(
            trial.cases, key=lambda case: -case.score if comparison.landmarks else case.score
        )
        for axes in row:
            axes.set_axis_off()
        for axes, case in zip(row, cases):
            picture = case.example.image
            box = pad_box(case.truth.box, 0.3 * max(case.truth.mask.shape) + 8, picture.shape)
            outlined = [(case.truth, "lime")] + ([(case.found, "magenta")] if case.found else [])
            draw_objects(
                axes, picture, box, outlined, f"{trial.name}\n{case.example.name}: {case.score:.2f}"
            )
    return figure


def write_comparison(path: Path, comparison: Comparison) -> tuple[Path, list[str]]:
    """Write the table and the worst cases. Returns the picture's path, and messages."""
    folder, figure = ResultsFolder(path), worst_cases(comparison)
    table = comparison.table
    with folder.locked():
        drafts = [
            draft_table(folder, "comparison.csv", list(table), rows_of(table)),
            folder.draft(SHARED, _PICTURE, lambda place: write_figure(place, figure)),
        ]
        notes = folder.publish_shared(drafts)
        return folder.latest(_PICTURE), notes
