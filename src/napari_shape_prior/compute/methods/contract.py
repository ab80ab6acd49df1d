"""What a method that learns from examples must provide."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self

from ..appearance.training import EncoderSource
from ..core.archive import Archive
from ..core.examples import Example
from ..core.image import Image
from ..core.progress import Solver
from ..core.report import Report
from ..core.results import Object, Result
from ..core.runtime import Array
from ..detection.model import Detector
from ..shapes.starts import Start


@dataclass(frozen=True)
class Tiling:
    """How a large image may be cut up. Lengths are in the model's pixels.

    ``step`` is the finest that the method looks at, and ``margin`` how far an object and its
    context reach. ``overlapping`` says whether objects may share pixels.
    """

    step: float
    margin: float
    overlapping: bool


class Estimator(Protocol):
    """What a method has learned. ``options`` are of the classes that the registry lists for it."""

    @classmethod
    def train(
        cls, examples: Sequence[Example], structures: bool, options: Any, encoder: EncoderSource
    ) -> Solver[tuple[Self, Report]]:
        """Learn from examples, whose label values name ``structures`` or else instances."""

    def segment(
        self, image: Image, starts: Sequence[Start] | None, options: Any, pins: Array
    ) -> Solver[Result]:
        """Outline the object at each start, or without starts all that are found.

        Each object's ``fit`` says how well the image supports it, on the scale of the report's.
        """

    def quick(self, options: Any) -> Any:
        """Options that segment well enough to compare two views of an image, in less time."""

    def score(self, image: Image, objects: Sequence[Object]) -> list[Object]:
        """Outlines from anywhere with their scores, or as they are if the method has none."""

    @property
    def detector(self) -> Detector | None:
        """What it finds objects with, if it has such a thing."""

    @property
    def tiling(self) -> Tiling | None:
        """None if the method must see a whole image at once."""

    @property
    def gives_landmarks(self) -> bool:
        """Whether its objects are landmarks with no outline."""

    def write(self, archive: Archive) -> None: ...

    @classmethod
    def read(cls, archive: Archive, ndim: int) -> Self: ...
