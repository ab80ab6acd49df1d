"""What a project remembers besides its outlines and its model."""

import json
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, Literal

from ..batch.folder import read_json
from ..files.safety import write_text

type Kind = Literal["instances", "structures", "landmarks"]


@dataclass
class ProjectSettings:
    """Paths are as seen from the project's folder, and empty if there are none.

    kind
        What each image shows: any number of objects, each structure once, or one set of landmarks.
    names
        Of the classes or, in the order of their labels from 1, of the structures.
    layout
        The arguments of ``Layout`` that the user gave.
    pattern, table
        As for ``Metadata``.
    more_images, more_labels
        Folders of further examples.
    current
        The name of the record of the image that was open last.
    examples
        A key for each example, in the order in which they came. It keeps the same ones held out.
    """

    images: str
    kind: Kind = "instances"
    names: list[str] = field(default_factory=list)
    layout: dict[str, Any] = field(default_factory=dict)
    pattern: str = ""
    table: str = ""
    more_images: str = ""
    more_labels: str = ""
    current: str = ""
    examples: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, path: Path) -> ProjectSettings | None:
        """None if the file is missing or damaged."""
        stored = read_json(path)
        if "images" not in stored:
            return None
        return cls(**{own.name: stored[own.name] for own in fields(cls) if own.name in stored})

    def write(self, path: Path) -> None:
        write_text(path, json.dumps(asdict(self), indent=1))
