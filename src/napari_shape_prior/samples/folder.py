"""Write the small example files: ``python -m napari_shape_prior.samples.folder FOLDER``."""

import sys
from pathlib import Path

import numpy as np

from ..files.images import write_image
from ..files.landmarks import Record, write_tps
from ..files.raster import Raster
from ..files.tables import write_table
from . import scenes


def write_samples(folder: Path) -> None:
    """Cells for contours, scans of organs for atlases, and fish with landmarks."""
    plain, scan = Raster(None), Raster(None, "ZYX", np.diag([2.0, 2, 2, 1]), "mm")
    for part, seeds in (("train", range(4)), ("new", range(100, 102))):
        for seed in seeds:
            sample, home = scenes.cells(seed), folder / "cells" / part
            write_image(home / "images" / f"{seed:03}.png", sample.image, plain)
            write_image(home / "labels" / f"{seed:03}.png", sample.labels, plain)
            if part == "new":
                rows = [
                    {"index": k, "axis-0": y, "axis-1": x}
                    for k, (y, x) in enumerate(sample.points.tolist())
                ]
                write_table(home / "starts" / f"{seed:03}.csv", list(rows[0]), rows)
    for part, seeds in (("train", range(6)), ("new", range(100, 101))):
        for seed in seeds:
            sample, home = scenes.organs(seed, (32, 40, 40)), folder / "organs" / part
            write_image(home / "images" / f"{seed:03}.nii.gz", sample.image, scan)
            write_image(home / "labels" / f"{seed:03}.nii.gz", sample.labels, scan)
    for part, seeds in (("train", range(16)), ("new", range(100, 102))):
        records, home = [], folder / "fish" / part
        for seed in seeds:
            sample, name = scenes.fish(seed), f"{seed:03}.png"
            write_image(
                home / "images" / name, np.clip(sample.image - 50, 0, 255).astype(np.uint8), plain
            )
            records.append(
                Record.at(sample.points, sample.image.shape, {"IMAGE": name, "ID": str(seed)})
            )
        write_tps(home / "landmarks.tps", records)


if __name__ == "__main__":
    write_samples(Path(sys.argv[1]))
