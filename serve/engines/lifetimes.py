"""Objects that must never be freed, such as the engines that a forked child inherits."""

import ctypes
import os
import weakref

_INHERITED: weakref.WeakSet[object] = weakref.WeakSet()


def never_free(thing: object) -> None:
    """Keep `thing` even through Python's exit, which drops every ordinary reference."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))


def keep_in_forked_children(engine: object) -> None:
    """Never free `engine` in a child: that would wait for threads which only the parent has."""
    _INHERITED.add(engine)


def _keep_inherited() -> None:
    for engine in _INHERITED:
        never_free(engine)


os.register_at_fork(after_in_child=_keep_inherited)
