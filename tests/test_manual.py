"""The code in the manual runs."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import tifffile
from click.testing import CliRunner
from helpers import SAMPLE_DATA, matched

from napari_shape_prior.cli import main
from napari_shape_prior.samples import scenes

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


@pytest.fixture(autouse=True)
def beside_the_samples(tmp_path, monkeypatch):
    shutil.copytree(SAMPLE_DATA, tmp_path / "sample_data")
    monkeypatch.chdir(tmp_path)


@pytest.mark.usefixtures("with_filters")
def test_the_scripting_page_runs():
    names = {}
    exec("\n".join(blocks("docs/scripting.md", "python")), names)
    assert len(names["table"]["label"]) == names["viewer"].layers[-1].data.max() == 24


def test_the_tutorials_commands_run():
    for line in blocks("docs/tutorial.md", "sh")[0].splitlines():
        assert CliRunner().invoke(main, shlex.split(line)[1:]).exit_code == 0
    assert len(Path("results/measurements.csv").read_text().splitlines()) > 40
    for path in Path("sample_data/cells/new/images").iterdir():
        found = tifffile.imread(f"results/{path.stem}.tif")
        truth = scenes.cells(int(path.stem)).labels
        assert found.max() == truth.max()
        assert matched(found, truth).mean() > 0.94


def test_ci_runs_the_readmes_test_command():
    (command,) = (b.strip() for b in blocks("README.md", "sh") if "pytest" in b)
    assert command in (ROOT / ".ci/run").read_text()
