"""How long users wait before anything happens."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from common import COMMAND, least_time, row, timed

CELLS = Path(__file__).parents[1] / "sample_data/cells"


def run(*words, **environment):
    subprocess.run(words, check=True, capture_output=True, env=os.environ | environment)


def main(setup):
    numpy, ours = (
        least_time(lambda: run(sys.executable, "-c", "import numpy"), 5),
        least_time(lambda: run(*COMMAND, "--help"), 5),
    )
    row("--help", s=ours, times_importing_numpy=ours / numpy)
    with tempfile.TemporaryDirectory() as scratch:
        words = (
            "segment",
            CELLS / "new/images/100.png",
            "--starts",
            CELLS / "new/starts",
            "-o",
            f"{scratch}/a",
        )
        row(
            "first level set, compiling",
            s=timed(run, *COMMAND, *words, NUMBA_CACHE_DIR=f"{scratch}/1")[1],
        )
        for name in ("first demo, compiling", "second demo"):
            row(
                name,
                s=timed(
                    run, *COMMAND, "demo", "-o", f"{scratch}/b", NUMBA_CACHE_DIR=f"{scratch}/2"
                )[1],
            )
