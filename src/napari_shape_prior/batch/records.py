"""What a results folder remembers: a record for each input, and the state of each file."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from ..compute.core.results import Result, View
from ..files.folders import result_suffix
from ..files.raster import Series
from ..files.tables import printable
from .objects import decoded

ROIS = "outlines/*_RoiSet.zip"
GEOJSON = "outlines/*.geojson"
SURFACES = "outlines/*.obj"
OVERLAY = "overlays/*.jpg"
"""Patterns of paths in a results folder. The star stands for a record's name."""
LAYOUT = ("spacing", "axes", "channels")
"""The settings that describe the image, not the method."""


@dataclass(frozen=True)
class FileState:
    """A file as we last wrote or read it.

    ``kind`` is the pattern of its usual path, although it may lie beside that one. ``contents``
    has a fingerprint for each object in it, and ``revision`` says which set of objects it shows.
    A file that the user has ``edited`` is never replaced; ``aliases`` gives our label for those
    of its objects that have another or none there. ``incoming`` is a version that was about to
    take the file's place, so that a killed run is not taken for an edit.
    """

    kind: str
    digest: str = ""
    contents: dict[str, str] = field(default_factory=dict)
    revision: str = ""
    edited: bool = False
    aliases: dict[str, int] = field(default_factory=dict)
    incoming: FileState | None = None

    def stored(self) -> dict[str, Any]:
        """As JSON values, which ``of`` takes."""
        return vars(self) | {"incoming": self.incoming and self.incoming.stored()}

    @classmethod
    def of(cls, stored: dict[str, Any]) -> FileState:
        incoming: Any = stored["incoming"] and cls.of(stored["incoming"])
        return cls(**stored | {"incoming": incoming})


type Ledger = dict[str, FileState]
"""The files that were ever ours, by the pattern of their path."""


@dataclass(frozen=True)
class Record:
    """An input and its objects. The label file, outlines and rows are all made from these.

    ``name`` is the stem of its files; ``id`` stays when that changes. ``image`` is the input's
    path, which ``relative`` gives from the results folder. ``inputs`` has the digests of the
    image, starts and model, with the settings and version, that the objects were last segmented
    or measured with. ``pixels`` and ``stamp`` identify the image too: see ``digests``.

    A record is in the table of measurements if its ``status`` is done and the last run did not
    find its image ``missing``. One that is ``corrected`` is not segmented again. ``measured`` is
    false while ``rows`` and ``landmarks`` lag behind the objects. ``renamed_from`` is set while
    the files move to a new name. ``model`` is the model's path, as seen from the folder.

    A corrected record that is ``partial`` is segmented again after all: only its ``accepted`` and
    edited objects are the user's, and the ``rejected`` regions hold no object. ``metadata`` are
    the user's columns for the image.
    """

    name: str
    id: str
    image: str
    series_index: int = 0
    series_name: str = ""
    relative: str = ""
    status: Literal["waiting", "done", "failed", "refused"] = "waiting"
    missing: bool = False
    problems: list[str] = field(default_factory=list)
    inputs: dict[str, Any] = field(default_factory=dict)
    pixels: str = ""
    stamp: str = ""
    model: str = ""
    corrected: bool = False
    partial: bool = False
    accepted: list[int] = field(default_factory=list)
    rejected: list[dict[str, Any]] = field(default_factory=list)
    metadata: dict[str, str] = field(default_factory=dict)
    model_summary: str = ""
    measured: bool = True
    renamed_from: str = ""
    shape: list[int] = field(default_factory=list)
    frames: int | None = None
    magnification: float = 1.0
    inverted: bool = False
    mirrored: list[int] = field(default_factory=list)
    ignores_debris: bool = False
    names: dict[str, str] = field(default_factory=dict)
    has_landmarks: bool = False
    tps_scale: float | None = None
    landmarks: str = ""
    rows: list[dict[str, Any]] = field(default_factory=list)
    objects: list[dict[str, Any]] = field(default_factory=list)
    files: Ledger = field(default_factory=dict)

    @property
    def series(self) -> Series:
        return Series(Path(self.image), self.series_index, self.series_name)

    @property
    def title(self) -> str:
        return title_of(self.series)

    @property
    def is_listed(self) -> bool:
        return self.status == "done" and not self.missing

    @property
    def is_finished(self) -> bool:
        """Whether all of its objects are the user's, so that no model may change them."""
        return self.corrected and not self.partial

    @property
    def is_segmented(self) -> bool:
        """Whether a run has looked for its objects, or the user has outlined them all."""
        return self.is_finished or bool(self.inputs.get("model") or self.inputs.get("starts"))

    @property
    def labels_kind(self) -> str:
        """The pattern of the label file, whose format follows the image's."""
        known = (state.kind for state in self.files.values() if is_labels(state.kind))
        return next(known, "*" + result_suffix(Path(self.image)))

    @property
    def result(self) -> str:
        """The name of the label file."""
        return self.name + self.labels_kind[1:]

    @property
    def settings(self) -> dict[str, Any]:
        return self.inputs.get("settings", {})

    @property
    def layout(self) -> dict[str, Any]:
        """What the user said about the image's axes."""
        return {name: self.settings.get(name) for name in LAYOUT}

    @property
    def view(self) -> View:
        return View(self.magnification, self.inverted, tuple(self.mirrored), self.ignores_debris)

    def stored_result(self) -> Result:
        """The objects, without their image."""
        objects = tuple(map(decoded, self.objects))
        return Result(tuple(self.shape), objects, frames=self.frames, view=self.view)


def is_labels(kind: str) -> bool:
    """Label files lie at the top of the folder, and an image's other files in subfolders."""
    return kind.startswith("*")


def title_of(series: Series) -> str:
    """What tables and messages call an input."""
    name = printable(series.path.name)
    return f"{name} [{series.name}]" if series.name else name
