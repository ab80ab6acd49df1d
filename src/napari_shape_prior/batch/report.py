"""One self-contained web page on a results folder: overlays, distributions, problems, settings."""

import base64
import heapq
import json
from array import array
from collections import Counter, defaultdict
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np

from ..files.tables import printable
from .folder import ResultsFolder
from .records import OVERLAY, Record

_PLOTTED = (
    "area_", "volume_", "major_axis_", "width_", "circularity", "sphericity", "solidity",
    "mean_intensity_", "centroid_size_", "fit",
)  # fmt: skip
"""The beginnings of the columns whose distributions are shown."""
_BINS = 30
_MAX_OVERLAYS = 200
"""Each takes about 100 kB. Of a larger folder, the most doubtful images are shown."""


class ReportPage:
    """Takes a folder's records one at a time, and keeps only what the page shows."""

    def __init__(self, folder: ResultsFolder) -> None:
        self._folder = folder
        self._values: dict[str, array[float]] = defaultdict(lambda: array("d"))
        self._overlays: list[tuple[Path, dict[str, Any]]] = []
        self._runs: Counter[str] = Counter()

    def add(self, record: Record, image: dict[str, Any], rows: Sequence[dict[str, Any]]) -> None:
        """``image`` is the record's row in the table of images. ``rows`` are its objects'."""
        if not record.is_listed:
            return
        for name in rows[0] if rows else ():
            if name.startswith(_PLOTTED) and name not in record.metadata:
                self._values[name].extend(row.get(name, np.nan) for row in rows)
        patterns = [pattern for pattern, state in record.files.items() if state.kind == OVERLAY]
        if patterns and (path := self._folder.path_of(record.name, patterns[-1])).is_file():
            self._overlays.append((path, image))
        run = {
            "model": record.model_summary or "none",
            "model's checksum": record.inputs.get("model", "")[:12],
            "starts": "given" if record.inputs.get("starts") else "none",
            "version": record.inputs.get("version"),
        }
        self._runs[json.dumps({k: v for k, v in run.items() if v} | record.settings)] += 1

    def write(self, path: Path, images: Sequence[dict[str, Any]]) -> None:
        from jinja2 import Template

        shown = heapq.nsmallest(
            _MAX_OVERLAYS, self._overlays, key=lambda pair: pair[1].get("mean_fit", 0)
        )
        template = Template(
            (files(__package__) / "report.html").read_text("utf-8"), autoescape=True
        )
        problems = [row for row in images if row["problem"]]
        page = template.render(
            objects=sum(row["objects"] for row in images),
            statuses=Counter(row["status"] for row in images),
            problems=sorted(problems, key=lambda row: row["objects"] > 0),  # refusals come first
            histograms=[own for pair in self._values.items() if (own := _histogram(*pair))],
            overlays=[(base64.b64encode(file.read_bytes()).decode(), row) for file, row in shown],
            left_out=len(self._overlays) - len(shown),
            runs=[(json.loads(run), count) for run, count in self._runs.most_common()],
        )
        path.write_text(printable(page), "utf-8")


def _histogram(name: str, given: array[float]) -> dict[str, Any] | None:
    values = np.asarray(given)[np.isfinite(given)]
    if not len(values):
        return None
    margin = 1e-6 * max(np.abs(values).max(), 1e-30)  # values may all be the same
    counts = np.histogram(values, _BINS, (values.min() - margin, values.max() + margin))[0]
    low, median, high = np.quantile(values, [0, 0.5, 1])
    bars = np.round(100 * counts / counts.max(), 1).tolist()
    return {"name": name, "bars": bars, "low": low, "median": median, "high": high}
