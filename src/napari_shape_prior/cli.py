"""The ``shape-prior`` command. Heavy imports wait until a command runs, so that help is quick."""

from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import Field, fields
from pathlib import Path
from typing import Any

import click

from .compute.core.options import (
    AppearanceOptions,
    Options,
    ProjectionOptions,
    numbers_in,
    spacing_in,
)
from .compute.methods.registry import CONTOURS, METHODS, Method

_INPUT = click.Path(exists=True, path_type=Path)
_FILE = click.Path(dir_okay=False, path_type=Path)
_FOLDER = click.Path(file_okay=False, path_type=Path)
Decorator = Callable[[Any], Any]


class _Group(click.Group):
    """Shows bad input and failed writes as messages, not tracebacks."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (ValueError, TypeError, OSError) as error:
            raise click.ClickException(str(error)) from error


def _numbers(kind: type) -> Callable[[str], Any]:
    return lambda text: numbers_in(text, kind)


def _flag(declared: Field[Any]) -> Decorator:
    name, described = declared.name.replace("_", "-"), declared.metadata
    explanation = f"{described['help']}  [default: {declared.default}]"
    if declared.type is bool:
        return click.option(f"--{name}/--no-{name}", default=None, help=explanation)
    kind = click.Choice(described["choices"]) if described["choices"] else declared.type
    return click.option(
        f"--{name}",
        type=kind if declared.type in (int, float, str) else _numbers(float),
        help=explanation,
    )


def _flags(kinds: Iterable[type[Options]]) -> Decorator:
    """A flag for each option, and for what a file may not say. Unset ones are None."""
    declared: dict[str, Field[Any]] = {}
    for own in (own for kind in kinds for own in fields(kind)):
        declared[own.name] = _merged(declared[own.name], own) if own.name in declared else own
    flags = [
        click.option(
            "--spacing",
            type=spacing_in,
            metavar="Z,Y,X",
            help="The pixel size along each spatial axis. A unit may follow, as in 0.065um.",
        ),
        click.option(
            "--axes",
            metavar="TCZYX",
            help="A letter for each axis of the images, such as TYX for a time-lapse.",
        ),
        click.option(
            "--channels",
            type=_numbers(int),
            metavar="0,1",
            help="The channels to use, counting from 0.",
        ),
        *map(_flag, declared.values()),
    ]

    def decorate(command: Any) -> Any:
        for flag in flags[::-1]:
            command = flag(command)
        return command

    return decorate


def _merged(first: Field[Any], second: Field[Any]) -> Field[Any]:
    """One option that two methods share, with the choices of both."""
    both, described = copy(first), dict(first.metadata)
    if described["choices"]:
        described["choices"] = tuple(
            dict.fromkeys(described["choices"] + second.metadata["choices"])
        )

    both.metadata = described  # type: ignore[assignment]
    return both


def _given(settings: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value is not None}


def _with_bar(solver: Any) -> Any:
    from tqdm import tqdm

    from .compute.core.progress import Progress, finish

    with tqdm(total=100, disable=None, leave=False, bar_format="{desc} {bar} {n:.0f}%") as bar:

        def show(state: Progress) -> None:
            bar.n = 100 * state.fraction
            bar.set_description_str(state.stage)

        return finish(solver, show)


@click.group(cls=_Group, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="napari-shape-prior")
def main() -> None:
    """Segment images with what is known about shape."""


@main.command()
@click.option(
    "-o", "--output", type=_FOLDER, help="Write results and pictures here, and open no window."
)
def demo(output: Path | None) -> None:
    """Open napari on a finished example."""
    from .samples.demo import prepare, write

    finished = _with_bar(prepare())
    if output:
        write(finished, output)
        click.echo(f"Outlined {len(finished.result.objects)} cells. See the pictures in {output}.")
    else:
        import napari

        from .widgets.demo import show

        show(finished)
        napari.run()


@main.group()
def train() -> None:
    """Learn a model from outlined examples."""


def _trainer(method: Method) -> None:
    explanation = (
        f"{method.summary}\n\nIMAGES and LABELS are files or folders, which pair up by file name. "
        "LABELS may be a TPS file, or hold a subfolder for each class of objects."
    )

    @train.command(method.name, help=explanation)
    @click.argument("images", type=_INPUT)
    @click.argument("labels", type=_INPUT)
    @click.option(
        "-o",
        "--output",
        required=True,
        type=_FILE,
        help="The model file, *.shapeprior.",
    )
    @_flags([method.training])
    def command(
        images: Path,
        labels: Path,
        output: Path,
        spacing: Any,
        axes: Any,
        channels: Any,
        **settings: Any,
    ) -> None:
        from .api.images import Layout
        from .api.pairing import paired
        from .api.training import training
        from .files.models import check_destination

        check_destination(output)
        model = _with_bar(
            training(
                method.name,
                *paired(images, labels),
                Layout(spacing, axes, channels),
                _given(settings),
            )
        )
        model.save(output)
        click.echo(
            f"{model.summary}\nIf your labels mean something else, say so with "
            f"--label-values or --outlined.\nSaved {output}."
        )


for _method in METHODS.values():
    _trainer(_method)


@main.command()
@click.argument("images", type=_INPUT)
@click.option("-o", "--output", required=True, type=_FOLDER, help="The folder for the results.")
@click.option("--model", type=_INPUT, help="A trained model. Without one, there must be starts.")
@click.option(
    "--method",
    type=click.Choice(list(CONTOURS)),
    help="For a manifold model, or none.  [default: level-set]",
)
@click.option(
    "--starts", type=_INPUT, help="Points, outlines or label images, named like the images."
)
@click.option(
    "--pins",
    type=_INPUT,
    help="Points that snakes, active shapes and atlases must pass through, named like the images.",
)
@click.option(
    "--workers", type=click.IntRange(0), default=0, help="Processes to use.  [default: all cores]"
)
@click.option(
    "--surface", is_flag=True, default=None, help="For volumes, also write surfaces as OBJ."
)
@click.option(
    "--names",
    metavar="PATTERN",
    help="Take columns from the file names, as with {plate}_{well}_*.",
)
@click.option(
    "--table",
    type=_INPUT,
    help="A CSV file with more columns, or a pixel_size, for each image or each well.",
)
@click.option("--scheduler", metavar="ADDRESS", help="Run on the Dask cluster with this scheduler.")
@_flags(kind for method in METHODS.values() for kind in method.ways.values())
def segment(
    images: Path,
    output: Path,
    model: Path | None,
    starts: Path | None,
    pins: Path | None,
    workers: int,
    scheduler: str | None,
    names: str | None,
    table: Path | None,
    **settings: Any,
) -> None:
    """Segment a file or a folder. A second run redoes only what has changed."""
    from .batch.metadata import Metadata
    from .batch.run import UNFINISHED, batching, messages, summary

    metadata = Metadata.of(names or "", table)
    outcomes = _with_bar(
        batching(
            images, output, model, starts, _given(settings), pins, workers, scheduler, metadata
        )
    )
    for message in messages(outcomes):
        click.echo(message, err=True)
    click.echo(f"{summary(outcomes)} The results are in {click.format_filename(output)}.")
    if any(outcome.status in UNFINISHED for outcome in outcomes):
        raise SystemExit(1)


@main.command()
@click.argument("images", type=_INPUT)
@click.argument("labels", type=_INPUT)
@click.option(
    "-o",
    "--output",
    type=_FOLDER,
    default="comparison",
    show_default=True,
    help="The folder for the table and pictures.",
)
@click.option("--clicks", is_flag=True, help="Give each method one click in each object.")
@_flags([AppearanceOptions])
def compare(
    images: Path,
    labels: Path,
    output: Path,
    clicks: bool,
    spacing: Any,
    axes: Any,
    channels: Any,
    **settings: Any,
) -> None:
    """Cross-validate the methods on your examples, and recommend one."""
    from .api.comparing import comparing
    from .api.gathering import gather
    from .api.images import Layout
    from .api.pairing import paired
    from .batch.comparison import write_comparison

    pairs, skipped = paired(images, labels)
    gathering = gather(pairs, Layout(spacing, axes, channels), skipped)
    comparison = _with_bar(comparing(gathering, clicks, _given(settings)))
    click.echo(comparison)
    picture, notes = write_comparison(output, comparison)
    for note in notes:
        click.echo(note, err=True)
    click.echo(f"The worst cases are in {click.format_filename(picture)}.")


@main.command()
@click.argument("model", type=_INPUT)
@click.argument("mask", type=_INPUT)
@click.option("-o", "--output", required=True, type=_FILE, help="The repaired mask.")
@_flag(fields(ProjectionOptions)[0])
def project(model: Path, mask: Path, output: Path, **settings: Any) -> None:
    """Repair a damaged mask with a manifold model."""
    from .api.manifolds import ShapeManifold
    from .api.measuring import save
    from .files.models import load

    save(ShapeManifold(load(model)).project(mask, **_given(settings)).result, output)


@main.command()
@click.argument("model", type=_INPUT)
@click.option(
    "-o",
    "--output",
    required=True,
    type=_FILE,
    help="The table: *.txt for ITK-SNAP, *.lut for FreeSurfer or *.ctbl for Slicer.",
)
def names(model: Path, output: Path) -> None:
    """Write the names of a model's structures as a label table."""
    from .files.label_tables import write_label_table
    from .files.models import load

    if not (known := load(model).names):
        raise ValueError(f"{model.name} has no names. Train it with --label-table.")
    write_label_table(output, known)


@main.command()
@click.argument("model", type=_INPUT)
@click.option("-o", "--output", required=True, type=_FILE, help="The table, *.csv.")
@click.option(
    "--new", multiple=True, type=_INPUT, help="A TPS file or results folder with more specimens."
)
@click.option(
    "--groups",
    type=(_INPUT, str),
    metavar="TABLE COLUMN",
    help="A table that names specimens or their images, and its column of groups.",
)
def morphometrics(
    model: Path, output: Path, new: tuple[Path, ...], groups: tuple[Path, str] | None
) -> None:
    """Write the specimens' table, and the quality, of an active shape model."""
    from .api.morphometrics import Morphometrics
    from .files.models import load

    shapes = Morphometrics(load(model))
    for source in new:
        shapes = shapes.including(source)
    saved = (shapes.grouped(*groups) if groups else shapes).save(output)
    click.echo(f"Saved {', '.join(map(str, saved))}.")
