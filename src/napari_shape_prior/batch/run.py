"""A batch: bring a results folder up to date with a file or folder of images."""

import json
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ..api.segmenting import options_for
from ..compute.core.progress import Progress, Solver
from ..files.models import Model
from ..files.tables import printable
from .digests import digest
from .folder import ResultsFolder
from .inputs import described, jobs_for, left_out
from .job import Outcome, Recipe
from .matching import match
from .metadata import Metadata
from .records import LAYOUT, title_of
from .synchronising import recover, synchronise
from .tables import image_row
from .workers import run

UNFINISHED = ("failed", "refused")
"""The statuses of images that have no result."""


def batching(
    images: Path,
    folder: Path,
    model: Path | Model | None,
    starts: Path | None,
    settings: dict[str, Any],
    pins: Path | None = None,
    workers: int = 0,
    scheduler: str | None = None,
    metadata: Metadata | None = None,
) -> Solver[list[Outcome]]:
    """Segment what has changed, and write the tables, even if the run ends early.

    A model that is no file yet is saved among the records.
    """
    yield Progress("Listing the images", 0)
    results = ResultsFolder(folder)
    if results.path in [place.resolve() for place in (images, starts, pins) if place]:
        raise ValueError(
            f"The results would be mixed with the input in {folder}. Choose another folder."
        )
    if starts is None and model is None:
        raise ValueError("Without a model there must be starts. Give --model, --starts or both.")
    recipe = _recipe(results, model, settings)
    jobs = jobs_for(images, results.path, recipe, starts, pins)
    jobs = [described(job, metadata) for job in jobs] if metadata else jobs
    notes = left_out(images, results.path, [starts, pins, recipe.model])
    with results.locked():
        notes += recover(results)
        plan = match(results, jobs)
    outcomes = [Outcome(title_of(job.image), "failed", (why,)) for job, why in plan.unrecorded]
    unrecorded = [image_row(o.image, 0, "failed", o.notes) for o in outcomes]
    try:
        with closing(run(plan.jobs, workers, scheduler)) as running:
            for outcome in running:
                if outcome:
                    outcomes.append(outcome)
                yield Progress(f"{len(outcomes)} of {len(jobs)} images", len(outcomes) / len(jobs))
    finally:
        notes += plan.notes + synchronise(results, unrecorded)
    return [*outcomes, Outcome("", "note", tuple(dict.fromkeys(notes)))] if notes else outcomes


def _recipe(folder: ResultsFolder, model: Path | Model | None, settings: dict[str, Any]) -> Recipe:
    """Check the model and the settings, so that a mistake is said once and changes nothing."""
    if isinstance(model, Model):
        with folder.locked():
            model = folder.keep_model(model)
    settings = json.loads(json.dumps(settings))  # as a record will give them back
    recipe = Recipe(
        model and model.resolve(), digest(model), settings, version("napari-shape-prior")
    )
    own = {k: v for k, v in settings.items() if k not in ("method", "surface", *LAYOUT)}
    options_for(recipe.load_model(), settings.get("method"), own)
    return recipe


def messages(outcomes: Sequence[Outcome]) -> list[str]:
    """The notes on the batch, then those on its images, the failed ones first."""
    ordered = sorted(outcomes, key=lambda o: (o.status != "note", o.status not in UNFINISHED))
    return [
        printable(f"{outcome.image}: {note}" if outcome.image else note)
        for outcome in ordered
        for note in outcome.notes
    ]


def summary(outcomes: Sequence[Outcome]) -> str:
    counts = Counter(outcome.status for outcome in outcomes)
    words: dict[Any, str] = {
        "done": "segmented",
        "unchanged": "up to date",
        "corrected": "kept as corrected by hand",
        "refused": "refused",
        "failed": "failed",
    }
    return (
        ", ".join(f"{counts[status]} {word}" for status, word in words.items() if counts[status])
        + "."
    )
