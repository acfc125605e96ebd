"""Engines that a forked child inherits."""

import ctypes
import os
import weakref

from sentinode.serve.engine import Engine

_ENGINES: weakref.WeakSet[Engine] = weakref.WeakSet()


def keep_in_forked_children(engine: Engine) -> None:
    """Never free `engine` in a child, even as it exits: that would wait for threads which only the parent has."""
    _ENGINES.add(engine)


def _keep_for_ever() -> None:
    for engine in _ENGINES:
        # Python drops every ordinary reference at exit.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(engine))


os.register_at_fork(after_in_child=_keep_for_ever)
