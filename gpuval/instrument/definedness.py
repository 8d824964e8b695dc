"""Asks the instrumented copy whether a module is defined on an input, and which of its outputs are."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import count, islice

import numpy as np
from msgspec import Struct, field
from msgspec.structs import replace

from gpuval.base.errors import GpuvalError
from gpuval.compare.arrays import Array
from gpuval.instrument.faults import Fault
from gpuval.instrument.launch import Inputs
from gpuval.instrument.order import MORE_ORDERS, ORDERS
from gpuval.instrument.races import LoggedFaults
from gpuval.instrument.scatter import BY_LANE
from gpuval.instrument.thresholds import StandIns
from gpuval.instrument.trace import Trace
from gpuval.instrument.tracer import Controls, Tracer
from gpuval.instrument.undefined_values import LOOSE, STRICT, UNSET, Cause
from gpuval.runtime.job import Job, Outputs
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.module import Instruction

# Runs Jobs on some device. Where the driver dies or hangs, it gives the cause instead.
Run = Callable[[list[Job]], list[Outputs] | str]
MoreStandIns = Callable[[], Sequence[StandIns]]
JobData = dict[str, bytes]  # what a Job read back, by label
ByteMasks = dict[str, Array]  # by output: 1 for each byte that is meant

STAND_INS = ((1234.5, 3), (-0.375, 1))  # a float and an integer
MORE_STAND_INS = ((float("nan"), 2), (0.0, 0), (0.625, 7), (-4321.5, 1))  # the last is for a negative threshold
_MAX_FAILURES = 3
_FIRST_DRAWS = 24  # runs with unset values at random; a large shader gets fewer
_DRAWS_BUDGET = 2000  # in runs of a small shader
_IN_VAIN = 128  # such runs times the elements sought, before it gives up on finding any


class TraceFailedError(GpuvalError):
    """The driver died or ran out of time on an instrumented copy."""


def data_from(run: Run, jobs: list[Job]) -> list[JobData]:
    """Run the Jobs and return what each read back. Raise TraceFailedError if the driver dies or hangs."""
    outputs = run(jobs)
    if isinstance(outputs, str):
        raise TraceFailedError(outputs)
    return [each.data for each in outputs]


class Screening(Struct, frozen=True, eq=False):
    """How far a module is defined on one input."""

    inputs: Inputs
    trace: Trace | None
    fault: Fault | None
    bits: Array = field(default_factory=lambda: np.zeros((0, 0), np.bool_))  # what surely ran, by lane
    undefined: ByteMasks = {}
    logged: LoggedFaults = field(default_factory=LoggedFaults)  # also those that need not spoil the run

    @property
    def has_unset(self) -> bool:
        """Whether a value may have been used before it was set."""
        return bool(self.trace and (self.trace.met_undefined & UNSET or self.logged.unset_read))


class DefinednessCheck:
    """Runs one instrumented copy on one device."""

    def __init__(self, tracer: Tracer, run: Run, strict_only: bool = False) -> None:
        """`strict_only` is for a rewrite, which a loosely undefined value does not accuse."""
        self.tracer, self.run, self._strict_only = tracer, run, strict_only
        self._kinds = STRICT | UNSET | (0 if strict_only else LOOSE)
        self.failures: list[str] = []
        self._tried_lighter = False
        self._log_faults: dict[tuple[int, ...], LoggedFaults] = {}

    @property
    def broken(self) -> bool:
        """Each failure costs a restart, and perhaps the whole time limit."""
        return len(self.failures) >= _MAX_FAILURES

    def runs(self, inputs: Inputs, controls: Sequence[Controls]) -> Iterator[tuple[Trace, dict[str, bytes]]]:
        """The trace and the outputs for each. Large outputs are held one run at a time."""
        for batch in [[each] for each in controls] if self.tracer.launch.large else filter(None, [controls]):
            if self.broken:
                raise TraceFailedError(self.failures[-1])
            outputs = self._run(inputs, batch)
            if isinstance(outputs, str):
                self.failures.append(outputs)
                raise TraceFailedError(outputs)
            while outputs:
                data = outputs.pop(0).data
                yield self.tracer.read(data), data

    def _run(self, inputs: Inputs, batch: Sequence[Controls]) -> list[Outputs] | str:
        """A copy that the driver has never got through gives way to a lighter one."""
        history = self.tracer.history
        if history.too_heavy and not self.tracer.light:
            self.tracer = self.tracer.lighten()
        tracer = self.tracer
        outputs = self.run([tracer.launch.job(tracer.binary, inputs, tracer.control(each)) for each in batch])
        if isinstance(outputs, str) and not (tracer.light or history.has_run or self._tried_lighter):
            self._tried_lighter, lighter = True, tracer.lighten()
            outputs = self.run([lighter.launch.job(lighter.binary, inputs, lighter.control(each)) for each in batch])
            self.tracer, history.too_heavy = (tracer, False) if isinstance(outputs, str) else (lighter, True)
        history.has_run |= not isinstance(outputs, str)
        return outputs

    def trace(self, inputs: Inputs, focus: Instruction | None = None) -> Trace | None:
        """One run, with no look for races or undefined values."""
        try:
            return next(self.runs(inputs, [Controls(focus=self.tracer.probes.numbers[focus] if focus else 0)]))[0]
        except TraceFailedError:
            return None

    def with_stand_ins(self, stand_ins: StandIns, causes: int | None = None) -> Controls:
        """For all causes of undefined values, or for the first few."""
        causes = len(self.tracer.undefined_values.causes) if causes is None else causes
        return Controls(0, causes, 0 if self._strict_only else causes, *stand_ins)

    def screen(self, inputs: Inputs, thorough: bool = False, also: MoreStandIns = list) -> Screening:
        """`also` gives those that another version of the module gets. It is asked only if any are needed."""
        try:
            return self._screen(inputs, thorough, also)
        except TraceFailedError as error:
            return Screening(inputs, None, Fault("driver", str(error)))

    def _screen(self, inputs: Inputs, thorough: bool, also: MoreStandIns) -> Screening:
        first, plain = next(self.runs(inputs, [Controls(logging=True)]))
        tracer = self.tracer
        if not first.tripped and tracer.deepen_logs(first):
            del plain
            return self._screen(inputs, thorough, also)
        logged = LoggedFaults() if first.tripped else self._faults_in_logs(first)
        fault = (
            first.tripped or logged.race or (not tracer.workgroup_fill.fills_all and logged.unset_read) or logged.order
        )
        if fault and fault.kind == "order" and not self._order_matters(inputs, plain, thorough):
            fault = None
        found = Screening(inputs, first, fault, first.bits, logged=logged)
        met = first.met_undefined & self._kinds | UNSET * bool(logged.unset_read)
        if (fault and not fault.depends_on_order) or not met:
            return found
        usual = list(map(self.with_stand_ins, STAND_INS + MORE_STAND_INS * thorough))
        telling = map(self.with_stand_ins, [*tracer.undefined_values.telling_stand_ins(met), *also()])
        distinct = len(controls := list(dict.fromkeys([*usual, *telling])))
        if thorough and met & LOOSE:
            # One stand-in can mask another, so the original also gets just those that the rewrite gets.
            controls += [each._replace(loose_causes=0) for each in controls]
        for at, (trace, data) in enumerate(self.runs(inputs, controls)):
            # A value that was chosen for one compare may be of any size, so it may well be no index.
            for tripped in trace.faults(tracer.tripped_word) if at % distinct < len(usual) else ():
                # An undefined index that only reads spoils no more than its own invocation's outputs.
                if not (tripped.contained or (tripped.kind == "loop" and at >= len(STAND_INS))):
                    return replace(found, fault=tripped)
            mark_changes(found.undefined, plain, data)
            found = replace(found, bits=found.bits & trace.bits)
        return found

    def _draws(self) -> Iterator[Controls]:
        """Endless, and alike for every input so that one can be shrunk. Later, every other one serves all lanes."""
        # Values of their own could part the invocations of a workgroup at a barrier, and hang the device.
        apart = BY_LANE * (Op.ControlBarrier not in self.tracer.flow.opcodes)
        for number in count(1):
            seed = number << 1 | apart * (number <= _FIRST_DRAWS or number % 2)
            yield self.with_stand_ins(STAND_INS[0])._replace(scatter=seed)

    def scattered(self, screening: Screening, sought: Callable[[ByteMasks], int] | None = None) -> Screening:
        """Also marks what follows unset values that are drawn at random.

        `sought` counts the elements of interest that have no mark. Once a draw marks some, it goes on for the rest.
        """
        if not (screening.has_unset and screening.trace) or screening.fault:
            return screening
        marks, inputs, spent = dict(screening.undefined), screening.inputs, 0.0
        draws, at_first = self._draws(), sought(marks) if sought else 0
        batch = max(2, int(_FIRST_DRAWS / screening.trace.cost))
        with suppress(TraceFailedError):
            _, plain = next(self.runs(inputs, [Controls()]))
            while spent < _DRAWS_BUDGET:
                for trace, data in self.runs(inputs, list(islice(draws, batch))):
                    mark_changes(marks, plain, data)
                    spent += trace.cost
                left = sought(marks) if sought else 0
                if not left or (left == at_first and left * spent > _IN_VAIN):
                    break
        return replace(screening, undefined=marks)

    def with_nan_marked(self, inputs: Inputs, flip: int = 0) -> dict[str, bytes]:
        """The outputs. Empty, at no cost, if the shader writes no image that could hide a NaN."""
        return next(self.runs(inputs, [Controls(flip=flip)]))[1] if self.tracer.stored_nan.used else {}

    def stored_nan(self, inputs: Inputs) -> tuple[ByteMasks, dict[str, bytes]]:
        """Where a NaN went into an image that cannot hold one, and the outputs with a mark in its place."""
        marks = ByteMasks()
        if marked := self.with_nan_marked(inputs):
            mark_changes(marks, next(self.runs(inputs, [Controls(stores_nan=True)]))[1], marked)
        return marks, marked

    def _faults_in_logs(self, trace: Trace) -> LoggedFaults:
        """Inputs that differ only in their data mostly make the same accesses."""
        key = tuple(hash(log.entries[..., :2].tobytes()) for log in trace.logs)
        if key not in self._log_faults or self._log_faults[key].any_race:
            self._log_faults[key] = trace.faults_in_logs()
        return self._log_faults[key]

    def _order_matters(self, inputs: Inputs, plain: Mapping[str, bytes], thorough: bool) -> bool:
        if not self.tracer.reordering.used:
            return True
        controls = [Controls(order=order) for order in ORDERS + MORE_ORDERS * thorough]
        return any(trace.tripped or data != plain for trace, data in self.runs(inputs, controls))

    def cause_of(self, inputs: Inputs, bytes_: ByteMasks) -> Cause | None:
        """The first cause that makes any of these bytes undefined."""
        values = self.tracer.undefined_values
        causes, stand_ins = values.causes, [*STAND_INS, *MORE_STAND_INS, *values.telling_stand_ins(self._kinds)]

        def reaches(controls: Controls) -> bool:
            marks: ByteMasks = {}
            mark_changes(marks, plain, next(self.runs(inputs, [controls]))[1])
            return any((marks[label] & bytes_[label]).any() for label in marks.keys() & bytes_.keys())

        if len(causes) < 2:
            return next(iter(causes), None)
        with suppress(TraceFailedError, StopIteration):
            _, plain = next(self.runs(inputs, [Controls()]))
            telling = next(
                filter(reaches, [*map(self.with_stand_ins, stand_ins), *islice(self._draws(), _FIRST_DRAWS)])
            )
            return causes[bisect_left(range(1, len(causes)), True, key=lambda n: reaches(_for_first(telling, n)))]
        return None


def _for_first(controls: Controls, causes: int) -> Controls:
    return controls._replace(strict_causes=causes, loose_causes=min(causes, controls.loose_causes))


def mark_changes(marks: ByteMasks, before: Mapping[str, bytes], after: Mapping[str, bytes]) -> bool:
    """Adds to `marks` a 1 for each byte that changed. Returns whether any of those is new."""
    grew = False
    for name, data in after.items():
        if data != before[name]:
            changed = (np.frombuffer(data, np.uint8) != np.frombuffer(before[name], np.uint8)).view(np.uint8)
            grew |= bool((changed > marks.get(name, 0)).any())
            marks[name] = changed | marks.get(name, 0)
    return grew
