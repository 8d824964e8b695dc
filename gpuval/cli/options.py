"""The options that every command that runs shaders takes."""

import math
import sys
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from gpuval.base.errors import InputError
from gpuval.cli.source_flags import SourceFlags, option
from gpuval.compare.arrays import EXACT, Tolerance
from gpuval.devices.pool import DevicePool, told_apart
from gpuval.devices.settings import Settings
from gpuval.harness.inputs.search import DEFAULT_BUDGET, Search
from gpuval.report.files import check_report_paths
from gpuval.runtime.devices import Device, select_devices
from gpuval.runtime.worker import BACKENDS

if TYPE_CHECKING:
    from gpuval.farm.client import Farm

TOLERANCES = ("exact", "vulkan")
_BOUNDS = ("ulp", "atol", "rtol", "nan_bits")
FarmAddress = Annotated[str | None, option("--farm", value="ADDRESS", help="Use the devices of this farm.")]
Tls = Annotated[
    Path | None, option("--tls", value="DIR", envvar="GPUVAL_TLS", help="The certificates of `gpuval farm certify`.")
]


def join_farm(address: str, tls: Path | None) -> "Farm":
    from gpuval.farm.link import Link, require_dask

    link = Link.parse(address, tls, "client")
    require_dask()
    link.knock()
    from gpuval.farm.client import Farm

    return Farm(link)


@dataclass(frozen=True)
class RunFlags(SourceFlags):
    """The flags that check, diff, compare, bless and replay share."""

    device: Annotated[
        list[str] | None,
        option("-d", "--device", value="DEVICE", help="An index, part of a name, all, or emulated-phone."),
    ] = None
    reference: Annotated[str | None, option(value="DEVICE", help="The device whose results are taken as right.")] = None
    goldens: Annotated[Path | None, option(value="DIR", help="Where the goldens are.")] = None
    backend: Annotated[str, option(value="|".join(BACKENDS), help="What runs the two modules.")] = BACKENDS[0]
    seed: Annotated[int, option(value="N", help="Chooses the generated inputs.")] = 0
    budget: Annotated[int, option(value="N", min=0, help="Runs to spend on steering one shader's inputs.")] = (
        DEFAULT_BUDGET
    )
    finite: Annotated[bool, Option("--finite", help="Generate no NaN, infinity or denormal.")] = False
    range: Annotated[list[str] | None, option(value="NAME=LOW:HIGH", help="Keep an input within this range.")] = None
    tolerance: Annotated[
        str, option(value="|".join(TOLERANCES), help="With vulkan, values agree where Vulkan allows a device both.")
    ] = TOLERANCES[0]
    ulp: Annotated[int, option(value="N", min=0, help="Floats this many steps apart agree.")] = 0
    atol: Annotated[float, option(value="X", min=0, help="Floats this far apart agree.")] = 0.0
    rtol: Annotated[float, option(value="X", min=0, help="Floats this share of their size apart agree.")] = 0.0
    nan_bits: Annotated[bool, Option("--nan-bits", help="NaNs with different bits differ.")] = False
    timeout: Annotated[float, option(value="SECONDS", help="The limit for one run on a device.")] = 10.0
    jobs: Annotated[int | None, option("-j", "--jobs", value="N", min=1, help="Shaders checked at once.")] = None
    farm: FarmAddress = None
    tls: Tls = None
    resume: Annotated[bool, Option("--resume", help="Go on with a run that was cut short.")] = False
    validate: Annotated[bool, Option("--validate", help="Fail on any message of the validation layer.")] = False
    no_robust_access: Annotated[
        bool, Option("--no-robust-access", help="Run both modules without robust buffer access, as apps ship.")
    ] = False
    strict: Annotated[bool, Option("--strict", help="Fail on a verdict that leaves doubt.")] = False
    verbose: Annotated[bool, Option("-v", "--verbose", help="Show every result with its evidence.")] = False
    findings: Annotated[Path, option(value="DIR", help="Where the bundles of findings go.")] = Path("gpuval-findings")
    json: Annotated[Path | None, option(value="FILE", help="Write the results as JSON.")] = None
    junit: Annotated[Path | None, option(value="FILE", help="Write the results as JUnit XML.")] = None
    html: Annotated[Path | None, option(value="DIR", help="Write the results as a web page.")] = None

    def settings(self, passes: list[str] | None = None) -> Settings:
        for flag, value, choices in (
            ("backend", self.backend, BACKENDS),
            ("tolerance", self.tolerance, TOLERANCES),
        ):
            if value not in choices:
                raise InputError(f"unknown --{flag} {value!r}; choose from {', '.join(choices)}")
        if not 0 < self.timeout < 1e6 or not math.isfinite(self.atol + self.rtol):
            raise InputError("--timeout must be above 0 and below 1e6, and --atol and --rtol must be finite")
        project, tolerance = self.loaded, self._tolerance()
        tolerances = {name: each for name, each in project.tolerances.items() if name} if project else {}
        return Settings(
            passes=tuple(passes or ()),
            project_passes=project.passes if project else (),
            build=self.build,
            search=Search(self.seed, self.budget, self.finite),
            tolerance=tolerance.for_buffers(),
            tolerances=tolerances | ({"": tolerance} if tolerance != tolerance.for_buffers() else {}),
            ranges={**(project.ranges if project else {}), **dict(map(_range, self.range or ()))},
            timeout=self.timeout,
            backend=self.backend,
            validate=self.validate,
            robust=not self.no_robust_access,
            goldens=self.goldens,
            root=project.folder if project else Path(),
            details=self.html is not None,
        )

    def _tolerance(self) -> Tolerance:
        """Each bound that was typed replaces the project's, and `--tolerance exact` all of them."""
        typed = {name for name in (*_BOUNDS, "tolerance") if name in self.typed or not self.loaded}
        base = self.loaded.tolerances.get("", EXACT) if self.loaded else EXACT
        if "tolerance" in typed:
            base = replace(base, vulkan=True) if self.tolerance == "vulkan" else EXACT
        return replace(base, **{name: getattr(self, name) for name in _BOUNDS if name in typed})

    def check_reports(self, inputs: Iterable[Path]) -> None:
        check_report_paths(self.json, self.junit, self.html, inputs)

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
            if getattr(self, name) != getattr(RunFlags, name) and not self.from_project(name):
                print(f"gpuval: warning: {command} ignores --{name.replace('_', '-')}", file=sys.stderr)

    def repeating(self) -> list[str]:
        """The flags, other than the device, that decide a verdict."""
        names: tuple[str, ...] = (
            "reference",
            "goldens",
            "backend",
            "target_env",
            "seed",
            "budget",
            "finite",
            "ulp",
            "atol",
            "rtol",
        )
        names += ("tolerance", "nan_bits", "timeout", "validate", "define", "include", "entry", "waive", "range")
        flags = []
        for name in (*names, "no_robust_access", "project", "no_project", *(("farm", "tls") if self.farm else ())):
            value, overrides = getattr(self, name), self.loaded and name in self.typed - {"project"}
            if overrides or (value != getattr(RunFlags, name) and not self.from_project(name)):
                for each in value if isinstance(value, list) else [value]:
                    flags += [f"--{name.replace('_', '-')}", *([] if each is True else [str(each)])]
        return flags


def _range(text: str) -> tuple[str, tuple[float, float]]:
    name, _, ends = text.rpartition("=")
    with suppress(ValueError):
        low, high = map(float, ends.split(":"))
        if name and low <= high and math.isfinite(high - low):
            return name.strip(), (low, high)
    raise InputError(f"--range takes a name and two finite numbers in order, as in gain=0:10, not {text!r}")
