"""Move a contour as a level set."""

from dataclasses import replace

from .contour import Contour
from .narrow_band import Force, evolve

_MAX_UNCHANGED_TIME = 8
"""In grid steps at unit speed. After less, the function is still near enough to a distance."""


def move_level_set(contour: Contour, force: Force, keep_topology: bool = False) -> Contour:
    """Evolve under one force to convergence, reinitialising near the edge of the band."""
    for _ in range(max(contour.phi.shape)):
        phi = contour.phi.copy()
        motion = evolve(phi, contour.grid.step, force, keep_topology)
        if motion.converged and motion.time < _MAX_UNCHANGED_TIME * contour.grid.step.max():
            return replace(contour, phi=phi)
        contour = Contour.at_zero(contour.label, contour.window, phi)
        if motion.converged or contour.is_empty:
            break
    return contour
