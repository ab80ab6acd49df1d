"""Print the benchmarks: ``python benchmarks/run.py DATA [PART ...]``.

DATA holds the sets that docs/benchmarks.md describes. Each part runs in a process of its own, and
takes each peer's time beside ours.
"""

import argparse
import subprocess
import sys
from importlib import import_module
from pathlib import Path

from common import Setup

PARTS = [
    "accuracy",
    "ablation",
    "robustness",
    "outlining",
    "clicks",
    "contours",
    "atlases",
    "startup",
    "window",
    "scaling",
]


def arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument(
        "--sets",
        nargs="+",
        default=[],
        metavar="SET",
        help="for accuracy, ablation, robustness, outlining and clicks: only these folders of "
        "DATA, or the synthetic crosses",
    )
    parser.add_argument(
        "--hidden",
        type=Path,
        help="for accuracy and ablation: a folder with copies of test sets in which objects are "
        "partly covered, as SET/images, SET/labels (whole objects) and SET/starts",
    )
    parser.add_argument(
        "--models",
        type=Path,
        help="a folder in which models are kept and used again: SET.shapeprior for a manifold, "
        "SET.asm.shapeprior and SET.atlas.shapeprior. Empty it after a change to training.",
    )
    parser.add_argument(
        "--changed",
        type=Path,
        help="for robustness: a folder of changed copies, named SET.CHANGE. One with train/ is "
        "learned from, and one with test/ is segmented.",
    )
    given = parser.parse_args()
    if unknown := set(given.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)}; choose from {', '.join(PARTS)}")
    for name in set(given.sets) - {"crosses"}:
        if not (given.data / name).is_dir():
            parser.error(f"{given.data} has no set {name}")
    if given.hidden and not given.hidden.is_dir():
        parser.error(f"{given.hidden} is no folder")
    return given


if __name__ == "__main__":
    given = arguments()
    if len(given.parts) == 1:
        print(f"\n## {given.parts[0]}", flush=True)
        setup = Setup(given.data, tuple(given.sets), given.hidden, given.models, given.changed)
        import_module(given.parts[0]).main(setup)
    else:
        options = ["--sets", *given.sets] if given.sets else []
        options += ["--hidden", given.hidden] if given.hidden else []
        options += ["--models", given.models] if given.models else []
        options += ["--changed", given.changed] if given.changed else []
        for part in given.parts or PARTS:
            subprocess.run([sys.executable, __file__, given.data, part, *options], check=True)
