"""Surfaces as Wavefront OBJ."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..compute.runtime import Array
from .safety import write_text


def write_obj(
    path: Path, surfaces: Sequence[tuple[str, Array, Array]], affine: Array | None
) -> None:
    """Each surface is a name, vertices in voxels and triangles. The file is in world x, y, z."""
    matrix, lines, count = np.eye(4) if affine is None else affine[-4:, -4:], [], 1
    for name, vertices, faces in surfaces:
        world = vertices @ matrix[:3, :3].T + matrix[:3, 3]
        lines += [f"o {name}", *(f"v {x:.7g} {y:.7g} {z:.7g}" for z, y, x in world.tolist())]
        lines += [f"f {a} {b} {c}" for a, b, c in (faces + count).tolist()]
        count += len(vertices)
    write_text(path, "\n".join(lines) + "\n")
