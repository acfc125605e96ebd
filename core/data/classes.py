"""Which of two classes is the positive one. Alphabetical order never decides."""

import re
from collections.abc import Sequence

from sentinode.errors import UsageError

_POSITIVE = re.compile(
    r"1|true|yes|pos(itive)?|tumou?r(s|al)?|cancer(ous)?|malignant|metasta(sis|ses|tic)|carcinoma|pneumonia"
)
_NEGATIVE = re.compile(rf"0|false|no|neg(ative)?|normal|benign|healthy|(no|non|not)[ _-]?({_POSITIVE.pattern})")


def positive_class(classes: Sequence[str], named: str | None = None) -> int | None:
    """The index of the positive class, or None unless there are exactly two."""
    if named is not None:
        if len(classes) != 2 or named not in classes:
            raise UsageError(f"--positive must name one of two classes; the data has: {', '.join(classes)}.")
        return classes.index(named)
    if len(classes) != 2:
        return None
    first, second = (
        bool(_POSITIVE.fullmatch(name.lower())) - bool(_NEGATIVE.fullmatch(name.lower())) for name in classes
    )
    if abs(first - second) != 2:
        raise UsageError(
            f"The names {classes[0]!r} and {classes[1]!r} do not say which class is positive. Name it with --positive."
        )
    return int(second > first)
