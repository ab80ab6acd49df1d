"""Objects of several classes, and the parts that lie within them, such as nuclei in cells."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from ..core.examples import Example
from ..core.results import Object, containers, overlapping_between, union

_MIN_NESTED = 0.7
"""A class is one of parts if this share of its objects lies within objects of other classes."""
_MIN_LINKED = 0.5
"""The share of a part that was found which must lie within an object that was found."""


def split_nested(examples: Sequence[Example]) -> tuple[list[Example], list[Example]]:
    """The examples with their whole objects, and with their parts if a class is one of parts.

    A whole object gets the pixels of its parts, which a label image cannot give to both.
    """
    within = [containers(example.objects) for example in examples]
    nested = Counter(e.objects[k].class_name for e, own in zip(examples, within) for k in own)
    counts = Counter(item.class_name for example in examples for item in example.objects)
    inner = {name for name, count in nested.items() if count >= _MIN_NESTED * counts[name]}
    if not inner:
        return list(examples), []
    wholes, parts = [], []
    for example, own in zip(examples, within):
        objects = example.objects
        filled = (
            union([item, *(objects[part] for part, whole in own.items() if whole == k)])
            for k, item in enumerate(objects)
            if item.class_name not in inner
        )
        wholes.append(replace(example, objects=tuple(filled)))
        parts.append(replace(example, objects=tuple(o for o in objects if o.class_name in inner)))
    return wholes, parts


def linked_parts(wholes: Sequence[Object], parts: Sequence[Object], base: int) -> list[Object]:
    """The parts that lie in one of ``wholes``, cut to it. ``base`` exceeds all labels of those.

    The largest part of object k gets the label ``base + k``, the next ``2 * base + k``, and so on.
    """
    owned: dict[int, Object] = {}  # each part, cut to its whole and with that one's label
    for first, second, shared in overlapping_between(wholes, parts):
        whole, part = wholes[first], parts[second]
        if shared > _MIN_LINKED * part.mask.sum():
            inside = part.mask & whole.within(part.box)
            owned[second] = replace(part, label=whole.label, mask=inside)
    taken: Counter[int] = Counter()
    linked = []
    for part in sorted(owned.values(), key=lambda item: -item.mask.sum()):
        taken[part.label] += 1
        linked.append(replace(part, label=taken[part.label] * base + part.label))
    return linked
