"""A project: a results folder, with its images, its model and the user's settings."""

import os
import shlex
import subprocess
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..api.images import Layout
from ..batch.folder import SHARED, ResultsFolder
from ..batch.inputs import jobs_for
from ..batch.job import Job, Outcome, Recipe
from ..batch.matching import check_owners, with_known_spelling
from ..batch.metadata import Metadata
from ..batch.records import LAYOUT, Record
from ..batch.results import has_labels, model_of
from ..batch.review import Review, ReviewItem
from ..batch.run import batching
from ..compute.core.progress import Solver
from ..files.models import Model, load
from ..files.raster import Series
from .settings import ProjectSettings

MODEL = "model.shapeprior"
_SETTINGS, _INTERIM = "records/project/settings.json", "records/project/interim.shapeprior"


def is_project(path: Path) -> bool:
    return (path / _SETTINGS).is_file() or bool(ResultsFolder(path).names())


class Project:
    """``images`` has a job for each image, of which only the image and the name count.

    ``model`` is the finished one, which runs the folder. ``interim`` is the latest from the first
    stage of a training: it has seen no held-out example, so the next training goes on from it.
    """

    def __init__(self, chosen: Path, results: Path | None = None) -> None:
        """Open a project's folder; or a folder of images, whose project lies beside it."""
        chosen = chosen.resolve()
        if not chosen.is_dir():
            raise ValueError(f"There is no folder {chosen}. Check the path.")
        beside = results or chosen.with_name(f"{chosen.name}_results")
        self.folder = ResultsFolder(chosen if is_project(chosen) else beside)
        if self.folder.path == chosen and not is_project(chosen):
            raise ValueError("The results would be mixed with the images. Choose another folder.")
        self.review = Review(self.folder)
        if self.folder.names():
            self.review.reload()
        first = next(self.outlined(), None)
        self._model_path = self.folder.latest(MODEL)
        self.model = self._stored(self._model_path)
        if first and not self.model and (model := model_of(self.folder, first)):
            self.model, self._model_path = model, self.place(first.model)
        self.interim = self._stored(self.folder.path / _INTERIM)
        self.settings = ProjectSettings.read(self.folder.path / _SETTINGS) or self._guessed(first)
        if self.folder.path != chosen:
            self.settings.images = self.folder.relative(chosen)
        elif first and not self.image_folder.is_dir():  # the project has moved
            self.settings.images = self.folder.relative(Path(first.image).parent)
        self.images = self._listed()

    def _stored(self, path: Path) -> Model | None:
        """A damaged model must not keep the user from the outlines."""
        try:
            return load(path) if path.is_file() else None
        except ValueError as error:
            self.review.notes.append(str(error))
            return None

    def _guessed(self, first: Record | None) -> ProjectSettings:
        """Those of a new project, or of a results folder that a batch wrote."""
        if first is None:
            return ProjectSettings("")
        layout = {name: first.settings[name] for name in LAYOUT if name in first.settings}
        settings = ProjectSettings(self.folder.relative(Path(first.image).parent), layout=layout)
        if self.model:
            _follow(settings, self.model)
        return settings

    def _listed(self) -> list[Job]:
        images = self.image_folder
        if not self.settings.images or not images.is_dir():
            raise ValueError(
                f"The images of {self.folder.path} are not where they were. Choose their folder "
                "as Folder, and then this one as Results, on the Settings page."
            )
        jobs = jobs_for(images, self.folder.path, Recipe(None, "", {}, ""), None, None)
        jobs = with_known_spelling(jobs, self.folder.names())
        check_owners(self.folder, jobs, {record.name: record for record in self.outlined()})
        return jobs

    def place(self, relative: str) -> Path:
        """A path in the settings, as an absolute one."""
        return Path(os.path.normpath(self.folder.path / relative))

    @property
    def image_folder(self) -> Path:
        return self.place(self.settings.images)

    def relative(self, path: Path | None) -> str:
        """A path as the settings have it."""
        return self.folder.relative(path.resolve()) if path else ""

    def save_settings(self) -> None:
        self.settings.write(self.folder.path / _SETTINGS)

    def outlined(self) -> Iterator[Record]:
        """The records that have a result."""
        return (r for r in self.folder.records() if r.shape and has_labels(self.folder, r))

    @property
    def metadata(self) -> Metadata:
        table = self.settings.table
        return Metadata.of(self.settings.pattern, self.place(table) if table else None)

    def layout_of(self, image: Series) -> Layout:
        """The project's, with any pixel size that the table has for the image."""
        layout = Layout(**self.settings.layout)
        own = self.metadata.describe(image).spacing if self.settings.table else ""
        return replace(layout, spacing=own or layout.spacing)

    def open(self, index: int) -> ReviewItem:
        job = self.images[index]
        record = self.folder.record(job.name)
        if record and record.shape and has_labels(self.folder, record):
            return self.review.open(record)
        return self.review.open_blank(job.name, job.image, self.layout_of(job.image))

    def index_of(self, name: str) -> int:
        """That of the image with a record's name, or else of the first."""
        return next((k for k, job in enumerate(self.images) if job.name == name), 0)

    def keep_interim(self, model: Model) -> None:
        model.save(self.folder.path / _INTERIM)
        self.interim = model

    def keep_model(self, model: Model) -> None:
        with self.folder.locked():
            self.folder.publish_shared([self.folder.draft(SHARED, MODEL, model.save)])
        self.model, self._model_path = model, self.folder.latest(MODEL)

    def adopt(self, model: Model) -> None:
        """Take a model from elsewhere. The project's own goes among the backups."""
        if (own := self.folder.latest(MODEL)).is_file():
            with self.folder.locked():
                self.folder.back_up_file(SHARED, own)
        self.keep_model(model)
        self.interim = None
        (self.folder.path / _INTERIM).unlink(missing_ok=True)
        _follow(self.settings, model)
        self.save_settings()

    def running(
        self, starts: Path | None, options: dict[str, Any], scheduler: str | None
    ) -> Solver[list[Outcome]]:
        """Segment and measure all images, as ``command`` would."""
        images, settings = self.image_folder, self.settings.layout | options
        model = self._model_path if self.model else None
        return batching(
            images, self.folder.path, model, starts, settings, None, 0, scheduler, self.metadata
        )

    def command(self, starts: Path | None, options: dict[str, Any], scheduler: str | None) -> str:
        """For the shell of this system."""
        settings = self.settings
        flags = {
            "output": self.folder.path,
            "model": self._model_path if self.model or not starts else None,
            "starts": starts,
            "names": settings.pattern,
            "table": settings.table and self.place(settings.table),
            "scheduler": scheduler,
        }
        words = ["shape-prior", "segment", str(self.image_folder)]
        for name, value in (flags | settings.layout | options).items():
            if value not in (None, ""):
                text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
                words += [f"--{name}", text]
        return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def _follow(settings: ProjectSettings, model: Model) -> None:
    """Take from a model what kind of objects the images show, and their names."""
    settings.kind = "structures" if model.structures else "instances"
    if model.body.gives_landmarks:
        settings.kind = "landmarks"
    names = [model.names.get(label, "") for label in range(1, max(model.names, default=0) + 1)]
    settings.names = names or list(model.classes) or settings.names
