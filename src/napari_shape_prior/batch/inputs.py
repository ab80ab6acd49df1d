"""List the images of a batch, name their results, and find their starts."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..files import folders
from ..files.images import image_files, series_or_whole
from ..files.raster import Series
from .digests import input_digest
from .job import Job, Recipe
from .metadata import Metadata


def jobs_for(
    images: Path, folder: Path, recipe: Recipe, starts: Path | None, pins: Path | None
) -> list[Job]:
    """A job for each image, and for each series, well or field where a file holds several."""
    paths = image_files(images)
    if starts is not None and starts.resolve() == images.resolve():
        paths = folders.images_among(paths) or paths
    paths = [path.parent.resolve() / path.name for path in paths]
    found = [series for path in paths for series in series_or_whole(path)]
    shared = Counter(series.path for series in found)
    digests = {path: input_digest(path) for path, count in shared.items() if count > 1}
    obstacle = f"No file in {starts} has its name, so it has no starts."
    return [
        Job(
            series,
            name,
            folder,
            recipe,
            own_starts,
            own_pins,
            obstacle if starts is not None and own_starts is None else "",
            digests.get(series.path, ""),
        )
        for series, name, own_starts, own_pins in zip(
            found, _names_of(found), _partners(found, starts), _partners(found, pins)
        )
    ]


def described(job: Job, metadata: Metadata) -> Job:
    """A job with its image's columns, and with any pixel size that the user's table gives."""
    description = metadata.describe(job.image)
    spacing = {"spacing": description.spacing} if description.spacing else {}
    recipe = replace(job.recipe, settings=job.recipe.settings | spacing)
    return replace(job, recipe=recipe, metadata=description.columns)


def left_out(images: Path, folder: Path, others: Sequence[Path | None]) -> list[str]:
    """Messages on what is among the images but not segmented, other than the results or starts."""
    places = [place.resolve() for place in (folder, *others) if place]
    return [
        f"{path.name} was left out. {folders.advice_for(path)}"
        for path in folders.skipped(images, folders.IMAGES)
        if not any(place.is_relative_to(path.resolve()) for place in places)
    ]


def _with_series(stem: str, series: Series) -> str:
    return f"{stem}_{series.name}" if series.name else stem


def _names_of(found: Sequence[Series]) -> list[str]:
    """The stem of each image's results. No two differ only in case, which some disks ignore."""
    stems = [_with_series(folders.stem_of(series.path), series) for series in found]
    counts = Counter(stem.casefold() for stem in stems)
    names, taken = [], set()
    for stem, series in zip(stems, found):
        name = stem
        if counts[stem.casefold()] > 1:
            name = _with_series(series.path.name, series)
            while name.casefold() in taken or name.casefold() in counts:
                name += "_"
        taken.add(name.casefold())
        names.append(name)
    return names


def _partners(found: Sequence[Series], place: Path | None) -> list[Path | None]:
    """The file that is named like each series' results, or else like the file that holds it."""
    if place is None:
        return [None] * len(found)
    listed = folders.listed(place, folders.IMAGES + folders.OUTLINES)
    others = [path.parent.resolve() / path.name for path in listed]
    paths = list(dict.fromkeys(series.path for series in found))
    if len(paths) == 1 and listed == [place]:
        return [others[0]] * len(found)
    of_file = dict(zip(paths, folders.partners(paths, others)))
    named = [series for series in found if series.name]
    as_files = [Path(_with_series(folders.stem_of(s.path), s) + ".tif") for s in named]
    of_series = dict(zip(named, folders.partners(as_files, others)))
    return [of_series.get(series) or of_file[series.path] for series in found]
