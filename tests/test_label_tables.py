"""Names of label values, from and for ITK-SNAP, FreeSurfer and Slicer."""

import pytest
from click.testing import CliRunner

import napari_shape_prior as nsp
from napari_shape_prior.cli import main
from napari_shape_prior.files.label_tables import read_label_table, write_label_table
from napari_shape_prior.layers.writing import features_of
from napari_shape_prior.samples import scenes

TABLES = {
    "snap.txt": '# IDX -R- -G- -B-\n    0  0 0 0  0 0 0  "Clear Label"\n'
    '    1  255 0 0  1 1 1  "Gyrus_côté"\n   17  0 9 0  0.5 1 1  "Lung"\n',
    "LUT.txt": "#No. Label Name: R G B A\n\n0 Unknown 0 0 0 0\n1\tGyrus_côté\t70 130 180 0\n"
    "17  Lung  220 216 20  0 # a remark\n",
    "a.ctbl": "# Color table file\n0 Background 0 0 0 0\n1 Gyrus_côté 1 2 3 255\n17 Lung 4 5 6 255",
    "a.csv": 'LabelValue,Name,Color_R,Color_G,Color_B,Color_A\n1,"Gyrus_côté",1,2,3,255\n'
    "17,Lung,4,5,6,255\n",
}


@pytest.mark.parametrize("name", TABLES)
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_each_program_s_table_is_read(name, encoding, newline, tmp_path):
    (tmp_path / name).write_text(TABLES[name], encoding, newline=newline)
    assert read_label_table(tmp_path / name) == {1: "Gyrus_côté", 17: "Lung"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [("1 a 0 0 0 0\n1 b 0 0 0 0", "two names"), ("# a\n1 a 0", "line 2"), ("# a", "no label")],
)
def test_a_bad_table_gets_its_cause(text, cause, tmp_path):
    (tmp_path / "a.txt").write_text(text)
    with pytest.raises(ValueError, match=cause):
        read_label_table(tmp_path / "a.txt")


@pytest.mark.parametrize(("suffix", "gap"), [(".txt", " "), (".lut", "_"), (".ctbl", "_")])
def test_a_name_stays_one_field_of_its_row(suffix, gap, tmp_path):
    write_label_table(path := tmp_path / f"a{suffix}", {3: 'left\n"upper" lobe', 300: ""})
    assert read_label_table(path) == {3: gap.join(["left", "'upper'", "lobe"]), 300: "label_300"}


def test_names_go_from_a_table_to_layers_measurements_and_back(organs, tmp_path):
    names = {1: "right", 2: "left", 3: "heart"}
    write_label_table(table := tmp_path / "a.lut", names | {9: "unused"})
    sample = scenes.organs(0)
    model = nsp.train("atlas", sample.image, sample.labels, label_table=table)
    result = nsp.segment(organs.image, model)
    assert nsp.measure(result)["name"] == features_of(result)["name"][1:] == [*names.values()]
    nsp.save(result, tmp_path / "b.txt")
    model.save(path := tmp_path / "a.shapeprior")
    CliRunner().invoke(main, ["names", str(path), "-o", str(tmp_path / "b.ctbl")])
    assert read_label_table(tmp_path / "b.txt") == read_label_table(tmp_path / "b.ctbl") == names
