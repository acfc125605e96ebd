import subprocess
import sys

SCRIPT = """
import sys
import typer
from sentinode.cli.main import app

def command_lines(command):
    yield []
    for name, subcommand in getattr(command, "commands", {}).items():
        for words in command_lines(subcommand):
            yield [name, *words]

for words in command_lines(typer.main.get_command(app)):
    app([*words, "--help"], prog_name="sentinode", standalone_mode=False)
print(*sys.modules, file=sys.stderr)
"""


def test_no_commands_help_imports_anything_heavy():
    ended = subprocess.run([sys.executable, "-P", "-c", SCRIPT], capture_output=True, text=True, check=True)
    assert "Usage: sentinode train" in ended.stdout and "Usage: sentinode data fetch" in ended.stdout
    assert not set(ended.stderr.split()) & {"numpy", "pydantic", "openvino", "torch", "rich", "PIL"}
