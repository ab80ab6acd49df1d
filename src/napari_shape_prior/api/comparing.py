"""Cross-validate the methods that apply on the user's own examples."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from ..compute.core.examples import Example
from ..compute.core.options import AppearanceOptions
from ..compute.core.progress import Solver, as_one_step, finish
from ..compute.core.report import Report
from ..compute.core.results import Object, Result, best_overlaps, without_overlap
from ..compute.methods.registry import CONTOURS, METHODS, PLANAR_WAYS
from ..compute.pipeline.classes import split_nested
from ..compute.pipeline.frame import segment_frame
from ..compute.shapes.distance import SignedDistance
from ..compute.shapes.starts import Start, click
from ..files.encoder import read_encoder
from .gathering import Gathered, gather
from .images import Layout
from .pairing import paired
from .training import interpreted

_FOLDS = 3
_MANY = 18
"""With so many images, two of the folds tell enough."""
_MOST_JUDGED = 8
"""Images of a fold."""


@dataclass(frozen=True, eq=False)
class Case:
    """One outlined object, what a method made of it, and the Dice or mean landmark error."""

    example: Example
    truth: Object
    found: Object | None
    score: float


@dataclass(frozen=True, eq=False)
class Trial:
    """One way of segmenting. ``method`` None is no model; ``failure`` says why it is unfit.

    ``spurious`` are the objects that it found where all were outlined, and that match none.
    """

    method: str | None
    way: str
    cases: list[Case]
    training_seconds: list[float]
    seconds: list[float]
    failure: str = ""
    spurious: list[Object] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.way if self.method == self.way else f"{self.way}, {self.method or 'no'} model"

    @property
    def score(self) -> float:
        return sum(case.score for case in self.cases) / (len(self.cases) + len(self.spurious))


@dataclass(frozen=True, eq=False)
class Comparison:
    """``trials`` are ranked, the best first. With ``landmarks``, lower scores are better."""

    trials: list[Trial]
    unfit: list[Trial]
    landmarks: bool
    clicked: bool

    @property
    def table(self) -> dict[str, list[Any]]:
        return {
            "method": [trial.name for trial in self.trials],
            "error_px" if self.landmarks else "dice": [trial.score for trial in self.trials],
            "training_s": [float(np.mean(trial.training_seconds or [0])) for trial in self.trials],
            "s_per_image": [float(np.median(trial.seconds)) for trial in self.trials],
        }

    @property
    def condition(self) -> str:
        return "from one click in each object" if self.clicked else "with no clicks"

    def __str__(self) -> str:
        rows = [f"{n:<28}{s:>9.3f}{t:>12.1f}{i:>13.2f}" for n, s, t, i in zip(*self.table.values())]
        best = self.trials[0]
        command = (
            f"shape-prior train {best.method}" if best.method else "shape-prior segment --starts"
        )
        return "\n".join([
            "{:<28}{:>9}{:>12}{:>13}".format(*self.table),
            *rows,
            *(f"Not applicable: {trial.name}. {trial.failure}" for trial in self.unfit),
            f"Cross-validated {self.condition}.",
            f"Recommended: {best.name} ({command})",
        ])  # fmt: skip


def compare(
    images: Any,
    labels: Any,
    *,
    spacing: Sequence[float] | float | str | None = None,
    axes: str | None = None,
    channels: Sequence[int] | int | None = None,
    clicks: bool = False,
    **options: Any,
) -> Comparison:
    """Try every method that applies, in three folds.

    The arguments are those of ``train``. The options are those of a manifold's appearance. The
    methods find the objects by themselves, or with ``clicks`` get one click in each.
    """
    pairs, skipped = paired(images, labels)
    return finish(
        comparing(gather(pairs, Layout(spacing, axes, channels), skipped), clicks, options)
    )


def comparing(
    gathering: Solver[Gathered], clicks: bool, settings: dict[str, Any]
) -> Solver[Comparison]:
    appearance = AppearanceOptions.of(settings)

    def solver() -> Solver[Comparison]:
        gathered, meaning = interpreted((yield from gathering), "auto")
        examples = [example for example in split_nested(gathered.examples)[0] if example.objects]
        if len(examples) < 2 or not examples[0].has_image:
            raise ValueError("Comparing methods needs at least 2 outlined images. Outline another.")
        return (yield from _compared(examples, meaning == "structures", clicks, appearance))

    return solver()


def _compared(
    examples: list[Example], structures: bool, clicks: bool, appearance: AppearanceOptions
) -> Solver[Comparison]:
    landmarks = examples[0].objects[0].points is not None
    methods: list[str | None] = [
        name
        for name, method in METHODS.items()
        if (method.learns_landmarks if landmarks else structures or method.learns_instances)
    ]
    if clicks and not landmarks:
        methods.append(None)
    trials: list[Trial] = []
    folds = min(_FOLDS, len(examples))
    tried = folds if len(examples) < _MANY else 2
    for number, method in enumerate(methods):
        ways = [
            w
            for w in (METHODS[method].ways if method else CONTOURS)
            if w not in PLANAR_WAYS or examples[0].image.ndim == 2
        ]
        own = [Trial(method, way, [], [], []) for way in ways]
        try:
            for fold in range(tried):
                rest = [example for k, example in enumerate(examples) if k % folds != fold]
                steps = _fold(
                    own, rest, examples[fold::folds][:_MOST_JUDGED], structures, clicks, appearance
                )
                yield from as_one_step(
                    steps, f"Trying {method or 'no model'}", (number + fold / tried) / len(methods)
                )
        except ValueError as error:
            own = [replace(own[0], failure=str(error))]
        trials += own
    fit = sorted(
        (t for t in trials if not t.failure), key=lambda t: t.score if landmarks else -t.score
    )
    if not fit:
        raise ValueError(f"No method could learn from these examples. {trials[0].failure}")
    return Comparison(fit, [t for t in trials if t.failure], landmarks, clicks)


def _fold(
    trials: list[Trial],
    rest: list[Example],
    unseen: list[Example],
    structures: bool,
    clicks: bool,
    appearance: AppearanceOptions,
) -> Solver[None]:
    method, body = METHODS.get(trials[0].method or ""), None
    report = Report()
    if method:
        began = time.perf_counter()
        options = method.training.sharing(asdict(appearance))
        body, report = yield from method.estimator.train(rest, structures, options, read_encoder)
        for trial in trials:
            trial.training_seconds.append(time.perf_counter() - began)
    for example in unseen:
        picture = example.image
        truths = [
            item if structures else replace(item, label=k)
            for k, item in enumerate(example.objects, 1)
        ]
        starts, pins = (
            list(_clicks(example, truths)) if clicks else None,
            np.empty((0, picture.ndim)),
        )
        for trial in trials:
            began, settings = (
                time.perf_counter(),
                (method.ways if method else CONTOURS)[trial.way](),
            )
            try:
                result = yield from segment_frame(body, picture, starts, settings, pins)
            except ValueError:  # a method that gives up on an image has missed its objects
                result = Result(picture.shape, ())
            trial.seconds.append(time.perf_counter() - began)
            found = {item.label: item for item in result.objects}
            if not (structures or clicks):
                matches = best_overlaps(result.objects, truths)
                found = {truths[k].label: result.objects[own] for k, own in matches.items()}
                if not report.is_partial:
                    trial.spurious.extend(set(result.objects) - set(found.values()))
            trial.cases.extend(
                Case(example, t, found.get(t.label), _score(t, found.get(t.label))) for t in truths
            )


def _clicks(example: Example, truths: Sequence[Object]) -> Iterator[Start]:
    """A click well inside each object, but not in its very middle."""
    random, picture = np.random.default_rng(0), example.image
    for item in without_overlap(list(truths)):
        if item.mask.any():
            shape = SignedDistance.of(item, picture.spacing)
            deep = np.argwhere(shape.phi <= 0.5 * shape.phi.min())
            pixel = deep[random.integers(len(deep))]
            yield Start(
                click(item.label, shape.grid.positions(pixel) / picture.spacing, picture.shape),
                picture.spacing,
            )


def _score(truth: Object, found: Object | None) -> float:
    if truth.points is not None:
        points = 0 if found is None or found.points is None else found.points
        return float(np.nanmean(np.linalg.norm(truth.points - points, axis=1)))
    if found is None:
        return 0.0
    return float(
        2 * (found.within(truth.box) & truth.mask).sum() / (found.mask.sum() + truth.mask.sum())
    )
