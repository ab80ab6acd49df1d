"""The methods that learn from examples. Importing this costs nothing, so that help is quick."""

from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING

from ..core.options import (
    AsmOptions,
    AsmTrainingOptions,
    AtlasOptions,
    AtlasTrainingOptions,
    LevelSetOptions,
    ManifoldOptions,
    Options,
    SnakeOptions,
    TrainingOptions,
)

if TYPE_CHECKING:
    from .contract import Estimator

CONTOURS: dict[str, type[Options]] = {"level-set": LevelSetOptions, "snake": SnakeOptions}
PLANAR_WAYS = frozenset({"snake"})
"""The ways of segmenting that cannot take a volume."""


@dataclass(frozen=True)
class Method:
    """``folder`` holds a module ``method``, whose ``ESTIMATOR`` is the class of what it learns.

    ``ways`` names the ways in which its models segment, the default first, with their options.
    The flags say whether it can learn instances besides structures, and landmarks besides masks.
    """

    name: str
    folder: str
    summary: str
    training: type[TrainingOptions]
    ways: dict[str, type[Options]]
    learns_instances: bool = True
    learns_landmarks: bool = False

    @property
    def estimator(self) -> type[Estimator]:
        return import_module(f"{__package__}.{self.folder}.method").ESTIMATOR


METHODS = {
    method.name: method
    for method in (
        Method(
            "manifold",
            "shape_contour",
            "A shape manifold and a network, for the level set and the snake.",
            ManifoldOptions,
            CONTOURS,
        ),
        Method(
            "asm",
            "asm",
            "An active shape model, from masks or landmarks.",
            AsmTrainingOptions,
            {"asm": AsmOptions},
            learns_landmarks=True,
        ),
        Method(
            "atlas",
            "atlas",
            "Labelled scans, for multi-atlas fusion.",
            AtlasTrainingOptions,
            {"atlas": AtlasOptions},
            learns_instances=False,
        ),
    )
}


def method_named(name: str) -> Method:
    if name not in METHODS:
        raise ValueError(f"There is no method {name!r}. Choose one of: {', '.join(METHODS)}.")
    return METHODS[name]
