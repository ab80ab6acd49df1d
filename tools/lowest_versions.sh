#!/bin/sh
# Install the lowest version of each dependency that pyproject.toml allows, in a temporary
# environment, and run the tests there. Arguments go to pytest. Run it with the oldest Python.
set -eu
cd "$(dirname "$0")/.."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

python3 -m venv "$scratch/tools"
"$scratch/tools/bin/pip" install -q uv
uv="$scratch/tools/bin/uv"
"$uv" venv -q --python "$scratch/tools/bin/python" "$scratch/lowest"
export VIRTUAL_ENV="$scratch/lowest"

# The tools of the tests have no lower bounds, so they are installed around the pinned versions.
"$uv" pip compile -q --resolution lowest-direct pyproject.toml -o "$scratch/pins.txt"
"$uv" pip install -q --constraint "$scratch/pins.txt" ".[test]"
"$VIRTUAL_ENV/bin/pytest" -p no:cacheprovider "$@"
