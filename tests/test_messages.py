"""The library's messages reach programs and browsers too, so they name settings as Python does."""

import ast
import re

import pytest
import typer

from sentinode.cli.main import app
from sentinode.setting_names import SETTING, flag_of

LIBRARY = ("core", "data", "eval", "export", "review", "serve", "train")
#: These take flags out of messages, or put them in.
REWORDING = ("page_content.py", "setting_names.py")
#: A flag that is not ours, and whole commands.
NOT_SETTINGS = re.compile(r"--gpus all|`sentinode [^`]*`")


@pytest.fixture(scope="module")
def modules(pytestconfig):
    paths = [path for folder in LIBRARY for path in (pytestconfig.rootpath / folder).rglob("*.py")]
    return {path: ast.parse(path.read_text()) for path in paths if path.name not in REWORDING}


def sentences(modules):
    """Each text with a space in it, apart from docstrings."""
    for path, module in modules.items():
        docstrings = {node.value for node in ast.walk(module) if isinstance(node, ast.Expr)}
        for node in ast.walk(module):
            is_text = isinstance(node, ast.Constant) and isinstance(node.value, str)
            if is_text and " " in node.value and node not in docstrings:
                yield f"{path.name}:{node.lineno}", node.value


def flags_of(command):
    yield from (flag for parameter in command.params for flag in parameter.opts)
    for subcommand in getattr(command, "commands", {}).values():
        yield from flags_of(subcommand)


def test_no_message_names_a_flag(modules):
    flag = re.compile(r"(?<![\w-])--[a-z]")
    assert [where for where, text in sentences(modules) if flag.search(NOT_SETTINGS.sub("", text))] == []


def test_each_setting_in_a_message_is_a_real_keyword_and_has_a_real_flag(modules):
    named = {setting["keyword"] for _, text in sentences(modules) for setting in SETTING.finditer(text)}
    assert {"out", "overwrite", "spacing_um"} <= named
    nodes = [node for module in modules.values() for node in ast.walk(module)]
    parameters = {node.arg for node in nodes if isinstance(node, ast.arg)}
    fields = {ast.unparse(node.target) for node in nodes if isinstance(node, ast.AnnAssign)}
    assert named - parameters - fields == set()
    assert set(map(flag_of, named)) - set(flags_of(typer.main.get_command(app))) == set()
