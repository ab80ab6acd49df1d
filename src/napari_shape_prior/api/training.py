"""Train a model on outlined examples, and say what was learned and how well."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ..compute.appearance.label_checks import CHANCE, check_labels
from ..compute.appearance.object_classes import ObjectClassifier
from ..compute.appearance.training import EncoderSource
from ..compute.core.examples import Example
from ..compute.core.label_values import as_classes, as_instances, as_structures, meaning_of
from ..compute.core.options import TrainingOptions
from ..compute.core.progress import Progress, Solver, finish, map_interim, subtask
from ..compute.methods.contract import Estimator
from ..compute.methods.registry import method_named
from ..compute.pipeline.classes import split_nested
from ..compute.pipeline.familiarity import Familiarity
from ..compute.shapes.slices import with_slices_filled
from ..files.encoder import read_encoder
from ..files.label_tables import read_label_table
from ..files.models import Model
from .gathering import Gathered, gather
from .images import Layout
from .pairing import paired
from .summaries import classes_sentence, report_sentences

_MIN_DICE = 0.3
"""Outlines that follow no edges, and that are matched worse when held out, were not learned."""
_MIN_STRUCTURE_DICE, _MIN_INSTANCE_GAIN = 0.5, 0.25
"""If held-out structures are matched worse than the first, the objects are learned again as
instances. That model is kept if its Dice is higher by the second."""
_MIN_CLASS_GAIN = 0.2
"""Of the way from chance to certainty. Values that are told apart less well are no classes."""


def train(
    method: str,
    images: Any,
    labels: Any,
    *,
    spacing: Sequence[float] | float | str | None = None,
    axes: str | None = None,
    channels: Sequence[int] | int | None = None,
    **options: Any,
) -> Model:
    """Learn a model from outlined examples.

    Parameters
    ----------
    method
        ``"manifold"``, ``"asm"`` or ``"atlas"``.
    images
        A folder, or a list of arrays, layers or files, or a single one. None trains a manifold on
        shapes alone.
    labels
        The same for their labels: label images, stacks with one mask for each object, outlines,
        or landmarks. A TPS file names its own images. A dictionary has such labels for each class
        of objects, by its name; those named ``"background"`` mark what is no object.
    spacing, axes, channels
        What the images do not say themselves, as for ``segment``.
    **options
        The method's training options.
    """
    return finish(
        training(method, *paired(images, labels), Layout(spacing, axes, channels), options)
    )


def training(
    method: str,
    pairs: Sequence[tuple[Any, Any]],
    skipped: list[str],
    layout: Layout,
    settings: dict[str, Any],
) -> Solver[Model]:
    """``train`` as a solver, for what ``paired`` gave."""
    options = method_named(method).training.of(settings)
    table = Path(options.label_table).expanduser()
    names = read_label_table(table) if options.label_table else {}
    gathered = yield from gather(pairs, layout, skipped)
    values = {item.label for example in gathered.examples for item in example.objects}
    if names and not values & names.keys():
        raise ValueError(f"{table.name} names none of the labels' values. Choose their own table.")
    names = {value: name for value, name in names.items() if value in values}
    return (yield from learn(method, replace(gathered, names=gathered.names | names), options))


def interpreted(gathered: Gathered, meaning: str) -> tuple[Gathered, str]:
    """With whole, separate objects; and what their values mean, if that was "auto".

    Only structures keep their ``names``.
    """
    examples = gathered.examples
    names: dict[int, str] = {}
    by_value = with_slices_filled(examples, True) if meaning != "instances" else []
    meaning = meaning_of(by_value) if meaning == "auto" else meaning
    examples = by_value if meaning != "instances" else with_slices_filled(examples, False)
    if meaning == "structures":
        examples, names = as_structures(examples, gathered.names)
    else:
        examples = (
            as_classes(examples, gathered.names) if meaning == "classes" else as_instances(examples)
        )
    return replace(gathered, examples=examples, names=names), meaning


def learn(
    method: str, gathered: Gathered, options: TrainingOptions, encoder: EncoderSource = read_encoder
) -> Solver[Model]:
    """Interim models, where a method has them, are of the whole objects."""
    yield Progress("Checking the labels", 0)
    meaning = options.label_values
    if meaning == "auto" and not method_named(method).learns_instances:
        meaning = "structures"
    model = yield from _learned_as(method, *interpreted(gathered, meaning), options, encoder)
    # One object among many like it, outlined in each image, passes for a structure.
    is_doubtful = meaning == "auto" and model.structures and not model.body.gives_landmarks
    if is_doubtful and (dice := model.scores.get("dice", 1)) < _MIN_STRUCTURE_DICE:
        other = yield from _learned_as(
            method, *interpreted(gathered, "instances"), options, encoder
        )
        if other.scores.get("dice", 0) > dice + _MIN_INSTANCE_GAIN:
            return other
    return model


def _learned_as(
    method: str, gathered: Gathered, meaning: str, options: TrainingOptions, encoder: EncoderSource
) -> Solver[Model]:
    """The whole model, for examples that have been interpreted."""
    examples = gathered.examples
    agreement = check_labels(examples)
    wholes, parts = split_nested(examples) if examples[0].has_image else (examples, [])
    share = 0.5 if parts else 1
    steps = _learned(method, wholes, meaning, options, encoder)
    model = yield from subtask(map_interim(steps, partial(replace, names=gathered.names)), 0, share)
    if agreement < CHANCE and model.scores.get("dice", 1) < _MIN_DICE:
        raise ValueError(
            "The labels seem to belong to other images: they follow no edges, and the model "
            f"matches held-out ones at a Dice of only {model.scores['dice']:.2f}. Check how images "
            "and labels pair up."
        )
    notes = []
    if parts:
        steps = _learned(method, parts, meaning, options, encoder)
        inner = yield from subtask(map_interim(steps, None), share, 1)
        model = replace(model, parts=inner)
        notes.append(
            f"Parts that lie within these objects have a model of their own: {inner.summary}"
        )
    if gathered.skipped:
        notes.append(f"Left out, as unpaired or unreadable: {', '.join(gathered.skipped)}.")
    summary = " ".join([model.summary, *notes, *gathered.notes])
    return replace(model, summary=summary, names=gathered.names)


def _classifier(examples: list[Example], insist: bool) -> tuple[ObjectClassifier | None, str]:
    """None for classes that cannot be told apart, unless the user insists; and what to say."""
    classifier, accuracy = ObjectClassifier.fit(examples)
    chance = 1 / len(classifier.names)
    is_useless = not insist and accuracy < chance + _MIN_CLASS_GAIN * (1 - chance)
    return None if is_useless else classifier, classes_sentence(
        classifier.names, accuracy, is_useless
    )


def _learned(
    method: str,
    examples: list[Example],
    meaning: str,
    options: TrainingOptions,
    encoder: EncoderSource,
) -> Solver[Model]:
    """One model, of whole objects or of their parts."""
    structures, first = meaning == "structures", examples[0]
    objects = [item for example in examples for item in example.objects]
    values = sorted({item.label for item in objects})
    classes = sorted({item.class_name for item in objects}) if meaning == "classes" else []
    classifier, said = None, "Label values are instances."
    if structures:
        said = f"Label values name recurring structures ({', '.join(map(str, values))})."
    elif len(classes) > 1 and first.has_image:
        classifier, said = _classifier(examples, insist=options.label_values == "classes")
    elif classes and first.has_image:
        said = f"Their class is {classes[0]}."
    image = first.image
    opening = (
        f"{image.ndim}D {method} model from {len(objects)} objects in {len(examples)} "
        f"{'images' if first.has_image else 'label images, with no appearance'}."
    )

    def unvalidated(body: Estimator) -> Model:
        return Model(
            method=method,
            body=body,
            spacing=tuple(image.spacing.tolist()),
            pixel=image.pixel,
            unit=image.unit,
            direction=image.direction,
            channels=image.channels * first.has_image,
            structures=structures,
            summary=f"{opening} {said}",
            tps_scale=first.scale if all(e.scale == first.scale for e in examples) else None,
            class_name=classes[0] if len(classes) == 1 else "",
            classifier=classifier,
        )

    steps = method_named(method).estimator.train(examples, structures, options, encoder)
    body, report = yield from map_interim(steps, unvalidated)
    model = unvalidated(body)
    sentences = report_sentences(report, examples, structures, options.outlined)
    return replace(
        model,
        summary=" ".join([model.summary, *sentences]),
        scores=report.scores,
        familiar=Familiarity.of(examples, len(values) * structures, report.held_out),
    )
