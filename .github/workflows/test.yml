name: test

on: [push, pull_request]

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
      - if: runner.os == 'Linux'
        run: .ci/run
      - if: runner.os == 'Windows'
        uses: pyvista/setup-headless-display-action@v4 # software OpenGL
      - if: runner.os != 'Linux'
        run: |
          pip install ".[test]"
          pytest
