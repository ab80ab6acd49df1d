"""Every option with its default, range and help. Panels and the command line derive from these."""

from collections.abc import Sequence
from dataclasses import Field, dataclass, field, fields
from numbers import Real
from typing import Any, Self


def option(
    default: Any,
    label: str,
    explanation: str,
    *,
    within: tuple[float, float] | None = None,
    choices: tuple[str, ...] | None = None,
    basic: bool = False,
) -> Any:
    """Declare an option. A panel shows the ``basic`` ones and folds the rest away."""
    described = {"label": label, "help": explanation, "within": within, "choices": choices}
    return field(default=default, metadata={**described, "basic": basic})


@dataclass(frozen=True, kw_only=True)
class Options:
    def __post_init__(self) -> None:
        for declared in fields(self):
            _check(declared, getattr(self, declared.name))

    @classmethod
    def of(cls, settings: dict[str, Any]) -> Self:
        """Options from keyword arguments, with an error that lists the known ones."""
        known = [declared.name for declared in fields(cls)]
        if unknown := [name for name in settings if name not in known]:
            raise TypeError(f"There is no option {unknown[0]!r} here. Use: {', '.join(known)}.")
        return cls(**settings)

    @classmethod
    def sharing(cls, settings: dict[str, Any]) -> Self:
        """The defaults, but for those of another method's settings that apply here too."""
        known = {declared.name for declared in fields(cls)}
        return cls(**{name: value for name, value in settings.items() if name in known})


def _check(declared: Field[Any], value: Any) -> None:
    choices, within = declared.metadata["choices"], declared.metadata["within"]
    if choices and value not in choices:
        raise ValueError(f"{declared.name} is {value!r}; choose one of {', '.join(choices)}.")
    if within:
        # Options that may vary along a curve take a sequence.
        values = list(value) if declared.type is not int and hasattr(value, "__len__") else [value]
        if not values or not all(
            isinstance(v, Real) and within[0] <= v <= within[1] for v in values
        ):
            raise ValueError(
                f"{declared.name} is {value!r}; give a number from {within[0]} to {within[1]}."
            )


@dataclass(frozen=True, kw_only=True)
class EmbeddingOptions(Options):
    metric: str = option(
        "sobolev",
        "Shape distance",
        "How shapes are compared: the W^{1,2} norm of their distance functions, the area that "
        "they do not share, or the Hausdorff distance.",
        choices=("sobolev", "symmetric-difference", "hausdorff"),
    )
    dimension: int = option(
        0, "Dimensions", "Dimensions of the embedding; 0 takes them from the data.", within=(0, 6)
    )
    neighbours: int = option(
        0, "Neighbours", "Neighbours of each example; 0 takes them from the data.", within=(0, 200)
    )
    kernel_width: float = option(
        0.0,
        "Kernel width",
        "Width of the Gaussian weights, as a shape distance; 0 takes it from the data.",
        within=(0, 100),
    )


@dataclass(frozen=True, kw_only=True)
class TrainingOptions(Options):
    label_values: str = option(
        "auto",
        "Label values are",
        "Whether a value names a recurring structure (1 = left lung), an arbitrary instance "
        "(nucleus 57) or a class of many objects (2 = dead cells). "
        "Auto works it out from the examples.",
        choices=("auto", "structures", "instances", "classes"),
        basic=True,
    )
    outlined: str = option(
        "auto",
        "Outlined objects",
        "Whether all objects in the examples are outlined, so that the rest is background, or only "
        "some. Auto works it out from the examples.",
        choices=("auto", "all", "some"),
        basic=True,
    )
    label_table: str = option(
        "",
        "Label table",
        "A file from ITK-SNAP, FreeSurfer or Slicer that names the label values.",
    )


@dataclass(frozen=True, kw_only=True)
class DeviceOptions(Options):
    device: str = option(
        "cpu",
        "Device",
        "Where the network runs: on the processor, an NVIDIA GPU (cuda) or an Apple GPU (mps).",
        choices=("cpu", "cuda", "mps"),
    )


@dataclass(frozen=True, kw_only=True)
class AppearanceOptions(DeviceOptions):
    appearance: str = option(
        "network",
        "Appearance",
        "A network with a pretrained encoder, which is downloaded once. Filters need no download "
        "and train in seconds, but suit only objects that stand out well. With filters, atlases "
        "go by the intensities alone.",
        choices=("network", "filters"),
    )
    steps: int = option(
        900,
        "Training steps",
        "How long the network trains. More steps take longer, and help with difficult images.",
        within=(10, 100_000),
    )
    encoder: str = option(
        "",
        "Encoder folder",
        "A folder with the encoder's model.safetensors, for a computer that cannot download it.",
    )


@dataclass(frozen=True, kw_only=True)
class ManifoldOptions(EmbeddingOptions, AppearanceOptions, TrainingOptions):
    """For training a manifold with its appearance."""


@dataclass(frozen=True, kw_only=True)
class ProjectionOptions(Options):
    projection: str = option(
        "local",
        "Projection",
        "Local blends and bends nearby examples of the manifold to fit what is visible. "
        "Paper takes the weighted mean of a Delaunay simplex in the embedding.",
        choices=("local", "paper"),
    )


def _force(*choices: str) -> Any:
    return option(
        "auto",
        "Follow",
        "What moves the outline when there is no model. Auto takes the local region term, or "
        "edges if the object is no brighter or darker than its surroundings. Region is Chan and "
        "Vese's term, and local-region allows for uneven lighting. Edges is the geodesic contour. "
        "For level sets, front spreads until it meets edges. For snakes, edge-distance and gvf "
        "(gradient vector flow) reach farther than edges, and ridges are lines.",
        choices=("auto", "region", "local-region", "edges", *choices),
        basic=True,
    )


@dataclass(frozen=True, kw_only=True)
class ContourOptions(DeviceOptions, ProjectionOptions):
    force: str = _force()
    smoothing: float = option(
        1.0, "Smoothing", "Higher values give rounder outlines.", within=(0, 20), basic=True
    )
    prior: float = option(
        1.0,
        "Shape prior",
        "How much a model's shapes count; 1 is the weight that training found.",
        within=(0, 10),
        basic=True,
    )
    balloon: float = option(
        0.0, "Balloon", "A steady push outwards, or inwards if negative.", within=(-1, 1)
    )
    edge_scale: float = option(
        1.5, "Edge scale", "The blur under edges and ridges, in pixels.", within=(0.5, 50)
    )
    begin: str = option(
        "grown",
        "Begin",
        "Grown first spreads each start by fast marching, or searches with the model. As-drawn "
        "sets out from the start itself.",
        choices=("grown", "as-drawn"),
    )
    search: bool = option(
        True,
        "Search for shapes",
        "With a model, try the examples' shapes where objects cross, merge or are hidden. "
        "Without it, segmenting is faster.",
    )


@dataclass(frozen=True, kw_only=True)
class LevelSetOptions(ContourOptions):
    force: str = _force("front")
    topology: str = option(
        "free",
        "Topology",
        "Free lets an outline split and open holes. Keep preserves the pieces and holes of each "
        "start. Merge also joins objects that meet.",
        choices=("free", "keep", "merge"),
        basic=True,
    )


@dataclass(frozen=True, kw_only=True)
class SnakeOptions(ContourOptions):
    force: str = _force("edge-distance", "gvf", "ridges")
    elasticity: float | Sequence[float] = option(
        1.0, "Elasticity", "How strongly the curve resists stretching.", within=(0, 1000)
    )
    stiffness: float | Sequence[float] = option(
        1.0, "Stiffness", "How strongly the curve resists bending.", within=(0, 1000)
    )
    ends: str = option(
        "fixed",
        "Ends",
        "Whether the ends of an open curve stay, or run on to the tips of the line.",
        choices=("fixed", "free"),
        basic=True,
    )


@dataclass(frozen=True, kw_only=True)
class AtlasTrainingOptions(AppearanceOptions, TrainingOptions):
    learn_correction: bool = option(
        True, "Learn a correction", "Learn the systematic errors of fusion by leaving atlases out."
    )


@dataclass(frozen=True, kw_only=True)
class FusionOptions(Options):
    fusion: str = option(
        "joint",
        "Fusion",
        "How votes are combined: by majority; weighted by each whole image's likeness (global) or "
        "each patch's (weighted); by STAPLE; by patches with a Potts prior; or jointly, allowing "
        "for errors that atlases share.",
        choices=("majority", "global", "weighted", "staple", "patch", "joint"),
        basic=True,
    )
    patch_radius: int = option(
        2, "Patch radius", "Of the patches that are compared, in pixels.", within=(1, 8)
    )
    search_radius: int = option(
        3, "Search radius", "How far to look for a better matching patch, in pixels.", within=(0, 8)
    )


@dataclass(frozen=True, kw_only=True)
class AtlasOptions(DeviceOptions, FusionOptions):
    atlases: int = option(
        20,
        "Atlases used",
        "How many of the most similar atlases vote.",
        within=(1, 500),
        basic=True,
    )
    registration: str = option(
        "deformable",
        "Registration",
        "Affine is quicker, and less exact.",
        choices=("deformable", "affine"),
    )
    any_pose: bool = option(
        True,
        "Try all poses",
        "If the atlases match poorly, look for the anatomy turned or mirrored in every way.",
    )
    correct: bool = option(
        True, "Correct", "Apply what training learned: the correction, and the network's own vote."
    )


@dataclass(frozen=True, kw_only=True)
class AsmTrainingOptions(AppearanceOptions, TrainingOptions):
    modes: int = option(
        0, "Modes", "Modes of variation to keep; 0 keeps 99.5% of the variance.", within=(0, 500)
    )


@dataclass(frozen=True, kw_only=True)
class AsmOptions(DeviceOptions):
    appearance: str = option(
        "auto",
        "Appearance",
        "Learned local appearance, or Mahalanobis profiles. Auto takes the one that did better "
        "on held-out examples.",
        choices=("auto", "learned", "profiles"),
    )


def spacing_in(text: str) -> Any:
    """A typed spacing as ``numbers_in`` gives it, or as it is if it ends in a unit."""
    return text.strip() if text.strip()[-1:].isalpha() else numbers_in(text)


def numbers_in(text: str, kind: type = float) -> Any:
    """One number or a list of them, as typed with commas or spaces between; None for no text."""
    try:
        values = [kind(part) for part in text.replace(",", " ").split()]
    except ValueError:
        raise ValueError(f"{text!r} is no list of numbers. Type, for example, 2, 1, 1.") from None
    return values[0] if len(values) == 1 else values or None
