import re
import shlex

import pytest
import typer

from sentinode.cli.main import app
from sentinode.data.synthetic import draw_data_set
from sentinode.train import plan_sweep


def blocks(root, language, pattern="*.md"):
    pages = [*root.glob(pattern), *root.glob(f"docs/{pattern}")]
    return [block for page in pages for block in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)]


def test_every_documented_command_and_option_exists(pytestconfig):
    lines = "\n".join(blocks(pytestconfig.rootpath, "sh")).replace("\\\n", " ").splitlines()
    commands = [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("sentinode ")]
    assert len(commands) > 10
    for words in commands:
        command = typer.main.get_command(app)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        known = {name for parameter in command.params for name in (*parameter.opts, *parameter.secondary_opts)}
        assert {word for word in words if word.startswith("--")} <= known


def test_the_documented_study_plans(pytestconfig, tmp_path):
    [study] = blocks(pytestconfig.rootpath, "toml", "studies.md")
    (tmp_path / "mine.toml").write_text(study)
    assert len(plan_sweep(tmp_path / "mine.toml").sweep.cells) == 12


@pytest.mark.slow
def test_the_python_example_runs(pytestconfig, tmp_path, monkeypatch):
    [example] = blocks(pytestconfig.rootpath, "python", "python.md")
    monkeypatch.chdir(tmp_path)
    draw_data_set(tmp_path / "data", train=16, valid=8, test=8)
    exec(example)
    assert (tmp_path / "evaluation/report.html").exists()
