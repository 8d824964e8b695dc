"""The public API: numpy arrays in and out, one call to run a shader and one to check it."""

import dataclasses
import os
import threading
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self, TypedDict, Unpack

import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike

from gpuval.base.deadline import limited_to
from gpuval.base.errors import GpuvalError, InputError
from gpuval.base.processes.forks import reset_in_forks
from gpuval.cases.case import Case, Counts, Random, Source, check_keys, counts_of, named_values
from gpuval.cases.recognise import CASE_SUFFIX
from gpuval.cases.toml import build_options, read_case, remap_in, typed
from gpuval.commands.check.cases import case_plan
from gpuval.commands.plan import prepare_in_time
from gpuval.compare.arrays import Array, Tolerance
from gpuval.goldens.staging import members_of
from gpuval.harness.inputs.search import Search
from gpuval.harness.inputs.values import InputGenerator
from gpuval.harness.job_builder import JobBuilder
from gpuval.harness.options import DispatchOptions
from gpuval.loaders.case_binding import bind
from gpuval.pairs.entry_points import pairs_of
from gpuval.pool.devices import DevicePool
from gpuval.pool.settings import Settings
from gpuval.results.failures import VerdictError, failure
from gpuval.results.result import Result, Verdict
from gpuval.runtime.devices import Device, select_devices
from gpuval.runtime.errors import DeviceError
from gpuval.spirv.tools.options import BuildOptions
from gpuval.spirv.tools.programs import DEFAULT_ENV

__all__ = ["Gpu", "GpuvalError", "Random", "Result", "Tolerance", "Verdict", "check", "devices", "run"]

Shader = str | os.PathLike[str] | bytes  # a shader's or a case's file, or SPIR-V
Named = Mapping[str, ArrayLike | Random | Path | Mapping[str, Any]]
_KEEP_THE_GOLDEN = {"passes", "rewrite", "remap", "tolerance", "golden", "includes", "waive", "stage"}


class RunOptions(TypedDict, total=False):
    """The keyword arguments of `run`, named as the keys of a case."""

    passes: str | Sequence[str]
    entry: str
    stage: str
    defines: Mapping[str, str | int | float | bool] | Sequence[str]
    includes: str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
    waive: str | Sequence[str]
    dispatch: int | str | Sequence[int | str]
    framebuffer: Sequence[int]
    vertex: Shader
    vertices: int
    instances: int
    filter: Literal["nearest", "linear"]
    sizes: Mapping[str, int | str | Sequence[int | str]]
    formats: Mapping[str, str]


class CheckOptions(RunOptions, total=False):
    """The keyword arguments of `check`, named as the keys of a case."""

    rewrite: Shader
    vertex_rewrite: Shader
    linked: bool
    remap: bool | Mapping[str, str | float | Sequence[float]]
    expect: Named
    tolerance: Tolerance | Mapping[str, Tolerance]
    golden: bool


def devices() -> list[Device]:
    """Return every device, in the order of `gpuval devices`."""
    return select_devices(["all"])


class Gpu:
    """One device, whose driver stays loaded until `close`, in a process of its own.

    Threads that share a Gpu take turns. A forked process, or one that unpickles it, loads the driver for itself.
    """

    def __init__(
        self,
        device: Device | str | int | None = None,
        *,
        timeout: float = 10.0,
        time: float | None = None,
        seed: int = 0,
        target_env: str = DEFAULT_ENV,
        goldens: str | os.PathLike[str] | None = None,
        root: str | os.PathLike[str] = ".",
        cost: bool = False,
        reduce: bool = False,
    ) -> None:
        patterns = [] if device is None else [str(device)]
        self.device = device if isinstance(device, Device) else select_devices(patterns)[0]
        if self.device.is_broken_driver:
            raise DeviceError(self.device.problem)
        self._settings = Settings(
            build=BuildOptions(target_env),
            search=Search(seed),
            timeout=timeout,
            time=time,
            goldens=None if goldens is None else Path(goldens),
            goldens_required=goldens is not None,
            root=Path(root),
            cost=cost,
            reduce=reduce,
        )
        self._open()

    def _open(self) -> None:
        """Make the state that belongs to this process alone. The driver is loaded when it is first used."""
        self._pool = DevicePool([self.device], self._settings)
        self._lock = threading.RLock()
        reset_in_forks(self)

    def reset_after_fork(self) -> None:
        """Start afresh in a forked process, where the lock may be held by a thread that no longer exists."""
        self._open()

    def __getstate__(self) -> tuple[Device, Settings]:
        return self.device, self._settings

    def __setstate__(self, state: tuple[Device, Settings]) -> None:
        self.device, self._settings = state
        self._open()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        with self._lock:
            pool, self._pool = self._pool, DevicePool([self.device], self._settings)
            pool.__exit__(*failure)

    def close(self) -> None:
        """Unload the driver. A later call loads it again."""
        self.__exit__(None, None, None)

    def run(self, shader: Shader, inputs: Named | None = None, **options: Unpack[RunOptions]) -> dict[str, Array]:
        """Run the shader once, after any passes, and return each output by name. An input not given is zero."""
        check_keys(options, RunOptions.__annotations__)
        case = _case(shader, inputs, {"passes": (), **options})
        modules = bind(case, _name(shader), self._settings, pad=False).modules
        pair = pairs_of(modules)[0]
        with self._lock:
            fit = self._pool.fit
        pins = replace(modules.pins, vertex=modules.vertex_rewrite, fit=fit)
        builder = JobBuilder(
            pair.original.flow, pins, DispatchOptions(nearest_if_unfit=False), pair.rewrite.flow.may_write
        )
        blank = InputGenerator(builder, 0, False, 0).blank
        with self._lock:
            data = blank | self._pool.worker(self.device).run(builder.job(modules.rewrite.binary, blank)).data
        return {name: member.get(data).copy() for name, member in members_of(builder).items() if member.block.output}

    def check(self, shader: Shader, inputs: Named | None = None, **options: Unpack[CheckOptions]) -> Result:
        """Check the shader as `gpuval check` does a case. Raise GpuvalError where that would say `error`."""
        check_keys(options, CheckOptions.__annotations__)
        case, name = _case(shader, inputs, options), _name(shader)
        path = None if isinstance(shader, bytes) else Path(shader)
        if case.golden and not path:
            raise InputError("a golden is found by the shader's file, so give its path")
        # A bare shader's golden was made without these arguments, so with any of them it counts only if asked for.
        is_another_test = bool(inputs) or not options.keys() <= _KEEP_THE_GOLDEN
        is_bare = path is not None and path.suffix.lower() != CASE_SUFFIX
        if is_bare and is_another_test and not (case.golden or self._settings.goldens_required):
            path = None
        try:
            with limited_to(self._pool.seconds_per_shader):
                plan = prepare_in_time(partial(case_plan, case, name, path, self._settings), name)
                with self._lock:
                    (result,) = plan.carry_out_and_reduce(self._pool)
        except VerdictError as error:
            result = failure(name, self.device, error)
        if result.verdict is Verdict.ERROR:
            raise InputError(result.reason)
        return result


def run(
    shader: Shader,
    inputs: Named | None = None,
    *,
    device: Device | str | int | None = None,
    **options: Unpack[RunOptions],
) -> dict[str, Array]:
    """Do `Gpu.run` on a device that is opened for this call."""
    with Gpu(device) as gpu:
        return gpu.run(shader, inputs, **options)


def check(
    shader: Shader,
    inputs: Named | None = None,
    *,
    device: Device | str | int | None = None,
    time: float | None = None,
    reduce: bool = False,
    **options: Unpack[CheckOptions],
) -> Result:
    """Do `Gpu.check` on a device that is opened for this call."""
    with Gpu(device, time=time, reduce=reduce) as gpu:
        return gpu.check(shader, inputs, **options)


def _name(shader: Shader) -> str:
    return "shader" if isinstance(shader, bytes) else os.fspath(shader)


def _source(shader: Shader) -> Source:
    return shader if isinstance(shader, bytes) else Path(shader)


def _counts(key: str, value: Any) -> Counts:
    many = np.atleast_1d(np.asarray(value, object)).tolist()
    return counts_of(key, typed(key, [np.asarray(each).tolist() for each in many], tuple[int | str, ...]))


def _case(shader: Shader, inputs: Named | None, options: Mapping[str, Any]) -> Case:
    """Build the Case for a call. Its arguments win over what a case's file says."""
    source = _source(shader)
    case = read_case(source) if isinstance(source, Path) and source.suffix.lower() == CASE_SUFFIX else Case(source)
    given = {key: value for key, value in options.items() if value is not None}
    building = {key: given.pop(key) for key in given.keys() & {"defines", "includes", "stage", "waive"}}
    folders: Any = building.get("includes", ())
    building["includes"] = list(map(str, [folders] if isinstance(folders, str | os.PathLike) else folders))
    given["build"] = case.build.under(build_options(building, Path()))
    if given.keys() & {"passes", "rewrite", "vertex_rewrite"}:
        passes = given.get("passes", ())
        given = {
            "rewrite": None,
            "vertex_rewrite": None,
            **given,
            "passes": (passes,) if isinstance(passes, str) else tuple(passes),
        }
    given |= {key: _source(given[key]) for key in ("vertex", "rewrite", "vertex_rewrite") if given.get(key)}
    if "remap" in given:
        given["remap"] = remap_in(given["remap"])
    given |= {key: _counts(key, given[key]) for key in ("dispatch", "framebuffer") if key in given}
    if isinstance(given.get("tolerance"), Mapping):
        given["tolerances"] = {**case.tolerances, **given.pop("tolerance")}
    sizes = {name: _counts(f"sizes.{name}", size) for name, size in given.get("sizes", {}).items()}
    given["sizes"] = {**case.sizes, **sizes}
    given["formats"] = {**case.formats, **given.get("formats", {})}
    given["inputs"] = {**case.inputs, **named_values("inputs", inputs or {}, Path())}
    given["expect"] = {**case.expect, **named_values("expect", given.get("expect", {}), Path())}
    return dataclasses.replace(case, **given)
