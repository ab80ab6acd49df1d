"""Surfaces as Wavefront OBJ."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..compute.core.runtime import Array
from .safety import write_text


def write_obj(
    path: Path, surfaces: Sequence[tuple[str, Array, Array]], affine: Array | None
) -> None:
    """Write closed surfaces, each a name, vertices (n, 3) in voxels and triangles (m, 3).

    The file is in world x, y, z, and its faces run counter-clockwise as seen from outside.
    """
    matrix = np.eye(4) if affine is None else affine[-4:, -4:]
    lines = []
    first_index = 1
    for name, vertices, faces in surfaces:
        world = (vertices @ matrix[:3, :3].T + matrix[:3, 3])[:, ::-1]
        # Reversing the axes mirrors a surface, and so may the affine. Its volume's sign tells.
        if np.linalg.det((world - world[0])[faces]).sum() < 0:
            faces = faces[:, ::-1]
        lines.append(f"o {' '.join(name.split())}")
        lines += [f"v {x:.9g} {y:.9g} {z:.9g}" for x, y, z in world.tolist()]
        lines += [f"f {a} {b} {c}" for a, b, c in (faces + first_index).tolist()]
        first_index += len(vertices)
    write_text(path, "\n".join(lines) + "\n")
