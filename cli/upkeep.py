"""`sentinode backup` and `sentinode erase`."""

import getpass
import os
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, confirm

from sentinode.cli.terminal import TERMINAL
from sentinode.errors import UsageError, local_path, require, some
from sentinode.wording import count

Results = Annotated[Path, Argument(help="The folder that `sentinode slide` wrote.")]


def backup(
    results: Results, file: Annotated[Path, Argument(help="The file to write. An earlier backup there is replaced.")]
) -> None:
    """Save the ledger, which has the decisions and the cases. It may be in use."""
    require("slide", "openslide", "shapely")
    from sentinode.cases.upkeep.backup import back_up

    entries = back_up(local_path(results), file)
    TERMINAL.say(f"Saved the ledger in {file}. Its entries number {entries:,}.")


def erase(
    results: Results,
    case: Annotated[str, Option(help="The case, or a slide that has none.")],
    yes: Annotated[bool, Option("--yes", help="Do not ask first.")] = False,
) -> None:
    """Remove a case from the results and the ledger, for good."""
    require("slide", "openslide", "shapely")
    from sentinode.cases.casebook import Casebook
    from sentinode.cases.upkeep import erasing
    from sentinode.cases.views import Views
    from sentinode.eval.slide_report import write_index, write_report
    from sentinode.slides.results.privacy import write_privately
    from sentinode.slides.results.stored import check_is_results

    check_is_results(local_path(results))
    write_privately(results)
    views = Views(Casebook(results), write_index, write_report, TERMINAL)
    plan = erasing.plan_erasure(views, case)
    going = [
        ("Case", ", formerly ".join(key.name for key in plan.keys)),
        ("Slides' results", ", ".join(plan.slides)),
        ("Awaited slides", ", ".join(member.label for member in plan.members if member.is_awaited)),
        ("Entries in the ledger", f"{plan.entries}, with {count(plan.sign_offs, 'sign-off')}"),
        ("Not yet sent to the LIS or PACS", plan.unsent),
    ]
    TERMINAL.table(["This will go", ""], [row for row in going if row[1]])
    if not yes and not sys.stdin.isatty():
        raise UsageError("Nothing was erased. To go ahead, add --yes.")
    if not yes:
        confirm("Erase it for good?", abort=True)

    left = erasing.erase(views, case, _user())
    TERMINAL.say("Erased. The slides' own files, your table of cases, backups and what was sent are not touched.")
    if left:
        TERMINAL.note(f"Its name is still in {some(left)}: in another slide's name, or in a file of your own.")
        raise Exit(3)


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        # A container's user may have no name.
        return f"user {os.getuid()}"
