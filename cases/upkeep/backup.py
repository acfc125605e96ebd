"""Saving the ledger while it is in use."""

import sqlite3
from contextlib import closing
from pathlib import Path

from sentinode.cases.casebook import PATIENT_WAIT_S
from sentinode.cases.ledger.database import Database, has_table, is_a_ledger, set_counter
from sentinode.cases.ledger.whereabouts import ledger_path
from sentinode.errors import InputError, UsageError
from sentinode.slides.results.stored import check_is_results
from sentinode.system.atomic import real_path, replacing


def back_up(results: Path, file: Path) -> int:
    """Write the ledger as it stands to `file`, in place of any earlier backup. Returns how many entries it has."""
    check_is_results(results)
    ledger = ledger_path(results)
    if real_path(file) == real_path(ledger) or real_path(file).is_relative_to(real_path(results)):
        raise UsageError(f"{file} would be lost with the results or their ledger. Name a file elsewhere.")
    if file.is_file() and not is_a_ledger(file):
        raise InputError(f"{file} is in the way, and is no backup of a ledger. Name another file.")
    # It is read whole first, so a slow disk for the backup keeps no reviewer waiting.
    database = Database(results, read_only=True)
    with database.connected("", PATIENT_WAIT_S) as copy:
        if not database.version(copy):
            raise InputError(f"{results} has no ledger yet, so there is nothing to back up.")
        (soundness,) = copy.execute("PRAGMA integrity_check(1)").fetchone()
        if soundness != "ok":
            raise InputError(f"{ledger} is damaged ({soundness}), so {file} is left as it is. Restore the ledger.")
        if has_table(copy, "counters"):
            # Once it is restored, the tables and the index show a later day than it does.
            set_counter(copy, "shown", 0)
        with replacing(file) as scratch:
            scratch.touch(0o600)
            with closing(sqlite3.connect(f"{scratch.as_uri()}?nolock=1", uri=True)) as saved:
                copy.backup(saved)
        return int(copy.execute("SELECT count(*) FROM entries").fetchone()[0])
