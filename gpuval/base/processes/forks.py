"""Keeps a forked process away from what belongs to its parent, such as the parent's children and locks."""

import os
import weakref
from typing import Protocol


class ForkAware(Protocol):
    """The interface of an object that holds something which only one process may use."""

    def reset_after_fork(self) -> None:
        """Drop what belongs to the parent, and leave it working there. This runs in the new process."""


_objects: "weakref.WeakSet[ForkAware]" = weakref.WeakSet()


def reset_in_forks(target: ForkAware) -> None:
    """Have `target.reset_after_fork()` called in every process that is forked while `target` lives."""
    _objects.add(target)


def _reset_all() -> None:
    for target in list(_objects):
        target.reset_after_fork()


os.register_at_fork(after_in_child=_reset_all)
