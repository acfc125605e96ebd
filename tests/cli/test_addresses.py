import pytest
from typer.testing import CliRunner

from sentinode.cli.main import app
from sentinode.errors import InputError

COMMANDS = [
    "predict pcam-small s3://bucket/patches --out scores.csv",
    "predict gs://bucket/bundle . --out scores.csv",
    "predict pcam-small {data} --out s3://bucket/scores.csv",
    "slide pcam-small s3://bucket/node.svs --out results",
    "slide pcam-small . --out s3://bucket/results",
    "eval pcam-small s3://bucket/data --out report",
    "train s3://bucket/data --out run",
    "train {data} --out s3://bucket/run",
    "export s3://bucket/run --out bundle",
    "import s3://bucket/model.onnx --data {data} --out bundle",
    "review s3://bucket/results",
]


@pytest.mark.parametrize("command", COMMANDS)
def test_an_address_is_refused_as_one_and_makes_no_folder(command, folders, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=":// addresses are not supported"):
        CliRunner().invoke(app, command.format(data=folders).split(), catch_exceptions=False)
    assert not list(tmp_path.glob("*:"))
