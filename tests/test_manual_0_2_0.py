"""A program that follows release 0.2.0's manual keeps working: its names, arguments, commands and options."""

import inspect
import pkgutil
import shlex
import tomllib
from pathlib import Path

import pytest
import typer

from sentinode.cli.main import app

MANUAL = tomllib.loads(Path(__file__).with_name("manual-0.2.0.toml").read_text())
PROGRAM = typer.main.get_command(app)


def command_and_arguments(line):
    command, words = PROGRAM, shlex.split(line)
    while hasattr(command, "commands"):
        command = command.commands[words.pop(0)]
    return command, words


@pytest.mark.parametrize("line", MANUAL["examples"])
def test_its_example_is_still_a_whole_command(line):
    command, arguments = command_and_arguments(line)
    assert command.make_context(line, arguments).args == []


@pytest.mark.parametrize(("name", "options"), MANUAL["options"].items(), ids=MANUAL["options"])
def test_each_command_keeps_its_options(name, options):
    command, _ = command_and_arguments(name)
    known = {flag for parameter in command.params for flag in (*parameter.opts, *parameter.secondary_opts)}
    assert set(options.split()) <= known


@pytest.mark.parametrize(("name", "arguments"), MANUAL["python"].items(), ids=MANUAL["python"])
def test_each_name_takes_the_arguments_that_it_took(name, arguments):
    named = pkgutil.resolve_name(name)
    if arguments:
        in_order, _, keywords = (part.split() for part in arguments.partition("*"))
        bound = inspect.signature(named).bind(*in_order, **dict.fromkeys(keywords))
        assert list(bound.arguments)[: len(in_order)] == in_order
