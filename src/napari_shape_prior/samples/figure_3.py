"""Figure 3 of Etyngier, Keriven and Ségonne (2007), on a synthetic fish that is partly hidden."""

from dataclasses import dataclass

from ..api.manifolds import ShapeManifold
from ..api.segmenting import level_set
from ..compute.core.runtime import Array
from . import scenes, shapes

_MASK_SIDE = 224
"""In pixels. The example fish are then about as long as the one in the image."""


@dataclass(frozen=True, eq=False)
class Outcomes:
    """Masks of the image's shape, for the figure's panels 2 to 4."""

    without_prior: Array
    with_prior: Array
    reprojected: Array


def fish_manifold() -> ShapeManifold:
    """It learns from shapes alone, so it has no network and needs no download."""
    return ShapeManifold.fit(shapes.fishes(size=_MASK_SIDE))


def outcomes(sample: scenes.Sample, manifold: ShapeManifold) -> Outcomes:
    """Segment a sample whose points are the vertices of the initial contour."""
    plain = level_set(sample.image, [sample.points]).labels > 0
    bridged = (
        level_set(sample.image, [sample.points], model=manifold, projection="paper").labels > 0
    )
    return Outcomes(plain, bridged, manifold.project(bridged, projection="paper").mask)
