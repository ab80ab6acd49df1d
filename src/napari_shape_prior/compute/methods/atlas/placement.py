"""Find where the atlases' anatomy lies in a target, and how it is turned."""

from dataclasses import dataclass, replace

import numpy as np

from ...appearance.network import NetworkAppearance
from ...core.grid import Grid
from ...core.image import Image
from ...core.options import AtlasOptions
from ...core.progress import Progress, Solver
from ...core.runtime import Array
from ...registration.guided import register_by_guides
from ...registration.linear import Matcher, best_refined, register_in_any_pose, register_linear
from ...registration.texture import Level, contrast_pyramid
from ...registration.transforms import Affine, warp
from ...shapes.alignment import angle_of, rotation_in
from .library import AtlasSet, overview
from .network_guide import ClassProbabilities, probabilities_in

_DOUBTFUL, _POOR = 0.75, 0.5
"""Of the atlases' own correlation with the template. Only the network can vouch for a placement
under the first, and nothing for one under the second."""
_MIN_AGREEMENT = 0.75
"""The correlation of the network's structures with the template's, from which on it vouches."""
_LEAST_GAIN = 1.2
"""The best of so many poses must correlate so many times as well, since it may do so by chance."""
_MIN_TURN = 0.5
"""In radians. The network copes with a smaller rotation."""


@dataclass(frozen=True, eq=False)
class Placement:
    """``correlation`` is that of the template with the target's ``overview``.

    ``probabilities`` are the network's, if there is one.
    """

    from_template: Affine
    correlation: float
    overview: Level
    probabilities: ClassProbabilities | None

    def is_doubtful(self, library: AtlasSet) -> bool:
        """Whether the image matches poorly, and the network has not found a usual layout either."""
        if self.correlation >= _DOUBTFUL * library.correlation:
            return False
        if self.probabilities is None or self.correlation < _POOR * library.correlation:
            return True
        guided = self.probabilities.guiding(self.overview)
        matcher = Matcher(library.pyramid[-1], "affine")
        return matcher.agreement(guided, self.from_template) < _MIN_AGREEMENT

    def guided_by(self, library: AtlasSet, probabilities: ClassProbabilities) -> Placement:
        """The same placement, refined with other probabilities."""
        moving = contrast_pyramid(probabilities.guiding(self.overview), library.steps)
        pose = best_refined(library.pyramid, moving, "affine", [self.from_template])
        return Placement(*pose, self.overview, probabilities)


def located(library: AtlasSet, view: Level, probabilities: ClassProbabilities | None) -> Placement:
    """In an overview: by the probabilities, or if they show nothing by the intensities alone."""
    level = probabilities.guiding(view) if probabilities else view
    moving, ndim = contrast_pyramid(level, library.steps), view.values.ndim
    pose = register_by_guides(library.pyramid, moving) if probabilities else None
    pose = pose or register_linear(library.pyramid, moving, "affine", Affine.identity(ndim))
    return Placement(*pose, view, probabilities)


def placed(
    library: AtlasSet, network: NetworkAppearance | None, image: Image, options: AtlasOptions
) -> Solver[Placement]:
    """The network finds the structures, and the template is laid on them.

    If it matches poorly there, the image may be turned further than the network has learned. The
    intensities then give the pose, and the network looks at an upright copy.
    """
    view, device = overview(image, library.steps[-1]), options.device
    found = (yield from probabilities_in(network, image, image.box, device)) if network else None
    yield Progress("Aligning the target", 1)
    plain = located(library, view, found)
    if not (options.any_pose and plain.is_doubtful(library)):
        return plain
    yield Progress("Trying other poses", 1)
    pose = register_in_any_pose(library.pyramid, contrast_pyramid(view, library.steps))
    other = Placement(*pose, view, found)
    if other.correlation < _LEAST_GAIN * plain.correlation:
        return plain
    rotation = rotation_in(other.from_template.linear)
    if network and (np.linalg.det(rotation) < 0 or angle_of(rotation) > _MIN_TURN):
        upright = yield from _when_upright(library, network, image, other.from_template, device)
        return replace(other, probabilities=upright)
    return other


def _when_upright(
    library: AtlasSet, network: NetworkAppearance, image: Image, from_template: Affine, device: str
) -> Solver[ClassProbabilities]:
    """The probabilities in a copy that lies as the template does, but on the image's own grid."""
    template, spacing = library.template.grid, library.atlases[0].grid.step
    shape = tuple(int(n) + 1 for n in (template.end - template.origin) / spacing)
    rotation, middle = rotation_in(from_template.linear), (template.end - template.origin) / 2
    from_copy = Affine(rotation, from_template(template.origin + middle) - rotation @ middle)
    positions = from_copy(Grid(0 * middle, spacing, shape).positions())
    channels, grid = image.read(library.region(image, from_template))
    pixels: Array = np.stack([warp(channel, grid, positions) for channel in channels], -1)
    copy = Image(pixels, spacing)
    found = yield from probabilities_in(network, copy, copy.box, device)
    back = from_copy.inverse(grid.positions())
    values = np.array([warp(own, found.grid, back) for own in found.values])
    return ClassProbabilities(values * found.grid.contains(back), grid)
