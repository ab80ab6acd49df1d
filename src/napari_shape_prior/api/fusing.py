"""Fuse several label images of one grid, and look into a multi-atlas result."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from ..compute.core.options import FusionOptions
from ..compute.core.orientation import Reorientation
from ..compute.core.progress import finish
from ..compute.core.results import Result
from ..compute.core.runtime import Array, floats
from ..compute.methods.atlas.fusion import NEEDS_IMAGES, fuse
from ..compute.methods.atlas.library import grey
from ..compute.methods.atlas.method import AtlasDetails, result_of
from .images import Layout, source_of
from .marks import grid_for, labels_on
from .opening import as_raster


@dataclass(frozen=True, eq=False)
class Fusion(Result):
    """The result of fusing raters or atlases. ``turn`` takes its details to the image's axes."""

    turn: Reorientation | None = None

    @classmethod
    def of(cls, result: Result, turn: Reorientation | None = None) -> Fusion:
        return cls(**{f.name: getattr(result, f.name) for f in fields(Result)}, turn=turn)

    def _whole(self, part: Array, fill: float = 0) -> Array:
        out = np.full(self.turn.shape if self.turn else self.shape, fill, part.dtype)
        out[self.details.box] = part
        return self.turn.array(out) if self.turn else out

    @property
    def uncertainty(self) -> Array:
        """One less the probability of the label that won."""
        return self.maps["uncertainty"]

    def probability(self, label: int) -> Array:
        """The probability of a label value everywhere; 0 is the background."""
        values = self.details.values.tolist()
        if label not in values:
            raise ValueError(f"There is no label {label}. The values are {values}.")
        return self._whole(self.details.fused.posteriors.of(values.index(label)), label == 0)

    @property
    def performance(self) -> Array | None:
        """From STAPLE, as (raters, values): how often each is right where the truth is that value.

        For masks, column 0 is the specificity and column 1 the sensitivity.
        """
        confusion = self.details.fused.confusion
        return None if confusion is None else np.diagonal(confusion, axis1=1, axis2=2)

    @property
    def atlas_fits(self) -> dict[str, float]:
        """How well each atlas that was used registered, from 0 to 1."""
        return {atlas.name: atlas.fit for atlas in self.details.warped}

    def warped(self, name: str) -> tuple[Array, Array]:
        """The image and the labels of an atlas, on the target."""
        found = [atlas for atlas in self.details.warped if atlas.name == name]
        if not found:
            raise ValueError(
                f"No atlas {name!r} was used. Choose from: {', '.join(self.atlas_fits)}."
            )
        return self._whole(floats(found[0].image)), self._whole(
            self.details.values[found[0].labels]
        )


def fuse_labels(
    labels: Sequence[Any],
    method: str = "majority",
    *,
    target: Any = None,
    images: Sequence[Any] | None = None,
    spacing: Sequence[float] | None = None,
    **options: Any,
) -> Fusion:
    """Fuse label images that lie on one grid: several raters', or registered atlases'.

    ``method`` is ``"majority"`` or ``"staple"``; or, with the ``target`` and one of ``images`` for
    each label image, ``"global"``, ``"weighted"``, ``"patch"`` or ``"joint"``. Label values are
    kept, and a tie goes to the lowest.
    """
    settings = FusionOptions.of(options | {"fusion": method})
    rasters = [
        as_raster(given, f"label image {k}", as_labels=True) for k, given in enumerate(labels, 1)
    ]
    if not rasters:
        raise ValueError("There are no label images to fuse. Give at least one.")
    source = source_of(grid_for(rasters[0]), Layout(spacing))
    if source.timed:
        raise ValueError("Fuse the frames of a time-lapse one at a time.")
    votes = [labels_on(source, raster) for raster in rasters]
    values = np.unique(np.concatenate([[0], *(np.unique(vote).astype(np.int64) for vote in votes)]))
    votes = [
        np.searchsorted(values, vote).astype(np.min_scalar_type(len(values))) for vote in votes
    ]
    picture, seen = source.frames[0], []
    if method in NEEDS_IMAGES:
        if target is None or images is None or len(images) != len(votes):
            raise ValueError(
                f"{method!r} compares images. "
                "Give target=, and images= with one for each label image."
            )
        for image in (target, *images):
            other = source_of(image, Layout(), picture.ndim)
            if other.shape != source.shape:
                raise ValueError(
                    f"The shape of {other.raster.name} is {other.shape}, but the labels' is "
                    f"{source.shape}. Register it first."
                )
            seen.append(grey(other.frames[0], picture.box).values.astype(np.float16))
    fused = finish(
        fuse(votes, len(values), settings, picture.spacing, seen[0] if seen else None, seen[1:])
    )
    return Fusion.of(
        replace(
            result_of(AtlasDetails(picture.box, values, (), (), fused), picture.shape),
            source=source,
        )
    )
