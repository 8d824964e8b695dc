"""Tells whoever watches a run which shader is in hand, and what is being done to it.

Code names its steps with `doing`, whether or not anybody watches. The progress display shows them, and a shader that
runs out of time says in which step that was.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import NamedTuple


class Activity(NamedTuple):
    """One step of the work on one shader."""

    shader: str
    step: str  # worded to follow "while", as in "searching for inputs"; empty once the shader is done


class Watcher:
    """The base class of what follows the activities of a run. By itself it ignores them."""

    def notice(self, activity: Activity) -> None:
        """Take note that a shader has entered another step."""

    def paused(self) -> AbstractContextManager[None]:
        """Return a context in which this watcher runs no thread and draws nothing, as for forking or printing."""
        return nullcontext()


_NOBODY = Watcher()
_IDLE = Activity("", "")
_watcher = ContextVar("watcher", default=_NOBODY)
_activity = ContextVar("activity", default=_IDLE)


def get_watcher() -> Watcher:
    """Return the watcher of this thread's work."""
    return _watcher.get()


def get_step() -> str:
    """Return what this thread is doing now, or "" outside any step."""
    return _activity.get().step


@contextmanager
def watched_by(watcher: Watcher) -> Iterator[None]:
    """Tell `watcher` of all that this thread does inside the context."""
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


@contextmanager
def doing(step: str, shader: str = "") -> Iterator[None]:
    """Name the step that is taken inside the context. The outermost one names the shader."""
    outer = _activity.get()
    inner = Activity(outer.shader or shader, step)
    token = _activity.set(inner)
    try:
        get_watcher().notice(inner)
        yield
    finally:
        _activity.reset(token)
        get_watcher().notice(Activity(inner.shader, outer.step))
