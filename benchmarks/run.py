"""Print the benchmarks: ``python benchmarks/run.py DATA [PART ...]``.

DATA holds the sets that docs/benchmarks.md describes. Each part runs in a process of its own, and
takes each peer's time beside ours.
"""

import argparse
import subprocess
import sys
from importlib import import_module
from pathlib import Path

PARTS = ["accuracy", "ablation", "clicks", "contours", "atlases", "startup", "window", "scaling"]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    given = parser.parse_args()
    if len(given.parts) == 1:
        print(f"\n## {given.parts[0]}", flush=True)
        import_module(given.parts[0]).main(given.data)
    else:
        for part in given.parts or PARTS:
            subprocess.run([sys.executable, __file__, given.data, part], check=True)
