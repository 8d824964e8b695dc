"""The options that every command that runs shaders takes."""

import inspect
import math
import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, fields
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from gpuval.base.errors import InputError
from gpuval.checking.settings import Settings
from gpuval.compare.arrays import Tolerance
from gpuval.harness.inputs.search import DEFAULT_BUDGET, Search
from gpuval.runner.devices import DevicePool, told_apart
from gpuval.runtime.devices import Device, select_devices
from gpuval.runtime.worker import BACKENDS
from gpuval.spirv.tools import DEFAULT_ENV, TARGET_ENVS

if TYPE_CHECKING:
    from gpuval.farm.client import Farm

TOLERANCES = ("exact", "vulkan")
Passes = Annotated[
    list[str] | None, Option("-p", "--pass", metavar="PASS", help="A pass to apply; see `gpuval passes`.")
]


def _option(*names: str, value: str, help: str, **more: Any) -> Any:
    return Option(*names, metavar=value, help=help, **more)


FarmAddress = Annotated[str | None, _option("--farm", value="ADDRESS", help="Use the devices of this farm.")]
Tls = Annotated[
    Path | None, _option("--tls", value="DIR", envvar="GPUVAL_TLS", help="The certificates of `gpuval farm certify`.")
]


def join_farm(address: str, tls: Path | None) -> "Farm":
    from gpuval.farm.link import Link, require_dask

    link = Link.parse(address, tls, "client")
    require_dask()
    link.knock()
    from gpuval.farm.client import Farm

    return Farm(link)


@dataclass(frozen=True)
class RunFlags:
    """The flags that check, diff, compare, bless and replay share."""

    device: Annotated[
        list[str] | None, _option("-d", "--device", value="DEVICE", help="An index, part of a name or driver, or all.")
    ] = None
    reference: Annotated[str | None, _option(value="DEVICE", help="The device whose results are taken as right.")] = (
        None
    )
    goldens: Annotated[Path | None, _option(value="DIR", help="Where the goldens are.")] = None
    backend: Annotated[str, _option(value="|".join(BACKENDS), help="What runs the two modules.")] = BACKENDS[0]
    target_env: Annotated[str, _option(value="ENV", help="What source files are built for.")] = DEFAULT_ENV
    seed: Annotated[int, _option(value="N", help="Chooses the generated inputs.")] = 0
    budget: Annotated[int, _option(value="N", min=0, help="Runs to spend on steering one shader's inputs.")] = (
        DEFAULT_BUDGET
    )
    finite: Annotated[bool, Option("--finite", help="Generate no NaN, infinity or denormal.")] = False
    tolerance: Annotated[
        str, _option(value="|".join(TOLERANCES), help="With vulkan, values agree where Vulkan allows a device both.")
    ] = TOLERANCES[0]
    ulp: Annotated[int, _option(value="N", min=0, help="Floats this many steps apart agree.")] = 0
    atol: Annotated[float, _option(value="X", min=0, help="Floats this far apart agree.")] = 0.0
    rtol: Annotated[float, _option(value="X", min=0, help="Floats this share of their size apart agree.")] = 0.0
    nan_bits: Annotated[bool, Option("--nan-bits", help="NaNs with different bits differ.")] = False
    timeout: Annotated[float, _option(value="SECONDS", help="The limit for one run on a device.")] = 10.0
    jobs: Annotated[int | None, _option("-j", "--jobs", value="N", min=1, help="Shaders checked at once.")] = None
    farm: FarmAddress = None
    tls: Tls = None
    resume: Annotated[bool, Option("--resume", help="Go on with a run that was cut short.")] = False
    validate: Annotated[bool, Option("--validate", help="Fail on any message of the validation layer.")] = False
    strict: Annotated[bool, Option("--strict", help="Fail on a verdict that leaves doubt.")] = False
    verbose: Annotated[bool, Option("-v", "--verbose", help="Show every result with its evidence.")] = False
    findings: Annotated[Path, _option(value="DIR", help="Where the bundles of findings go.")] = Path("gpuval-findings")
    json: Annotated[Path | None, _option(value="FILE", help="Write the results as JSON.")] = None
    junit: Annotated[Path | None, _option(value="FILE", help="Write the results as JUnit XML.")] = None
    html: Annotated[Path | None, _option(value="DIR", help="Write the results as a web page.")] = None

    def settings(self, passes: list[str] | None = None) -> Settings:
        for flag, value, choices in (
            ("backend", self.backend, BACKENDS),
            ("target-env", self.target_env, TARGET_ENVS),
            ("tolerance", self.tolerance, TOLERANCES),
        ):
            if value not in choices:
                raise InputError(f"unknown --{flag} {value!r}; choose from {', '.join(choices)}")
        if not 0 < self.timeout < 1e6 or not math.isfinite(self.atol + self.rtol):
            raise InputError("--timeout must be above 0 and below 1e6, and --atol and --rtol must be finite")
        return Settings(
            passes=tuple(passes or ()),
            target_env=self.target_env,
            search=Search(self.seed, self.budget, self.finite),
            tolerance=Tolerance(self.ulp, self.atol, self.rtol, self.nan_bits, vulkan=self.tolerance == "vulkan"),
            timeout=self.timeout,
            backend=self.backend,
            validate=self.validate,
            goldens=self.goldens,
            details=self.html is not None,
        )

    def devices(self, farm: "Farm | None" = None) -> tuple[list[Device], Device | None]:
        """Those under test, and the reference."""
        select = farm.select if farm else select_devices
        reference = select([self.reference])[:1] if self.reference else []
        named = told_apart([*reference, *select(self.device or [])])
        return named[len(reference) :], named[0] if reference else None

    def pool(self, settings: Settings) -> DevicePool:
        if self.farm is None:
            devices, reference = self.devices()
            return DevicePool(devices, settings, reference)
        with ExitStack() as stack:
            farm = stack.enter_context(join_farm(self.farm, self.tls))
            from gpuval.farm.pools import FarmPool

            devices, reference = self.devices(farm)
            stack.pop_all()
            return FarmPool(farm, devices, settings, reference)

    def warn_of_ignored(self, command: str, *names: str) -> None:
        for name in names:
            if getattr(self, name) != getattr(RunFlags, name):
                print(f"gpuval: warning: {command} ignores --{name.replace('_', '-')}", file=sys.stderr)

    def repeating(self) -> list[str]:
        """The flags, other than the device, that decide a verdict."""
        names = ("reference", "goldens", "backend", "target_env", "seed", "budget", "finite", "ulp", "atol", "rtol")
        flags = []
        for name in (*names, "tolerance", "nan_bits", "timeout", "validate", *(("farm", "tls") if self.farm else ())):
            if (value := getattr(self, name)) != getattr(RunFlags, name):
                flags += [f"--{name.replace('_', '-')}", *([] if value is True else [str(value)])]
        return flags


def with_run_options(command: Callable[..., None]) -> Callable[..., None]:
    """Shows Typer the fields of RunFlags in place of the command's `options` parameter."""
    own = [parameter for parameter in inspect.signature(command).parameters.values() if parameter.name != "options"]
    shared = [
        inspect.Parameter(field.name, inspect.Parameter.KEYWORD_ONLY, default=field.default, annotation=field.type)
        for field in fields(RunFlags)
    ]

    @wraps(command)
    def expanded(**given: Any) -> None:
        command(options=RunFlags(**{parameter.name: given.pop(parameter.name) for parameter in shared}), **given)

    expanded.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]
    expanded.__annotations__ = {parameter.name: parameter.annotation for parameter in (*own, *shared)}
    return expanded
