"""`rule.json`: a lesion rule that was fitted to a site's diagnosed slides, for later scans."""

from pathlib import Path

from pydantic import ValidationError

from sentinode.errors import InputError
from sentinode.formats.slide import LesionRule
from sentinode.formats.stored import Record, explain
from sentinode.tables import read_text


class FittedRule(Record):
    """A rule, and the model whose scores it was fitted to."""

    FILE = "rule.json"
    KIND = "fitted rule"

    model_sha256: str
    rule: LesionRule


def read_rule(path: str | Path, model_sha256: str) -> LesionRule:
    """The rule in a `rule.json` of any name, or in a folder that has one. It must have been fitted to this model."""
    path = Path(path)
    if path.is_dir():
        path = path / FittedRule.FILE
    try:
        fitted = FittedRule.model_validate_json(read_text(path))
    except ValidationError as error:
        raise InputError(f"{path} is not a rule that `sentinode eval --refit` saved ({explain(error)}).") from None
    if fitted.format_version > FittedRule.newest_version():
        raise InputError(f"{path} has format version {fitted.format_version}. Upgrade Sentinode.")
    if fitted.model_sha256 != model_sha256:
        raise InputError(
            f"{path} was fitted to another model, whose scores differ. Scan with that model, or refit for this one."
        )
    return fitted.rule
