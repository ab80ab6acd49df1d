"""Move a contour as a level set."""

from dataclasses import replace

from .contour import Contour
from .narrow_band import Force, evolve


def move_level_set(contour: Contour, force: Force, keep_topology: bool = False) -> Contour:
    """Evolve under one force until the front rests, redistancing when it nears the band's edge."""
    for _ in range(max(contour.phi.shape)):
        phi = contour.phi.copy()
        motion = evolve(phi, contour.grid.step, force, keep_topology)
        if motion.at_rest and motion.time < 8 * contour.grid.step.max():
            return replace(contour, phi=phi)
        contour = Contour.at_zero(contour.label, contour.window, phi)
        if motion.at_rest or contour.is_empty:
            break
    return contour
