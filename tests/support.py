"""Paths and small helpers that many tests share."""

import json
import os
from functools import cache
from pathlib import Path

import pytest

from gpuval.commands.check.pairing import pairs_in
from gpuval.commands.tasks import Task
from gpuval.loaders.search import SHADERS, find_inputs
from gpuval.runtime.errors import DeviceError
from gpuval.runtime.job import Job
from gpuval.runtime.worker import Worker

ROOT = Path(__file__).resolve().parent.parent
DATA = ROOT / "tests" / "data"
INPUTS = DATA / "inputs"
PAIRS = DATA / "pairs"
EXPECTED = json.loads((INPUTS / "expected.json").read_text())


def input_binary(name):
    return (INPUTS / "spv" / f"{name}.spv").read_bytes()


def check_tasks(paths):
    return list(map(Task, find_inputs(paths).inputs))


def diff_tasks(original, rewrite):
    return pairs_in(original, rewrite, lambda typed: find_inputs([typed], SHADERS))[0]


def missing(what):
    """A user's run names what it lacks. In CI a skip would hide that nothing was tested."""
    if os.environ.get("CI"):
        pytest.fail(f"{what} is missing, and CI must have it")
    pytest.skip(f"{what} is not installed")


@cache
def has_layer(device):
    try:
        with Worker(device, validate=True) as worker:
            worker.run(Job({}, {}, ()))
    except DeviceError as error:
        assert "validation layer is not installed" in str(error)
        return False
    return True
