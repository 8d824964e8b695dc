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
_MAX_FAILURES = 3  # each costs a restart of the driver, and perhaps the whole time limit
_FIRST_DRAWS = 24  # runs with unset values at random; a large shader gets fewer
_DRAWS_BUDGET = 2000  # in runs of a small shader
_GIVE_UP_AFTER = 128  # such runs times the elements sought, if none of those has been marked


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
    """The runs of one Tracer on one device."""

    def __init__(self, tracer: Tracer, run: Run, strict_only: bool = False) -> None:
        """`strict_only` is for a rewrite, which a loosely undefined value does not accuse."""
        self.tracer, self.run, self._strict_only = tracer, run, strict_only
        self._kinds = STRICT | UNSET if strict_only else STRICT | UNSET | LOOSE
        self.failures: list[str] = []
        self._tried_lighter = False
        self._log_faults: dict[tuple[int, ...], LoggedFaults] = {}

    @property
    def broken(self) -> bool:
        """Whether the driver has failed so often that nothing more is tried."""
        return len(self.failures) >= _MAX_FAILURES

    # Running the copy

    def runs(self, inputs: Inputs, controls: Sequence[Controls]) -> Iterator[tuple[Trace, JobData]]:
        """Run once for each of the controls, and yield the trace and the outputs. Raise TraceFailedError on a crash."""
        if self.tracer.launch.large:  # only one run's outputs are held at a time
            batches: list[Sequence[Controls]] = [[each] for each in controls]
        else:
            batches = [controls] if controls else []
        for batch in batches:
            if self.broken:
                raise TraceFailedError(self.failures[-1])
            outputs = self._run_batch(inputs, batch)
            if isinstance(outputs, str):
                self.failures.append(outputs)
                raise TraceFailedError(outputs)
            while outputs:
                data = outputs.pop(0).data
                yield self.tracer.read(data), data

    def _run_once(self, inputs: Inputs, controls: Controls) -> tuple[Trace, JobData]:
        return next(self.runs(inputs, [controls]))

    def _read_outputs(self, inputs: Inputs, controls: Controls) -> JobData:
        _, outputs = self._run_once(inputs, controls)
        return outputs

    def _run_batch(self, inputs: Inputs, batch: Sequence[Controls]) -> list[Outputs] | str:
        """Run the copy. If the driver fails, and has never got through this copy, go on with the light one."""

        def run_with(tracer: Tracer) -> list[Outputs] | str:
            return self.run([tracer.launch.job(tracer.binary, inputs, tracer.control(each)) for each in batch])

        history = self.tracer.history
        if history.too_heavy and not self.tracer.light:
            self.tracer = self.tracer.lighten()
        outputs = run_with(self.tracer)
        if isinstance(outputs, str) and not (self.tracer.light or history.has_run or self._tried_lighter):
            self._tried_lighter, lighter = True, self.tracer.lighten()
            outputs = run_with(lighter)
            history.too_heavy = not isinstance(outputs, str)
            if history.too_heavy:
                self.tracer = lighter
        history.has_run |= not isinstance(outputs, str)
        return outputs

    def trace(self, inputs: Inputs, focus: Instruction | None = None) -> Trace | None:
        """Run once, and look for neither races nor undefined values. Return None if the driver fails."""
        try:
            trace, _ = self._run_once(inputs, Controls(focus=self.tracer.probes.numbers[focus] if focus else 0))
        except TraceFailedError:
            return None
        return trace

    def with_stand_ins(self, stand_ins: StandIns, causes: int | None = None) -> Controls:
        """Return the controls that give these stand-ins to all causes of undefined values, or to the first few."""
        causes = len(self.tracer.undefined_values.causes) if causes is None else causes
        float_value, integer = stand_ins
        loose_causes = 0 if self._strict_only else causes
        return Controls(
            strict_causes=causes, loose_causes=loose_causes, float_stand_in=float_value, integer_stand_in=integer
        )

    # Screening

    def screen(self, inputs: Inputs, thorough: bool = False, also: MoreStandIns = list) -> Screening:
        """Find whether the module is defined on an input, and which output bytes are not.

        `also` gives the stand-ins that another version of the module gets. It is called only if any are needed.
        """
        try:
            return self._screen(inputs, thorough, also)
        except TraceFailedError as error:
            return Screening(inputs, None, Fault("driver", str(error)))

    def _screen(self, inputs: Inputs, thorough: bool, also: MoreStandIns) -> Screening:
        trace, plain = self._run_once(inputs, Controls(logging=True))
        while not trace.tripped and self.tracer.deepen_logs(trace):
            del plain  # it may be large
            trace, plain = self._run_once(inputs, Controls(logging=True))
        logged = LoggedFaults() if trace.tripped else self._find_faults_in_logs(trace)
        # A read of unset workgroup memory spoils the whole run only if that memory could not be given stand-ins.
        unset_read = None if self.tracer.workgroup_fill.fills_all else logged.unset_read
        fault = trace.tripped or logged.race or unset_read or logged.order
        if fault and fault.kind == "order" and not self._order_matters(inputs, plain, thorough):
            fault = None
        screening = Screening(inputs, trace, fault, trace.bits, logged=logged)
        kinds_met = trace.met_undefined & self._kinds
        if logged.unset_read:
            kinds_met |= UNSET
        if (fault and not fault.depends_on_order) or not kinds_met:
            return screening
        return self._try_stand_ins(screening, plain, kinds_met, thorough, also)

    def _try_stand_ins(
        self, screening: Screening, plain: JobData, kinds_met: int, thorough: bool, also: MoreStandIns
    ) -> Screening:
        """Mark the output bytes that change when undefined values take stand-ins. `plain` has the outputs without."""
        tracer = self.tracer
        usual = STAND_INS + MORE_STAND_INS if thorough else STAND_INS
        stand_ins = [*usual, *tracer.undefined_values.telling_stand_ins(kinds_met), *also()]
        controls = list(dict.fromkeys(map(self.with_stand_ins, stand_ins)))
        distinct = len(controls)
        if thorough and kinds_met & LOOSE:
            # One stand-in can mask another, so the original also gets just those that the rewrite gets.
            controls += [each._replace(loose_causes=0) for each in controls]
        for index, (trace, data) in enumerate(self.runs(screening.inputs, controls)):
            # A value that was chosen for one compare may be of any size, so it may well be no index.
            faults = trace.faults(tracer.tripped_word) if index % distinct < len(usual) else []
            for fault in faults:
                # An undefined index that only reads spoils no more than its own invocation's outputs.
                if not (fault.contained or (fault.kind == "loop" and index >= len(STAND_INS))):
                    return replace(screening, fault=fault)
            mark_changes(screening.undefined, plain, data)
            screening = replace(screening, bits=screening.bits & trace.bits)
        return screening

    def _find_faults_in_logs(self, trace: Trace) -> LoggedFaults:
        """Return the faults in a trace's logs. They are cached, as other data mostly gives the same accesses."""
        key = tuple(log.hash_addresses() for log in trace.logs)
        if key not in self._log_faults or self._log_faults[key].any_race:
            self._log_faults[key] = trace.faults_in_logs()
        return self._log_faults[key]

    def _order_matters(self, inputs: Inputs, plain: Mapping[str, bytes], thorough: bool) -> bool:
        """Tell whether the outputs change when the invocations run in other orders, or that cannot be tried."""
        if not self.tracer.reordering.used:
            return True
        controls = [Controls(order=order) for order in (ORDERS + MORE_ORDERS if thorough else ORDERS)]
        return any(trace.tripped or data != plain for trace, data in self.runs(inputs, controls))

    # Unset values at random

    def _draw_controls(self) -> Iterator[Controls]:
        """Yield controls with one seed after another, without end. Every input gets the same, so one can shrink."""
        # Values of their own could part the invocations of a workgroup at a barrier, and hang the device.
        lanes_may_differ = Op.ControlBarrier not in self.tracer.flow.opcodes
        for number in count(1):
            seed = number << 1
            if lanes_may_differ and (number <= _FIRST_DRAWS or number % 2):  # later, every other one serves all lanes
                seed |= BY_LANE
            yield self.with_stand_ins(STAND_INS[0])._replace(scatter=seed)

    def scattered(self, screening: Screening, sought: Callable[[ByteMasks], int] | None = None) -> Screening:
        """Return the screening with marks also on what follows unset values that are drawn at random.

        `sought` counts the elements of interest that have no mark. Once a draw marks some, it goes on for the rest.
        """
        if not (screening.has_unset and screening.trace) or screening.fault:
            return screening
        marks, inputs, spent = dict(screening.undefined), screening.inputs, 0.0
        draws, unmarked_at_first = self._draw_controls(), sought(marks) if sought else 0
        batch = max(2, int(_FIRST_DRAWS / screening.trace.cost))
        with suppress(TraceFailedError):
            plain = self._read_outputs(inputs, Controls())
            while spent < _DRAWS_BUDGET:
                for trace, data in self.runs(inputs, list(islice(draws, batch))):
                    mark_changes(marks, plain, data)
                    spent += trace.cost
                unmarked = sought(marks) if sought else 0
                if not unmarked or (unmarked == unmarked_at_first and unmarked * spent > _GIVE_UP_AFTER):
                    break
        return replace(screening, undefined=marks)

    # NaN in images

    def with_nan_marked(self, inputs: Inputs, flip: int = 0) -> JobData:
        """Return the outputs with NAN_MARK for each NaN, or nothing if no image that is written could hide one."""
        return self._read_outputs(inputs, Controls(flip=flip)) if self.tracer.stored_nan.used else {}

    def stored_nan(self, inputs: Inputs) -> tuple[ByteMasks, JobData]:
        """Return where a NaN went into an image that cannot hold one, and the outputs with a mark in its place."""
        marks = ByteMasks()
        if marked := self.with_nan_marked(inputs):
            mark_changes(marks, self._read_outputs(inputs, Controls(stores_nan=True)), marked)
        return marks, marked

    # Causes

    def cause_of(self, inputs: Inputs, bytes_: ByteMasks) -> Cause | None:
        """Return the first cause that makes any of these bytes undefined, found by bisection."""
        values = self.tracer.undefined_values
        causes = values.causes
        if len(causes) < 2:
            return next(iter(causes), None)
        stand_ins = [*STAND_INS, *MORE_STAND_INS, *values.telling_stand_ins(self._kinds)]
        candidates = [*map(self.with_stand_ins, stand_ins), *islice(self._draw_controls(), _FIRST_DRAWS)]

        def reaches(controls: Controls) -> bool:
            marks: ByteMasks = {}
            mark_changes(marks, plain, self._read_outputs(inputs, controls))
            return any((marks[label] & bytes_[label]).any() for label in marks.keys() & bytes_.keys())

        with suppress(TraceFailedError):
            plain = self._read_outputs(inputs, Controls())
            if telling := next(filter(reaches, candidates), None):
                counts = range(1, len(causes))
                return causes[bisect_left(counts, True, key=lambda count: reaches(_limit_causes(telling, count)))]
        return None


def _limit_causes(controls: Controls, count: int) -> Controls:
    """Return the same controls for only the first few causes."""
    return controls._replace(strict_causes=count, loose_causes=min(count, controls.loose_causes))


def mark_changes(marks: ByteMasks, before: Mapping[str, bytes], after: Mapping[str, bytes]) -> bool:
    """Add to `marks` a 1 for each byte that changed, and return whether any of those is new."""
    grew = False
    for name, data in after.items():
        if data != before[name]:
            changed = (np.frombuffer(data, np.uint8) != np.frombuffer(before[name], np.uint8)).view(np.uint8)
            grew |= bool((changed > marks.get(name, 0)).any())
            marks[name] = changed | marks.get(name, 0)
    return grew
