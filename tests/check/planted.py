"""Tasks that misbehave. They are in a module of their own so that other processes can load them."""

import os
import signal
from dataclasses import dataclass
from pathlib import Path

from gpuval.commands.plan import Plan
from gpuval.commands.tasks import Task
from gpuval.results.result import Result, Verdict
from gpuval.spirv.tools.sources import Input
from tests.processes import eventually


@dataclass(frozen=True, kw_only=True)
class Planted(Task):
    act: object
    early: bool = False

    def prepare(self, settings):
        if self.early:
            self.act()
        return PlantedPlan(name=self.source.name, act=self.act)


def planted(name, act=str, early=False):
    """`act()` gives the verdict, or nothing for `same`."""
    return Planted(Input(Path(name), name, False), act=act, early=early)


@dataclass(frozen=True, kw_only=True, eq=False)
class PlantedPlan(Plan):
    act: object

    def make_results(self, pool):
        return [
            Result(name=self.name, device=each.name, verdict=Verdict(self.act() or "same")) for each in pool.devices
        ]


def bug():
    return {}["missing"]


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def once(marker, act):
    if not marker.exists():
        marker.touch()
        return act()


def wait_for(marker):
    eventually(marker.exists)


def on_host(host, verdict):
    return verdict if os.environ.get("TEST_HOST") == host else None
