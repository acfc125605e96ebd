import pytest

from sentinode.data.layouts.labels import read_labels
from sentinode.errors import InputError
from sentinode.tables import read_table, write_table
from tests.made import rows_of

IDS = ["0001", "1e5", "NA"]


@pytest.mark.parametrize(
    "text",
    [
        "id,label\n0001,0\n1e5,1\nNA,1\n",
        "\ufeffid,label\r\n0001,0\r\n1e5,1\r\nNA,1",
        "ID;Label\n0001;0,0\n1e5;1,0\nNA;1,0\n",
        "id,label\n0001,0.000e+00\n1e5,\uff11\nNA,1.000e+00\n",
        "sep=;\nid;label\n0001;0\n1e5;1\nNA;1\n",
        "Labels for batch 7,,\n\nnote,label,id\nx,1,NA\n,,\n\ny,1.0,1e5.tif\nz,0.0,0001.TIF\n",
        'id\tlabel\n"0001"\t0\n1e5\t1\nNA\t1\nNA\t1\n',
        "id, label\r0001, 0\r1e5, 1\rid, label\rNA , 1\r",
    ],
)
def test_labels_as_people_save_them(tmp_path, text):
    (path := tmp_path / "labels.csv").write_bytes(text.encode())
    classes, labels = read_labels(path, IDS)
    assert (classes, labels.tolist()) == (("0", "1"), [0, 1, 1])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"id,label\n0001,0\n1e5,1\nNA,1\nlost,0\n", r"1 labels have no image \(lost\)"),
        (b"id,label\n0001,0\n", r"2 images have no label \(1e5, NA\)"),
        (b"id,label\n0001,0\n1e5,1\nNA,1\nNA,0\n", "1 ids more than one label: NA"),
        (b"id,label\n0001,0\n1e5,0.7\nNA,1\n", "not class numbers: 0.7"),
        (b"id,label\n0001,0\n1e5,\nNA,1\n", "line 3: the 'label' cell is empty"),
        (b"0001,0\n1e5,1\nNA,1\n", "no header row"),
        (b"id,label,label\n0001,0,1\n", "2 columns named"),
        ("id,label\n0001,0\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_labels_that_do_not_fit_name_the_cause(tmp_path, content, cause):
    (path := tmp_path / "labels.csv").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read_labels(path, IDS)


def test_text_stays_text_and_floats_keep_every_digit(tmp_path):
    names = ["=cmd()", "+1", "@x", "-2", "'a", "a,b", 'q"q', "two\nlines", "one\rreturn", "<script>", "组织"]
    write_table(path := tmp_path / "t.csv", ["id", "p"], [(name, -(1 - 2**-53)) for name in names])
    rows = rows_of(path)
    assert not any(row["id"].startswith(("=", "+", "-", "@")) for row in rows)
    assert {float(row["p"]) for row in rows} == {-(1 - 2**-53)}
    assert [row[0] for row in read_table(path, "id")] == names
