"""A trained model, and its file: a zip of ``model.json`` and plain ``.npy`` arrays."""

import json
import types
import zipfile
from dataclasses import dataclass, field, fields, is_dataclass
from os import PathLike
from pathlib import Path
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np
from numpy.lib import format as npy

from ..compute.core.runtime import Array
from ..compute.methods.registry import METHODS
from .safety import check_size, reading, replacing

FORMAT = 1
SUFFIX = ".shapeprior"
_SIGNATURE = "napari-shape-prior model"
_MOST_JSON_BYTES = 64 << 20
_MOST_ARRAY_BYTES = 8 << 30


@dataclass(frozen=True, eq=False)
class Model:
    """What a method learned, as its ``body``, and what the examples were like.

    ``pixel`` is the examples' finest pixel size in ``unit``, or None if they had none, and
    ``spacing`` their spacing as multiples of it. ``direction`` holds the anatomical direction of
    their axes, if they had one. ``channels`` is 0 for a model trained on shapes alone.
    ``structures`` says whether label values name recurring structures, which ``names`` names.
    ``tps_scale`` is the SCALE of a TPS file, if all its specimens had the same.
    """

    method: str
    body: Any
    spacing: tuple[float, ...]
    pixel: float | None
    unit: str
    direction: Array | None
    channels: int
    structures: bool
    summary: str
    names: dict[int, str] = field(default_factory=dict)
    tps_scale: float | None = None

    @property
    def ndim(self) -> int:
        return len(self.spacing)

    def __repr__(self) -> str:
        return f"<{self.summary}>"

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model to one file, by convention ``*.shapeprior``."""
        check_destination(Path(path))
        arrays: list[Array] = []
        document = {"kind": _SIGNATURE, "format": FORMAT, "model": _encoded(self, arrays)}
        with replacing(Path(path)) as temporary, zipfile.ZipFile(temporary, "w") as archive:
            archive.writestr(zipfile.ZipInfo("model.json"), json.dumps(document, indent=1))
            for number, array in enumerate(arrays):
                entry = zipfile.ZipInfo(f"{number}.npy")
                entry.compress_type = (
                    zipfile.ZIP_STORED if array.dtype.kind == "f" else zipfile.ZIP_DEFLATED
                )
                with archive.open(entry, "w", force_zip64=True) as file:
                    npy.write_array(file, np.ascontiguousarray(array), allow_pickle=False)


def check_destination(path: Path) -> None:
    """A model replaces only a model, so that a slip of the hand costs no image."""
    if (
        path.exists()
        and path.suffix != SUFFIX
        and path.stat().st_size
        and not _begins_as_model(path)
    ):
        raise ValueError(f"{path} exists and is not a model. Save under another name, *{SUFFIX}.")


def _begins_as_model(path: Path) -> bool:
    with path.open("rb") as file:
        return b"model.json" in file.read(48)


def load(path: str | PathLike[str]) -> Model:
    """Open a saved model. No code in the file is run."""
    path = Path(path)
    with reading(path):
        if not _begins_as_model(path):
            raise ValueError("it is not a shape-prior model. Choose a file that training saved.")
        try:
            with zipfile.ZipFile(path) as archive:
                return _model_in(archive)
        except (zipfile.BadZipFile, EOFError, KeyError, TypeError, json.JSONDecodeError) as error:
            raise ValueError(
                "the model is truncated or damaged. Copy it again, or train anew."
            ) from error


def _model_in(archive: zipfile.ZipFile) -> Model:
    check_size((sum(entry.file_size for entry in archive.infolist()),), 1, _MOST_ARRAY_BYTES)
    if archive.getinfo("model.json").file_size > _MOST_JSON_BYTES:
        raise TypeError("description too large")
    document = json.loads(archive.read("model.json"))
    if not isinstance(document, dict) or document.get("kind") != _SIGNATURE:
        raise ValueError("it is not a shape-prior model. Choose a file that training saved.")
    if document["format"] > FORMAT or document["model"]["method"] not in METHODS:
        raise ValueError("a newer version of napari-shape-prior saved it. Upgrade to open it.")
    body = METHODS[document["model"]["method"]].code.Body
    return _decoded(Model, document["model"], archive, {"body": body})


def _encoded(value: Any, arrays: list[Array]) -> Any:
    if isinstance(value, np.ndarray):
        arrays.append(value)
        return f"{len(arrays) - 1}.npy"
    if is_dataclass(value):
        return {f.name: _encoded(getattr(value, f.name), arrays) for f in fields(value)}
    if isinstance(value, tuple):
        return [_encoded(part, arrays) for part in value]
    return value.item() if isinstance(value, np.generic) else value


def _decoded(
    kind: Any, value: Any, archive: zipfile.ZipFile, known: dict[str, Any] | None = None
) -> Any:
    """Rebuild a value of a declared type. The file never names a type."""
    parts = get_args(kind)
    if type(None) in parts:
        return None if value is None else _decoded(parts[0], value, archive)
    if isinstance(kind, type) and not isinstance(kind, types.GenericAlias) and is_dataclass(kind):
        hints = get_type_hints(kind) | (known or {})
        return kind(
            **{f.name: _decoded(hints[f.name], value[f.name], archive) for f in fields(kind)}
        )
    if get_origin(kind) is tuple:
        return tuple(_decoded(parts[0], part, archive) for part in value)
    if get_origin(kind) is dict:
        return {
            parts[0](key): _decoded(parts[1], part, archive) for key, part in dict(value).items()
        }
    if kind in (int, float, bool, str):
        if not isinstance(value, (int, float) if kind is float else kind):
            raise TypeError(f"{kind.__name__} expected")
        return kind(value)
    with archive.open(value) as file:
        npy.read_magic(file)
        shape, _, dtype = npy.read_array_header_1_0(file)
        if dtype.kind not in "biuf":
            raise TypeError("numbers expected")
        return np.frombuffer(bytearray(file.read()), dtype).reshape(shape)
