"""What a results folder remembers about each image, so that a run redoes only what changed."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from ..files.folders import in_natural_order
from ..files.safety import write_text


@dataclass(frozen=True)
class Record:
    """``inputs`` are the digests of the image, starts and model, with the settings.

    ``written`` are the digests of the label files that we wrote, the current one first; a file
    with any other has been corrected by hand. ``measured`` is the digest that ``rows`` describe.
    ``accepted`` are the labels that a reviewer approved.
    """

    image: str
    result: str
    inputs: dict[str, Any]
    written: list[str]
    measured: str
    rows: list[dict[str, Any]]
    problems: list[str]
    landmarks: str = ""
    accepted: list[int] = field(default_factory=list)

    @property
    def layout(self) -> dict[str, Any]:
        """What the user said about the image's axes."""
        return {name: self.inputs["settings"].get(name) for name in ("spacing", "axes", "channels")}

    @property
    def is_reviewed(self) -> bool:
        return bool(self.accepted) or self.measured not in self.written

    def write(self, path: Path) -> None:
        write_text(path, json.dumps(asdict(self), indent=1))


def record_path(folder: Path, stem: str) -> Path:
    return folder / "records" / f"{stem}.json"


def records_in(folder: Path) -> Iterator[Record]:
    """One at a time, in the order of their images."""
    paths = sorted(folder.glob("records/*.json"), key=lambda path: in_natural_order(path.name))
    return filter(None, map(read_record, paths))


def read_record(path: Path) -> Record | None:
    """The record in a file, or None if it is missing or damaged."""
    try:
        return Record(**json.loads(path.read_text("utf-8")))
    except (OSError, ValueError, TypeError):
        return None


def digest(path: Path | None) -> str:
    """Of a file's contents; of the names, sizes and times in a Zarr folder; empty for nothing."""
    if path is None or not path.exists():
        return ""
    if path.is_dir():
        entries = sorted(
            (str(p.relative_to(path)), p.stat().st_size, p.stat().st_mtime_ns)
            for p in path.rglob("*")
        )
        return hashlib.sha256(repr(entries).encode()).hexdigest()
    with path.open("rb") as file:
        own = hashlib.file_digest(file, "sha256").hexdigest()
    detached = path.suffix.lower() in (".mhd", ".nhdr")
    pixels = [path.with_suffix(suffix) for suffix in (".raw", ".zraw", ".raw.gz")] * detached
    return own + "".join(map(digest, pixels))
