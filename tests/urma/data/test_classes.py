import pytest

from urma import InputError
from urma.data.classes import Classes, load_classes

PLAIN = "id,name,red,green,blue\n0,road,128,64,128\n1,café sign,220,220,0\n255,void,0,0,0\n"
EXPECTED = Classes(("road", "café sign"), ((128, 64, 128), (220, 220, 0)), (0, 1), (255,), ((0, 0, 0),))


def load(tmp_path, text, encoding="utf-8"):
    (tmp_path / "classes.csv").write_bytes(text.encode(encoding))
    return load_classes(tmp_path / "classes.csv")


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        "\ufeff" + PLAIN,
        PLAIN.replace(",", ";"),
        PLAIN.replace(",", "\t"),
        PLAIN.replace(",", " , "),
        PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\n,,,,\n\n"),
        PLAIN.replace("id,name,red,green,blue", "Index,CLASS,R,G,B"),
        PLAIN.replace("128", "128.0"),
        "Our classes, 2nd try\n\n" + PLAIN,
        PLAIN.replace("128", "1.28E+02"),
        PLAIN.replace(",", ";").replace("128", "128,00"),
        PLAIN.replace("id,name", "Class ID,class_name"),
        'id,name,Color\n0,road,#804080\n1,café sign,"(220, 220, 0)"\n255,void,0 0 0\n',
        "sep=;\n" + PLAIN.replace(",", ";"),
        "name,blue,green,red,id,note\nvoid,0,0,0,255\ncafé sign,0,220,220,1,small\nroad,128,64,128,0,\n",
    ],
)
def test_spreadsheet_forms_give_the_same_classes(tmp_path, text):
    assert load(tmp_path, text) == EXPECTED


def test_built_in_sets_keep_the_cityscapes_order_and_colours():
    full, synthia, cross = map(load_classes, ("cityscapes-19", "synthia-16", "Cross-City-13"))
    assert cross.names == (
        "road", "sidewalk", "building", "traffic light", "traffic sign", "vegetation", "sky",
        "person", "rider", "car", "bus", "motorcycle", "bicycle",
    )  # fmt: skip
    assert (len(full), len(synthia)) == (19, 16)
    assert set(full.names) - set(synthia.names) == {"terrain", "truck", "train"}
    assert full.colours[13] == synthia.colours[12] == cross.colours[9] == (0, 0, 142)


def test_classes_without_colours_get_distinct_ones(tmp_path):
    classes = load(tmp_path, "id,name\n" + "".join(f"{i},class {i}\n" for i in range(255)))
    assert len(set(classes.colours)) == 255


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header row"),
        ("0,road\n1,car\n", "no header row"),
        ("id,nmae\n0,road\n1,car\n", "unknown column 'nmae'. Did you mean 'name'"),
        ("id,name,red,gren,blue\n0,road,1,2,3\n", "Did you mean 'green'"),
        ("id,name,name\n0,road,a\n", "two columns named 'name'"),
        ("id,name\n0,road\n1,car, van\n", "line 3, has more cells"),
        ("id,name\n0,road\n1,car\n#REF!,van\n", "line 4, has '#REF!'"),
        ("id,name\n0,road\n1.000,car\n", "'1.000' as its id"),
        ("id,name\n0,road\n", "lists 1 classes"),
        ("id,name\n" + "".join(f"{i},c{i}\n" for i in range(256)), "lists 256 classes"),
        ("id,name\n0,road\n0,car\n", "repeats the id 0"),
        ("id,name\n0,road\n1,road\n", "repeats the name road"),
        ("id,name\n0,road\n1.5,car\n", "line 3, has '1.5' as its id"),
        ("id,name\n0,road\n1,\n", "line 3, has no name"),
        ("id,name\n0,\x1b[32mroad\n1,car\n", "line 2, has a line break or control code"),
        ("id,name,r,g,b\n0,road,1,2,300\n", "'300' as its blue"),
        ("id,name,r,g,b\n0,road,1,2\n", "'' as its blue"),
    ],
    ids=lambda value: value[:24],
)
def test_a_faulty_file_is_refused_with_its_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=rf"classes\.csv.*{message}"):
        load(tmp_path, text)


def test_another_encoding_is_refused_and_not_guessed(tmp_path):
    with pytest.raises(InputError, match="Save it again as UTF-8"):
        load(tmp_path, PLAIN, "cp1252")


def test_an_unknown_set_lists_the_built_in_ones():
    with pytest.raises(InputError, match="cityscapes-19, synthia-16 and cross-city-13"):
        load_classes("cityscapes")
