"""A cross-validation: a run for each fold, and their scores on the patches that they held out."""

from pathlib import Path

from pydantic import Field

from sentinode.errors import InputError
from sentinode.formats.stored import Frozen, Record

MAX_FOLDS = 100
OUT_OF_FOLD = "out-of-fold.csv"


class OutOfFold(Frozen):
    """The figures of the scores in `OUT_OF_FOLD`. An AUC is None where it is undefined."""

    patches: int
    auc: float | None
    fold_aucs: tuple[float | None, ...]
    #: Of each fold's run.
    weights_sha256: tuple[str, ...]


class Folds(Record):
    """`folds.json`."""

    FILE = "folds.json"
    KIND = "cross-validation"

    count: int = Field(ge=2, le=MAX_FOLDS)
    by_slide: bool
    #: None until every fold has finished.
    out_of_fold: OutOfFold | None = None

    def folders(self, folder: Path) -> list[Path]:
        """Where each fold's run is."""
        return [folder / f"fold-{number}" for number in range(1, self.count + 1)]

    def finished_folders(self, folder: Path) -> list[Path]:
        """The same, once they have all finished."""
        if self.out_of_fold is None:
            raise InputError(f"The folds in {folder} have not all finished. Run their command again to continue.")
        return self.folders(folder)
