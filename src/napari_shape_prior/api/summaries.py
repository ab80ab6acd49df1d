"""The sentences in which training says what it made of the examples, and how good the model is."""

from collections.abc import Iterator, Sequence

import numpy as np

from ..compute.core.examples import Example
from ..compute.core.report import Report

_MAX_NAMED = 3
_MIN_EXAMPLES = 3
"""Of fewer examples, none can be said to differ from the rest."""
_DISAGREEMENT, _MIN_GAP = 1.5, 0.05
"""An example is named if its error, one less its Dice, is this many times the median's, and larger
by at least this much."""


def classes_sentence(classes: Sequence[str], accuracy: float, is_useless: bool) -> str:
    listed = ", ".join(classes)
    if is_useless:
        return (
            f"Label values ({listed}) each mark many objects, but held-out ones are told apart "
            f"hardly better than by chance ({accuracy:.0%}), so they are taken for instances."
        )
    scored = f"; {accuracy:.0%} of held-out objects get the right one" if accuracy > 0 else ""
    return f"Label values are classes ({listed}){scored}."


def report_sentences(
    report: Report, examples: Sequence[Example], structures: bool, outlined: str
) -> Iterator[str]:
    """``outlined`` is the option of that name."""
    if not examples[0].has_image:
        return
    yield from _coverage_sentences(report, examples, structures, outlined)
    scores = report.scores
    if "landmark_error_px" in scores:
        yield (
            f"On {scores['objects']} held-out specimen(s), the mean landmark error is "
            f"{scores['landmark_error_px']:.1f} pixels."
        )
    elif scores:
        yield (
            f"On {scores['objects']} held-out object(s), with no starts: "
            f"Dice {scores['dice']:.2f}, and {scores['found']:.0%} found."
        )
    else:
        yield "There are too few examples to hold some out, so the model's accuracy is unknown."
    if len(report.agreement) >= _MIN_EXAMPLES:
        median = float(np.median(list(report.agreement.values())))
        worst = sorted(report.agreement.items(), key=lambda pair: pair[1])[:_MAX_NAMED]
        if named := [
            f"{examples[k].name} ({dice:.2f})"
            for k, dice in worst
            if 1 - dice > _DISAGREEMENT * (1 - median) and dice < median - _MIN_GAP
        ]:
            yield (
                f"These examples disagree most with the rest, whose Dice is {median:.2f}: "
                f"{', '.join(named)}."
            )


def _coverage_sentences(
    report: Report, examples: Sequence[Example], structures: bool, outlined: str
) -> Iterator[str]:
    if report.is_partial:
        yield "Only some objects are outlined, so the rest is unknown, not background."
    elif not structures:
        yield "All objects are taken to be outlined."
    if sparse := sum(example.coverage.slices is not None for example in examples):
        yield f"In {sparse} volume(s) only some slices are outlined; the others were interpolated."
    if outlined == "all":
        return
    if blank := sum(not example.objects for example in examples):
        yield f"{blank} image(s) have no outlines, and are not taken to be empty."
    values = {item.label for example in examples for item in example.objects}
    if structures and (lacking := sum(0 < len(e.objects) < len(values) for e in examples)):
        yield f"{lacking} image(s) lack a structure, which is taken to be unknown there."
    if report.self_taught:
        yield f"The model also learned from {report.self_taught} objects that it found itself."
