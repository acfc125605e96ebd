"""Which of two classes is the positive one. Alphabetical order never decides."""

import re
from collections.abc import Iterable, Sequence

from sentinode.errors import UsageError
from sentinode.settings import Setting

_POSITIVE = re.compile(
    r"1|true|yes|pos(itive)?|tumou?r(s|al)?|cancer(ous)?|malignant|metasta(sis|ses|tic)|carcinoma|pneumonia"
)
_NEGATIVE = re.compile(rf"0|false|no|neg(ative)?|normal|benign|healthy|(no|non|not)[ _-]?({_POSITIVE.pattern})")


def positive_class(classes: Sequence[str], named: str | None = None) -> int | None:
    """The index of the positive class, or None unless there are exactly two."""
    if named is not None:
        if len(classes) != 2 or named not in classes:
            raise UsageError(f"The positive class must be one of two classes. The data has: {', '.join(classes)}.")
        return classes.index(named)
    if len(classes) != 2:
        return None
    if not looks_like_classes(classes):
        raise UsageError(
            f"The names {classes[0]!r} and {classes[1]!r} do not say which class is positive. "
            f"Name it with {Setting('positive')}."
        )
    return 0 if class_sign(classes[0]) > 0 else 1


def is_lone_class_positive(name: str, named: str | None) -> bool:
    """Whether `name`, a data set's only class, is the positive one. `named` is the user's positive class."""
    if named is not None:
        return name == named
    if not class_sign(name):
        raise UsageError(
            f"The name {name!r} does not say whether the class is positive. Name that class with {Setting('positive')}."
        )
    return class_sign(name) > 0


def looks_like_classes(names: Iterable[str]) -> bool:
    """Whether the names include a positive and a negative class."""
    return {1, -1} <= set(map(class_sign, names))


def class_sign(name: str) -> int:
    """1 for a name that means positive, -1 for one that means negative, and 0 for any other."""
    if _POSITIVE.fullmatch(name.lower()):
        return 1
    if _NEGATIVE.fullmatch(name.lower()):
        return -1
    return 0
