"""No row of a table is lost to a stray quote or to a # at its start."""

import pytest

from urma import InputError
from urma.data.classes import load_classes
from urma.metrics.mapping import read_mapping

MODEL, LABELS = ("#2 lane", "#kerb", "road", "truck", "bus", "car"), ("road", "car")
ROWS = "#2 lane,road,{}\n#kerb,road,{}\ntruck,car,{}\nbus,car,{}\n"
JOINED = [(0, 1, 2), (3, 4, 5)]


@pytest.fixture
def table(tmp_path):
    def write(text):
        (tmp_path / "t.csv").write_text(text)
        return tmp_path / "t.csv"

    return write


def joined(path):
    return [group.model for group in read_mapping(path, MODEL, LABELS).groups]


@pytest.mark.parametrize("delimiter", ",;")
@pytest.mark.parametrize(
    "notes",
    [
        ["", "", "", ""],
        ['12" wide', '"high"', "", ""],
        ['"inner\nor outer, left, right"', "", '"big\n\n""or"" small"', ""],
    ],
)
def test_quotes_in_a_spare_column_change_nothing(table, notes, delimiter):
    text = "model,labels,note\n" + ROWS.format(*notes)
    assert joined(table(text.replace(",", delimiter))) == JOINED


@pytest.mark.parametrize("line", ['"Our map"', '# see "notes"', "# bus,road", "#truck,road", "#", "#1 to do"])
def test_a_title_or_a_comment_takes_no_row_and_adds_none(table, line):
    rows = ROWS.format(*[""] * 4)
    text = f"model,labels,note\n{line}\n{rows}" if line[0] == "#" else f"{line}\nmodel,labels,note\n{rows}"
    assert joined(table(text)) == JOINED


def test_a_note_in_the_first_column_may_start_with_a_number_sign(table):
    text = 'note,model,labels\n#2 lane,truck,car\n"#long",bus,car\n,#2 lane,road\n,#kerb,road\n# No row\n'
    assert joined(table(text)) == JOINED


def test_a_class_may_start_with_a_number_sign_and_a_row_may_be_commented_out(table, caplog):
    assert load_classes(table("id,name\n0,#1\n#1,old\n# 2,older\n3,car\n")).names == ("#1", "car")
    assert not caplog.text
    assert load_classes(table("name,id\n#2 lane,0\n# old,1\n#see below\ncar,2\n")).names == ("#2 lane", "car")
    assert "line 3, starts with '# ', so it is a comment" in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('id,name,note\n0,road,"\n1,car,\n2,bus,"\n3,sky,\n', "line 2, opens a quote .* the row on line 3"),
        ('id,name,"note\n0,road,12"\n1,car,\n2,bus,\n', "line 1, opens a quote .* the row on line 2"),
        ('id,name\n0,road\n1,"car\n2,bus\n', "line 3, is not valid CSV"),
        ('note,id,name\n,0,road\n"big,1,car\n,2,bus\n', "line 3, is not valid CSV"),
        ("name,id\nroad,0\ncar,1\n#old,2\n", "line 4, starts with '#old', and may be a row or a comment"),
        ('"Our classes\nid,name\n0,road\n1,car\n', "line 1, is not valid CSV"),
    ],
    ids=range(6),
)
def test_what_could_be_read_two_ways_is_refused_with_its_line(table, text, message):
    with pytest.raises(InputError, match=rf"t\.csv.*{message}"):
        load_classes(table(text))
