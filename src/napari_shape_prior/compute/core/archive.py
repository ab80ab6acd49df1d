"""The named values that a saved model consists of. Each model class writes and checks its own."""

from typing import Any

import numpy as np

from .runtime import Array

type Value = Array | str | float | int | bool | None
_KINDS = {float: "f", int: "iu"}


class DamagedModel(ValueError):
    """A value of a saved model is missing, or has the wrong type or shape."""


class Archive:
    """A flat mapping from names such as ``classes/0/label`` to arrays, numbers and text.

    ``archive / "classes"`` is a view of the values whose names begin with ``classes/``.
    """

    def __init__(self, values: dict[str, Value] | None = None, prefix: str = "") -> None:
        self.values = {} if values is None else values
        self._prefix = prefix

    def __truediv__(self, name: str | int) -> Archive:
        return Archive(self.values, f"{self._prefix}{name}/")

    def put(self, **values: Any) -> None:
        """Store values. NumPy's scalars become Python's, and a None is left out."""
        for name, value in values.items():
            if value is not None:
                plain = value.item() if isinstance(value, np.generic) else value
                self.values[self._prefix + name] = plain

    def names(self) -> list[str]:
        """The names in this view, without its prefix."""
        start = len(self._prefix)
        return [name[start:] for name in self.values if name.startswith(self._prefix)]

    def has(self, name: str) -> bool:
        """Whether there is a value, or a group of values, of this name."""
        return self._prefix + name in self.values or bool((self / name).names())

    def parts(self, name: str) -> list[Archive]:
        """The views ``name/0``, ``name/1`` and so on, as far as they exist."""
        group = self / name
        count = len({key.split("/")[0] for key in group.names()})
        return [group / number for number in range(count)]

    def _get(self, name: str, *kinds: type) -> Any:
        value = self.values.get(self._prefix + name)
        self.require(type(value) in kinds, name)
        return value

    def require(self, condition: bool | np.bool_, name: str) -> None:
        if not condition:
            raise DamagedModel(f"{self._prefix}{name} is missing or invalid")

    def text(self, name: str) -> str:
        return self._get(name, str)

    def flag(self, name: str) -> bool:
        return self._get(name, bool)

    def integer(self, name: str) -> int:
        return self._get(name, int)

    def number(self, name: str) -> float:
        return float(self._get(name, float, int))

    def optional_number(self, name: str) -> float | None:
        return self.number(name) if self.has(name) else None

    def array(self, name: str, *shape: int | None, of: type = float) -> Array:
        """An array of floats or of integers. A length of None in ``shape`` may be anything."""
        array = self._get(name, np.ndarray)
        lengths_agree = all(wanted in (None, found) for wanted, found in zip(shape, array.shape))
        self.require(
            array.dtype.kind in _KINDS[of] and array.ndim == len(shape) and lengths_agree, name
        )
        return array

    def any_array(self, name: str) -> Array:
        return self._get(name, np.ndarray)

    def indices(self, name: str, *shape: int | None, below: int) -> Array:
        """An array of integers that are valid indices into something of length ``below``."""
        array = self.array(name, *shape, of=int)
        self.require(((array >= 0) & (array < below)).all(), name)
        return array

    def check_recipe(self, recipe: str) -> None:
        """Weights mean nothing without the features that they were trained on."""
        if (found := self.text("recipe")) != recipe:
            raise ValueError(
                f"it uses features of the kind {found!r}, which this version of "
                "napari-shape-prior does not know. Upgrade to open it."
            )
