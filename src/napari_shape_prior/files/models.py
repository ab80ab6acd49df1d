"""A trained model, and its file: a zip of a flat ``model.json`` and named ``.npy`` arrays."""

import json
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from ..compute.appearance.object_classes import ObjectClassifier
from ..compute.core.archive import Archive, DamagedModel, Value
from ..compute.core.image import Image
from ..compute.core.results import Object, View
from ..compute.core.runtime import Array
from ..compute.methods.contract import Estimator
from ..compute.methods.registry import METHODS
from ..compute.pipeline.familiarity import Familiarity
from ..compute.pipeline.views import in_view
from .migrations import from_format_1
from .safety import check_size, reading, replacing

FORMAT = 2
SUFFIX = ".shapeprior"
_SIGNATURE = "napari-shape-prior model"
_HEADER = "model.json"
_MAX_JSON_BYTES = 64 << 20
_MAX_ARRAY_BYTES = 8 << 30
_FOREIGN = "it is not a shape-prior model. Choose a file that training saved."
_NEWER = "a newer version of napari-shape-prior saved it. Upgrade to open it."
_CURE = "Copy it again, or train anew."
_UNREADABLE = zipfile.BadZipFile, zlib.error, EOFError, json.JSONDecodeError, LookupError, TypeError


@dataclass(frozen=True, eq=False)
class Model:
    """What a method learned, as its ``body``, and what the examples were like.

    ``pixel`` is the examples' finest pixel size in ``unit``, or None if they had none, and
    ``spacing`` their spacing as multiples of it. ``direction`` holds the anatomical direction of
    their axes, if they had one. ``channels`` is 0 for a model trained on shapes alone.
    ``structures`` says whether label values name recurring structures, which ``names`` names.
    ``tps_scale`` is the SCALE of a TPS file, if all its specimens had the same.

    ``scores`` are those of held-out examples, and ``familiar`` is None if there were none. Objects
    get their class from the ``classifier``, or else all have ``class_name``. ``parts`` is the model
    of what lies within them, such as nuclei in cells.
    """

    method: str
    body: Estimator
    spacing: tuple[float, ...]
    pixel: float | None
    unit: str
    direction: Array | None
    channels: int
    structures: bool
    summary: str
    names: dict[int, str] = field(default_factory=dict)
    tps_scale: float | None = None
    scores: dict[str, float] = field(default_factory=dict)
    familiar: Familiarity | None = None
    class_name: str = ""
    classifier: ObjectClassifier | None = None
    parts: Model | None = None

    @property
    def ndim(self) -> int:
        return len(self.spacing)

    @property
    def classes(self) -> tuple[str, ...]:
        """The names of the classes of its objects, without those of their parts."""
        if self.classifier is not None:
            return self.classifier.names
        return (self.class_name,) if self.class_name else ()

    def __repr__(self) -> str:
        return f"<{self.summary}>"

    def judged(self, image: Image, objects: Sequence[Object], view: View) -> list[Object]:
        """Objects as the body gave them, with their class and with ``fit`` on its common scale."""
        seen = in_view(image, replace(view, mirrored=()))
        if self.familiar is not None:
            pixel_volume = seen.spacing.prod()
            objects = [self.familiar.scale.applied(item, pixel_volume) for item in objects]
        if self.classifier is not None:
            return self.classifier.classified(seen, objects)
        return [replace(item, class_name=self.class_name or item.class_name) for item in objects]

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model to one file, by convention ``*.shapeprior``."""
        check_destination(Path(path))
        archive = Archive()
        archive.put(kind=_SIGNATURE, format=FORMAT, version=version("napari-shape-prior"))
        self._write(archive)
        arrays = {k: v for k, v in archive.values.items() if isinstance(v, np.ndarray)}
        header = {k: v for k, v in archive.values.items() if k not in arrays}
        with replacing(Path(path)) as temporary, zipfile.ZipFile(temporary, "w") as zipped:
            zipped.writestr(zipfile.ZipInfo(_HEADER), json.dumps(header, indent=1))
            for name, array in arrays.items():
                entry = zipfile.ZipInfo(f"{name}.npy")
                if array.dtype.kind != "f":  # floats hardly compress
                    entry.compress_type = zipfile.ZIP_DEFLATED
                with zipped.open(entry, "w", force_zip64=True) as file:
                    npy.write_array(file, np.ascontiguousarray(array), allow_pickle=False)

    def _write(self, archive: Archive) -> None:
        archive.put(method=self.method, summary=self.summary, structures=self.structures)
        archive.put(spacing=np.array(self.spacing, float), pixel=self.pixel, unit=self.unit)
        archive.put(direction=self.direction, channels=self.channels, tps_scale=self.tps_scale)
        (archive / "names").put(**{str(label): name for label, name in self.names.items()})
        archive.put(class_name=self.class_name or None)
        (archive / "held_out").put(**self.scores)
        self.body.write(archive / "body")
        if self.familiar is not None:
            self.familiar.write(archive / "familiar")
        if self.classifier is not None:
            self.classifier.write(archive / "classifier")
        if self.parts is not None:
            self.parts._write(archive / "parts")

    @classmethod
    def _read(cls, archive: Archive) -> Model:
        method = archive.text("method")
        spacing = archive.array("spacing", None)
        names, held_out, has = archive / "names", archive / "held_out", archive.has
        ndim = len(spacing)
        archive.require(ndim in (2, 3) and (spacing > 0).all(), "spacing")
        if method not in METHODS:
            raise ValueError(_NEWER)
        return cls(
            method=method,
            body=METHODS[method].estimator.read(archive / "body", ndim),
            spacing=tuple(spacing.tolist()),
            pixel=archive.optional_number("pixel"),
            unit=archive.text("unit"),
            direction=archive.array("direction", ndim, ndim) if archive.has("direction") else None,
            channels=archive.integer("channels"),
            structures=archive.flag("structures"),
            summary=archive.text("summary"),
            names={int(label): names.text(label) for label in names.names()},
            tps_scale=archive.optional_number("tps_scale"),
            scores={name: held_out.number(name) for name in held_out.names()},
            familiar=Familiarity.read(archive / "familiar") if has("familiar") else None,
            class_name=archive.text("class_name") if has("class_name") else "",
            classifier=ObjectClassifier.read(archive / "classifier") if has("classifier") else None,
            parts=cls._read(archive / "parts") if has("parts") else None,
        )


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
            raise ValueError(_FOREIGN)
        try:
            with zipfile.ZipFile(path) as zipped:
                return Model._read(Archive(_values_in(zipped)))
        except DamagedModel as error:
            raise ValueError(f"the model is damaged: {error}. {_CURE}") from error
        except _UNREADABLE as error:
            raise ValueError(f"the model is truncated or damaged. {_CURE}") from error


def _values_in(zipped: zipfile.ZipFile) -> dict[str, Value]:
    """All that a file holds, in the present format."""
    check_size((sum(entry.file_size for entry in zipped.infolist()),), 1, _MAX_ARRAY_BYTES)
    if zipped.getinfo(_HEADER).file_size > _MAX_JSON_BYTES:
        raise DamagedModel("the header is too large")
    header = json.loads(zipped.read(_HEADER))
    if not isinstance(header, dict) or header.get("kind") != _SIGNATURE:
        raise ValueError(_FOREIGN)
    if header["format"] > FORMAT:
        raise ValueError(_NEWER)
    arrays = {name: _array_in(zipped, name) for name in zipped.namelist() if name.endswith(".npy")}
    if header["format"] == 1:
        try:
            return from_format_1(header["model"], arrays)
        except ValueError as error:  # NumPy's, for a value that is not what its name says
            raise DamagedModel("a value has the wrong type or shape") from error
    return header | {name.removesuffix(".npy"): array for name, array in arrays.items()}


def _array_in(zipped: zipfile.ZipFile, name: str) -> Array:
    """Unlike ``numpy.load``, this allocates no more than the entry holds, whatever it claims."""
    with zipped.open(name) as file:
        npy.read_magic(file)
        shape, _, dtype = npy.read_array_header_1_0(file)
        if dtype.kind not in "biuf":
            raise DamagedModel(f"{name} does not hold numbers")
        return np.frombuffer(bytearray(file.read()), dtype).reshape(shape)
