"""The library's messages reach programs and browsers too, so they name settings through `Setting`."""

import ast
import re
from string import Formatter

import pytest
import typer

from sentinode.causes import WORDS, Words
from sentinode.cli.main import app
from sentinode.settings import Setting

LIBRARY = ("cases", "core", "data", "eval", "export", "review", "serve", "slides", "train", "web")
#: It reads the words that earlier releases stored.
REWORDING = ("slide_migration.py",)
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


def calls(modules, *functions):
    """The first argument of each call that gives it as a literal, and the call's keywords."""
    for module in modules.values():
        for node in ast.walk(module):
            is_call = isinstance(node, ast.Call) and node.args and ast.unparse(node.func) in functions
            if is_call and isinstance(node.args[0], ast.Constant):
                yield node.args[0].value, {keyword.arg for keyword in node.keywords}


def flags_of(command):
    yield from (flag for parameter in command.params for flag in parameter.opts)
    for subcommand in getattr(command, "commands", {}).values():
        yield from flags_of(subcommand)


def test_no_message_spells_a_setting_itself(modules):
    flag = re.compile(r"(?<![\w-])--[a-z]|`\w+=")
    assert [where for where, text in sentences(modules) if flag.search(NOT_SETTINGS.sub("", text))] == []


def test_each_setting_in_a_message_is_a_real_keyword_and_has_a_real_flag(modules):
    named = {keyword for keyword, _ in calls(modules, "Setting")}
    assert {"out", "overwrite", "spacing_um"} <= named
    nodes = [node for module in modules.values() for node in ast.walk(module)]
    parameters = {node.arg for node in nodes if isinstance(node, ast.arg)}
    fields = {ast.unparse(node.target) for node in nodes if isinstance(node, ast.AnnAssign)}
    assert named - parameters - fields == set()
    assert {Setting(keyword).as_flag() for keyword in named} - set(flags_of(typer.main.get_command(app))) == set()


def test_each_cause_is_given_the_values_that_its_words_need(modules):
    made = list(calls(modules, "Cause", "Cause.of", "FileError"))
    assert ("too_coarse", {"has_um", "needs_um"}) in made
    for code, given in made:
        words = WORDS[code]
        if isinstance(words, Words):
            needed = {name for _, name, _, _ in Formatter().parse(words.text + words.advice) if name}
            assert needed <= given, code
