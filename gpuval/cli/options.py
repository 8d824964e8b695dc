"""Defines the options that every command that runs shaders takes."""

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
from gpuval.goldens.places import find_blessed_root
from gpuval.harness.inputs.search import DEFAULT_BUDGET, Search
from gpuval.loaders.search import Found
from gpuval.pool.devices import DevicePool, told_apart
from gpuval.pool.settings import DEFAULT_TIME, EXACT_PASSES, WORKAROUND_PASSES, BetweenDevices, Settings
from gpuval.report.files import check_report_paths
from gpuval.report.progress import progress
from gpuval.runtime.devices import Device, select_devices
from gpuval.runtime.worker import BACKENDS
from gpuval.spirv.reflect.places import join_remaps

if TYPE_CHECKING:
    from gpuval.farm.client import Farm

TOLERANCES = ("exact", "vulkan")
_BOUNDS = ("ulp", "atol", "rtol", "nan_bits")
_DECIDING = (
    *("reference", "goldens", "no_goldens", "backend", "target_env", "seed", "budget", "finite", "ulp", "atol", "rtol"),
    *("tolerance", "nan_bits", "timeout", "time", "validate", "define", "include", "entry", "waive", "range"),
    *("stage", "no_robust_access", "remap", "project", "no_project"),
)
FarmAddress = Annotated[str | None, option("--farm", value="ADDRESS", help="Use the devices of this farm.")]
Tls = Annotated[
    Path | None, option("--tls", value="DIR", envvar="GPUVAL_TLS", help="The certificates of `gpuval farm certify`.")
]


def join_farm(address: str, tls: Path | None) -> "Farm":
    """Connect to a farm. A scheduler that is not there is found out before Dask is loaded, which takes long."""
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
    no_goldens: Annotated[bool, Option("--no-goldens", help="Do not compare with goldens.")] = False
    backend: Annotated[str, option(value="|".join(BACKENDS), help="What runs the two modules.")] = BACKENDS[0]
    seed: Annotated[int, option(value="N", help="Chooses the generated inputs.")] = 0
    budget: Annotated[int, option(value="N", min=0, help="Runs to spend searching for one shader's inputs.")] = (
        DEFAULT_BUDGET
    )
    finite: Annotated[bool, Option("--finite", help="Generate no NaN, infinity or denormal.")] = False
    range: Annotated[list[str] | None, option(value="NAME=LOW:HIGH", help="Keep an input within this range.")] = None
    remap: Annotated[
        bool, Option("--remap", help="The application changes too: match resources by name, and then by place.")
    ] = False
    tolerance: Annotated[
        str | None,
        option(
            value="|".join(TOLERANCES),
            help="With vulkan, values agree where Vulkan allows both. That is the default between devices only.",
        ),
    ] = None
    ulp: Annotated[int, option(value="N", min=0, help="Floats this many steps apart agree.")] = 0
    atol: Annotated[float, option(value="X", min=0, help="Floats this far apart agree.")] = 0.0
    rtol: Annotated[float, option(value="X", min=0, help="Floats this share of their size apart agree.")] = 0.0
    nan_bits: Annotated[bool, Option("--nan-bits", help="NaNs with different bits differ.")] = False
    timeout: Annotated[float, option(value="SECONDS", help="The limit for one run on a device.")] = 10.0
    time: Annotated[
        float | None,
        option(value="SECONDS", help=f"The limit for one shader.  [default: {DEFAULT_TIME:g} for each device]"),
    ] = None
    jobs: Annotated[int | None, option("-j", "--jobs", value="N", min=1, help="Shaders checked at once.")] = None
    farm: FarmAddress = None
    tls: Tls = None
    resume: Annotated[bool, Option("--resume", help="Go on with a run that was cut short.")] = False
    no_cache: Annotated[bool, Option("--no-cache", help="Search for inputs afresh, and keep none.")] = False
    validate: Annotated[bool, Option("--validate", help="Fail on any message of the validation layer.")] = False
    no_robust_access: Annotated[
        bool, Option("--no-robust-access", help="Run both modules without robust buffer access, as apps ship.")
    ] = False
    strict: Annotated[bool, Option("--strict", help="Also fail where something was not tested.")] = False
    verbose: Annotated[bool, Option("-v", "--verbose", help="Show every result with its evidence.")] = False
    findings: Annotated[Path, option(value="DIR", help="Where the bundles of findings go.")] = Path("gpuval-findings")
    json: Annotated[Path | None, option(value="FILE", help="Write the results as JSON.")] = None
    junit: Annotated[Path | None, option(value="FILE", help="Write the results as JUnit XML.")] = None
    html: Annotated[Path | None, option(value="DIR", help="Write the results as a web page.")] = None

    def settings(self, passes: list[str] | None = None) -> Settings:
        """Check the flags, and return the Settings that they and the project file make."""
        self._check_values()
        project, tolerance = self.loaded, self._make_tolerance()
        tolerances = {name: each for name, each in project.tolerances.items() if name} if project else {}
        if tolerance != tolerance.for_buffers():  # it has bounds that apply to images alone
            tolerances[""] = tolerance
        return Settings(
            passes=tuple(passes or ()),
            project_passes=project.passes if project else (),
            default_passes=WORKAROUND_PASSES if self.reference else EXACT_PASSES,
            build=self.build,
            search=Search(self.seed, self.budget, self.finite),
            tolerance=tolerance.for_buffers(),
            between_devices=BetweenDevices.USER_TOLERANCE if self._names_a_tolerance else BetweenDevices.VULKAN,
            tolerances=tolerances,
            ranges={**(project.ranges if project else {}), **self.typed_ranges},
            remap=join_remaps({} if self.remap else None, project.remap if project else None),
            programs=project.programs if project else (),
            timeout=self.timeout,
            time=self.time,
            backend=self.backend,
            validate=self.validate,
            robust=not self.no_robust_access,
            goldens=self.goldens,
            # The two trees of a `diff` cannot both lie where the project keeps its shaders.
            goldens_required=self.goldens is not None and not (self.trees and self.from_project("goldens")),
            goldens_ignored=self.no_goldens,
            root=project.folder if project else Path() if self.goldens else find_blessed_root(),
            details=self.html is not None,
            cache=not self.no_cache,
        )

    def _check_values(self) -> None:
        for flag, value, choices in (("backend", self.backend, BACKENDS), ("tolerance", self.tolerance, TOLERANCES)):
            if value is not None and value not in choices:
                raise InputError(f"unknown --{flag} {value!r}; choose from {', '.join(choices)}")
        if not 0 < self.timeout < 1e6 or not math.isfinite(self.atol + self.rtol):
            raise InputError("--timeout must be above 0 and below 1e6, and --atol and --rtol must be finite")
        if self.no_goldens and "goldens" in self.typed:
            raise InputError("give --goldens or --no-goldens, not both")

    @property
    def typed_ranges(self) -> dict[str, tuple[float, float]]:
        return dict(map(_parse_range, self.range or ()))

    @property
    def _names_a_tolerance(self) -> bool:
        """Tell whether the user said how far any two values may be apart, by a flag or in the project file."""
        in_project = self.loaded is not None and "" in self.loaded.tolerances
        return in_project or not self.typed.isdisjoint((*_BOUNDS, "tolerance"))

    def _make_tolerance(self) -> Tolerance:
        """Return the run's tolerance. A typed bound replaces the project's, and `--tolerance exact` replaces all."""
        base = self.loaded.tolerances.get("", EXACT) if self.loaded else EXACT
        if self.tolerance:
            base = replace(base, vulkan=True) if self.tolerance == "vulkan" else EXACT
        bounds = {name: getattr(self, name) for name in _BOUNDS if name in self.typed or not self.loaded}
        return replace(base, **bounds)

    def check_ranges(self, found: Found, settings: Settings) -> None:
        """Refuse a range that matches no input of the run. A project's ranges must match only if all of it is run."""
        ranges = settings.ranges if found.is_whole_project else self.typed_ranges
        if ranges:
            from gpuval.loaders.ranges import require_ranges_to_match

            with progress(1, "matching the ranges to inputs"):  # that compiles every source
                require_ranges_to_match(ranges, found.inputs, settings)

    def check_reports(self, inputs: Iterable[Path]) -> None:
        check_report_paths(self.json, self.junit, self.html, inputs)

    def devices(self, farm: "Farm | None" = None) -> tuple[list[Device], Device | None]:
        """Return the devices under test, and the reference."""
        select = farm.select if farm else select_devices
        reference = select([self.reference])[:1] if self.reference else []
        named = told_apart([*reference, *select(self.device or [])])
        return named[len(reference) :], named[0] if reference else None

    def pool(self, settings: Settings) -> DevicePool:
        """Return the pool of the chosen devices, on this host or on the farm."""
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
        """Return the flags, other than the device, that another run needs to come to the same verdict."""
        words = []
        for name in (*_DECIDING, "farm", "tls") if self.farm else _DECIDING:
            value, flag = getattr(self, name), f"--{name.replace('_', '-')}"
            # A flag that was typed with its default value still replaces the project's, or what Vulkan allows.
            overrides = name in self.typed and name != "project" and (self.loaded or name in _BOUNDS)
            if not overrides and (value == getattr(RunFlags, name) or self.from_project(name)):
                continue
            if value is True:
                words.append(flag)
            else:
                for each in value if isinstance(value, list) else [value]:
                    words += [flag, str(each)]
        return words


def _parse_range(text: str) -> tuple[str, tuple[float, float]]:
    name, _, ends = text.rpartition("=")
    with suppress(ValueError):
        low, high = map(float, ends.split(":"))
        if name and low <= high and math.isfinite(high - low):
            return name.strip(), (low, high)
    raise InputError(f"--range takes a name and two finite numbers in order, as in gain=0:10, not {text!r}")
