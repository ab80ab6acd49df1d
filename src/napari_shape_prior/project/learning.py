"""Train a project's model, going on from the last one, and show it as it improves.

A short training gives a first model within seconds. The full one goes on from there. Its model
takes the place of the project's, unless it does worse on what the user has confirmed.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..api.assisting import Assistant
from ..api.gathering import Gathered
from ..api.training import interpreted, learn
from ..compute.appearance.network import NetworkAppearance
from ..compute.core.examples import Example
from ..compute.core.progress import Progress, Solver, advance, as_one_step
from ..compute.core.report import FOUND, Report, compared
from ..compute.core.results import best_overlaps
from ..compute.core.runtime import Array
from ..compute.methods.registry import METHODS
from ..files.encoder import read_encoder
from ..files.models import Model
from .examples import examples_of
from .project import Project

_FIRST_STEPS, _UPDATE_STEPS = 44, 16
"""The network's steps before the first prediction, and before that which follows a correction."""
_SCHEDULE = 1.6
"""A short training has the learning rates of one that is so many times as long."""
_SHOWN_EVERY = 150
"""In steps of the full training. Each showing takes it a few seconds."""
_CONTINUED_SHARE = 0.6
"""Of the usual number of steps, for a training that goes on from a finished model."""
_MAX_SCORED = 4
"""So many images are segmented to score a model."""
_TOLERANCE = 0.01
"""A score that is lower by less than this is no worse."""


@dataclass(frozen=True, eq=False)
class Interim:
    """A model that is still learning, and its ``Report.scores`` if they have been measured."""

    model: Model
    scores: Mapping[str, float]


def learning(project: Project, settings: dict[str, Any]) -> Solver[str]:
    """``settings`` are those of ``AppearanceOptions``. Returns what to tell the user.

    The ``interim`` of its progress gives an ``Interim``.
    """
    gathered = yield from examples_of(project)
    method, meaning = _method_for(project), _meaning(project, gathered)
    kind, earlier = METHODS[method].training, project.model
    options: Any = kind.sharing(settings | {"label_values": meaning})
    examples = interpreted(gathered, meaning)[0].examples
    if getattr(options, "appearance", "") == "network":
        count = _UPDATE_STEPS if _weights_of(project) else _FIRST_STEPS
        short = replace(options, steps=round(_SCHEDULE * count))
        yield from _shown(project, _training(project, method, _settled(gathered), short), count)
        if earlier is not None:
            options = replace(options, steps=max(round(options.steps * _CONTINUED_SHARE), count))
    steps = _training(project, method, gathered, options)
    model = yield from _watched(project, steps, examples)
    if earlier is not None and earlier.structures == model.structures:
        stage = "Comparing with the earlier model"
        before = yield from as_one_step(_agreement(earlier, examples), stage, 1)
        after = yield from as_one_step(_agreement(model, examples), stage, 1)
        if after < before - _TOLERANCE:
            return (
                f"The new model matches your outlines worse ({after:.2f} against {before:.2f}), "
                "so the earlier one stays."
            )
    project.keep_model(model)
    return model.summary


def _method_for(project: Project) -> str:
    """That of the project's model if it suits, or else the first that does."""
    kind, model = project.settings.kind, project.model
    suited = [
        name
        for name, method in METHODS.items()
        if {"landmarks": method.learns_landmarks, "instances": method.learns_instances}.get(
            kind, True
        )
    ]
    return model.method if model and model.method in suited else suited[0]


def _meaning(project: Project, gathered: Gathered) -> str:
    if project.settings.kind != "instances":
        return "structures"
    is_named = any(item.class_name for example in gathered.examples for item in example.objects)
    return "classes" if is_named else "instances"


def _weights_of(project: Project) -> Mapping[str, Array] | None:
    model = project.interim or project.model
    detector = model and model.body.detector
    appearance = detector and detector.appearance
    return appearance.weights if isinstance(appearance, NetworkAppearance) else None


def _training(project: Project, method: str, gathered: Gathered, options: Any) -> Solver[Model]:
    weights = _weights_of(project)
    return learn(method, gathered, options, lambda folder: weights or read_encoder(folder))


def _settled(gathered: Gathered) -> Gathered:
    """A short training has no time to estimate how complete the outlines are."""
    examples = [replace(e, coverage=replace(e.coverage, is_known=True)) for e in gathered.examples]
    return replace(gathered, examples=examples)


def _announced(interim: Interim, fraction: float) -> Progress:
    return Progress("Training the network", fraction, interim=lambda: interim)


def _shown(project: Project, steps: Solver[Model], count: int) -> Solver[None]:
    """Train for a number of the network's steps, and show the model then.

    A method that has no interim models is shown when its short training has ended.
    """
    with closing(steps):
        while isinstance(state := advance(steps), Progress):
            count -= state.interim is not None
            if state.interim and count <= 1:
                project.interim = model = state.interim()
                break
            yield Progress(state.stage, 0)
        else:
            (model,) = state
    yield _announced(Interim(model, {}), 0)


def _watched(project: Project, steps: Solver[Model], examples: Sequence[Example]) -> Solver[Model]:
    """Train to the end. On the way, show and keep interim models, with their held-out scores."""
    done = 0
    while True:
        try:
            state = next(steps)
        except StopIteration as end:
            return end.value
        done += state.interim is not None
        if state.interim and done % _SHOWN_EVERY == _SHOWN_EVERY // 2:
            project.keep_interim(model := state.interim())
            scores = yield from as_one_step(
                _held_out(model, examples), "Validating", state.fraction
            )
            yield _announced(Interim(model, scores), state.fraction)
        else:
            yield Progress(state.stage, state.fraction)


def _some(examples: Iterable[Example]) -> list[Example]:
    """Those with the most objects."""
    return sorted(examples, key=lambda example: -len(example.objects))[:_MAX_SCORED]


def _held_out(model: Model, examples: Sequence[Example]) -> Solver[dict[str, float]]:
    cases = []
    for example in _some(e for e in examples if e.held_out):
        result = yield from Assistant(example.image, model).found(None)
        truths = [item for item in example.objects if item.label in (example.held_out or ())]
        spacing = example.image.spacing
        cases += compared(truths, result.objects, model.structures, spacing, example.coverage)
    return Report(cases).scores


def _agreement(model: Model, examples: Sequence[Example]) -> Solver[float]:
    """The mean overlap with the confirmed objects. An object that is known to be wrong counts as 0.

    For landmarks it is one less their mean error, as a share of the specimen's size.
    """
    scores: list[float] = []
    for example in _some(examples):
        try:
            found = (yield from Assistant(example.image, model).found(None)).objects
        except ValueError:  # it was trained on other channels, or cannot cope with this image
            found = ()
        image, coverage = example.image, example.coverage
        for case in compared(example.objects, found, model.structures, image.spacing, coverage):
            size = case.volume ** (1 / image.ndim)
            scores.append(case.overlap if np.isnan(case.error) else 1 - case.error / size)
        matched = best_overlaps(example.objects, found)
        for item in (item for k, item in enumerate(found) if k not in matched):
            marked = coverage.background and coverage.background.within(item.box)[item.mask].mean()
            scores += [0.0] * bool(coverage.is_known or (marked or 0) > FOUND)
    return float(np.mean(scores))
