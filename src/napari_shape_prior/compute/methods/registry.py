"""The methods that learn from examples. Importing this costs nothing, so that help is quick."""

from dataclasses import dataclass
from importlib import import_module
from types import ModuleType
from typing import Any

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

CONTOURS: dict[str, type[Options]] = {"level-set": LevelSetOptions, "snake": SnakeOptions}


@dataclass(frozen=True)
class Method:
    """A folder of ``compute`` whose ``method`` module has ``Body``, ``train`` and ``segment``.

    ``ways`` names the ways in which its models segment, the default first, with their options.
    """

    name: str
    summary: str
    training: type[TrainingOptions]
    ways: dict[str, type[Options]]

    @property
    def code(self) -> ModuleType:
        return import_module(f"{__package__}.{self.name}.method")


METHODS = {
    method.name: method
    for method in (
        Method(
            "manifold",
            "A shape manifold, for the level set and the snake.",
            ManifoldOptions,
            CONTOURS,
        ),
        Method(
            "asm",
            "An active shape model, from masks or landmarks.",
            AsmTrainingOptions,
            {"asm": AsmOptions},
        ),
        Method(
            "atlas",
            "Labelled scans, for multi-atlas fusion.",
            AtlasTrainingOptions,
            {"atlas": AtlasOptions},
        ),
    )
}


def method_named(name: str) -> Method:
    if name not in METHODS:
        raise ValueError(f"There is no method {name!r}. Choose one of: {', '.join(METHODS)}.")
    return METHODS[name]


def segment_with(
    method: Method | None, body: Any, image: Any, starts: Any, options: Any, pins: Any
) -> Any:
    """The solver of a method for one image, or with None that of contours without a model."""
    if method is None:
        return import_module(f"{__package__}.contours.solve").segment(image, starts, options, pins)
    return method.code.segment(image, body, starts, options, pins)
