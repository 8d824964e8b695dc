"""Reads how a Result was checked from the command that repeats it."""

import os
import shlex
from itertools import pairwise

from gpuval.results.result import Result

# These choose the inputs, or what counts as right. Other passes or defines make other code, which may be a real cure.
_SWITCHES = ("--finite", "--nan-bits", "--validate", "--no-robust-access", "--no-goldens")
_TOLERANCES = ("--tolerance", "--ulp", "--atol", "--rtol")
_VALUED = (*_TOLERANCES, "--goldens", "--reference", "--seed", "--budget", "--range", "--timeout", "--waive")


def input_of(result: Result) -> str:
    """Return its input's path, however the run was told to find it. Return "" if the Result does not tell."""
    words = _words(result)[2:3]
    return os.path.normpath(words[0]) if words and not words[0].startswith("-") else ""


def judging_options(result: Result) -> frozenset[str]:
    words = _words(result)
    valued = (f"{flag} {value}" for flag, value in pairwise(words) if flag in _VALUED)
    return frozenset([*valued, *(word for word in words if word in _SWITCHES)])


def _words(result: Result) -> list[str]:
    try:
        return shlex.split(result.command)
    except ValueError:
        return []
