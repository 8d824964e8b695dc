"""Asks the instrumented copy whether a module is defined on an input, and which of its outputs are.

The engine and the search for inputs call `DefinednessCheck.screen` before they compare outputs. It works in two steps:

1. One run looks for a Fault, such as a race or a store out of bounds, which makes the whole run undefined.
2. If that run made undefined values, further runs put stand-ins in their place: numbers that the host chooses.
   An output byte that differs from the plain run, which has no stand-ins, is undefined, and gets a mark.

A cause is one place in the module that can make an undefined value, and `Controls` say how many causes take the
stand-ins. undefined_values.py defines the three kinds of undefined value: STRICT, LOOSE and UNSET.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import count, islice
from typing import NamedTuple

import numpy as np
from msgspec import Struct, field
from msgspec.structs import replace

from gpuval.base.errors import GpuvalError
from gpuval.compare.arrays import Array
from gpuval.instrument.faults import Fault
from gpuval.instrument.influence import ByteMasks, Influence, JobData, mark_changes
from gpuval.instrument.launch import Inputs
from gpuval.instrument.order import MORE_ORDERS, ORDERS
from gpuval.instrument.races import LoggedFaults
from gpuval.instrument.scatter import BY_LANE
from gpuval.instrument.thresholds import StandIns
from gpuval.instrument.trace import Trace, unpack_bits
from gpuval.instrument.tracer import Controls, Tracer
from gpuval.instrument.undefined_values import LOOSE, STRICT, UNSET, Cause
from gpuval.runtime.job import Job, Outputs
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.module import Instruction

# Runs Jobs on some device. Where the driver dies or hangs, it gives the cause instead.
Run = Callable[[list[Job]], list[Outputs] | str]
MoreStandIns = Callable[[], Sequence[StandIns]]  # works out further stand-ins, which is slow, only when asked
Enough = Callable[[ByteMasks], bool]  # tells whether these marks are all that a caller needs

# Each pair is a float and an integer. The numbers are arbitrary, but for being large and small, and of either sign.
STAND_INS = ((1234.5, 3), (-0.375, 1))
NAN_STAND_INS = (float("nan"), 2)  # only NaN gets through a product with 0, as in a blend
MORE_STAND_INS = (NAN_STAND_INS, (0.0, 0), (0.625, 7), (-4321.5, 1))  # a thorough screening adds these
_MAX_FAILURES = 3  # each costs a restart of the driver, and perhaps the whole time limit
_MOST_RECENT_RUNS, _MOST_RECENT_BYTES = 512, 24 << 20  # whose records are kept
# The limits on runs with random unset values. Work is in the unit of `Trace.cost`: one run of a small shader.
_RANDOM_BATCH = 24  # the work between two looks at the marks
_RANDOM_BUDGET = 2000  # the work in all
_GIVE_UP_AFTER = 128  # the work times the number of elements to explain, while none of them has been marked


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
    trace: Trace | None  # of the plain run; None if the driver failed
    fault: Fault | None  # what makes the whole run undefined
    # The bits of coverage, by lane, that were set in the plain run and with every stand-in.
    bits: Array = field(default_factory=lambda: np.zeros((0, 0), np.bool_))
    undefined: ByteMasks = {}  # the output bytes that follow a stand-in
    logged: LoggedFaults = field(default_factory=LoggedFaults)  # also those that need not spoil the run
    outputs: JobData = {}  # of the plain run, unless they are large

    @property
    def has_unset(self) -> bool:
        """Whether a value may have been used before it was set."""
        return bool(self.trace and (self.trace.met_undefined & UNSET or self.logged.unset_read))


class _StandInRun(NamedTuple):
    """One run with stand-ins, and which of the guards that trip in it make the input undefined."""

    controls: Controls
    indices_count: bool
    loops_count: bool

    def is_spoilt_by(self, fault: Fault) -> bool:
        if fault.contained:  # as an undefined index that only reads: the marks on its invocation's outputs cover it
            return False
        return self.loops_count if fault.kind == "loop" else self.indices_count


class DefinednessCheck:
    """The runs of one Tracer on one device."""

    def __init__(self, tracer: Tracer, run: Run, strict_only: bool = False) -> None:
        """With `strict_only`, LOOSE values get no stand-ins. That is for a rewrite, in which they are no fault."""
        self.tracer, self.run, self._strict_only = tracer, run, strict_only
        self._kinds = STRICT | UNSET if strict_only else STRICT | UNSET | LOOSE  # those that get stand-ins
        self.failures: list[str] = []  # the cause of each crash or hang of the driver
        self._tried_lighter = False
        self._log_faults: dict[tuple[int, ...], LoggedFaults] = {}  # by the hashes of the logged addresses
        self._recent_records: dict[tuple[int, int, Tracer], Array] = {}  # by the inputs' hash, the focus and the copy

    @property
    def broken(self) -> bool:
        """Whether the driver has failed so often that nothing more is tried."""
        return len(self.failures) >= _MAX_FAILURES

    # Running the copy

    def runs(
        self, inputs: Inputs, controls: Sequence[Controls], singly: bool = False
    ) -> Iterator[tuple[Trace, JobData]]:
        """Run once for each of the controls, and yield the trace and the outputs. Raise TraceFailedError on a crash.

        With `singly`, each run is made only when its result is asked for.
        """
        if singly or self.tracer.launch.large:  # only one run's outputs are held at a time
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
            while outputs:  # each is popped, so that it is freed once the caller is done with it
                data = outputs.pop(0).data
                yield self.tracer.read(data), data

    def _run_once(self, inputs: Inputs, controls: Controls) -> tuple[Trace, JobData]:
        return next(self.runs(inputs, [controls]))

    def _read_outputs(self, inputs: Inputs, controls: Controls) -> JobData:
        _, outputs = self._run_once(inputs, controls)
        return outputs

    def influence(self, inputs: Inputs, plain: Controls = Controls()) -> Influence[Controls]:  # noqa: B008
        """Return the query for which outputs other controls move on one input, against a run with the `plain` ones."""
        return Influence(lambda controls: (outputs for _, outputs in self.runs(inputs, controls)), plain)

    def _run_batch(self, inputs: Inputs, batch: Sequence[Controls]) -> list[Outputs] | str:
        """Run the copy, and return the outputs or the cause of a failure.

        A driver that has never got through this copy may just be unable to compile so many instruments. So it gets one
        try with the light Tracer, which takes the place of `self.tracer` for good if that works.
        """
        history = self.tracer.history
        if history.too_heavy and not self.tracer.light:
            self.tracer = self.tracer.lighten()
        outputs = self._run_tracer(self.tracer, inputs, batch)
        lighter_may_help = not (self.tracer.light or history.has_run or self._tried_lighter)
        if isinstance(outputs, str) and lighter_may_help:
            self._tried_lighter = True
            lighter = self.tracer.lighten()
            outputs = self._run_tracer(lighter, inputs, batch)
            history.too_heavy = isinstance(outputs, list)
            if history.too_heavy:
                self.tracer = lighter
        if isinstance(outputs, list):
            history.has_run = True
        return outputs

    def _run_tracer(self, tracer: Tracer, inputs: Inputs, batch: Sequence[Controls]) -> list[Outputs] | str:
        return self.run([tracer.launch.job(tracer.binary, inputs, tracer.control(each)) for each in batch])

    def trace(self, inputs: Inputs, focus: Instruction | None = None) -> Trace | None:
        """Run once, and look for neither races nor undefined values. Return None if the driver fails.

        The trace keeps the operands of the instruction in `focus`, for steering. A search often comes back to inputs
        that it has tried, so the latest records are kept, and those inputs do not run again.
        """
        controls = Controls(focus=self.tracer.probes.numbers[focus] if focus else 0)
        if self.tracer.launch.large:  # few inputs are tried, and each is slow to hash
            return self._try_to_trace(inputs, controls)
        key = hash(tuple(inputs.items())), controls.focus, self.tracer
        if key in self._recent_records and not self.broken:
            return Trace(self.tracer, self._recent_records[key], ())
        if trace := self._try_to_trace(inputs, controls):
            self._recent_records[key] = trace.records
            if len(self._recent_records) > min(_MOST_RECENT_RUNS, _MOST_RECENT_BYTES // trace.records.nbytes):
                del self._recent_records[next(iter(self._recent_records))]
        return trace

    def _try_to_trace(self, inputs: Inputs, controls: Controls) -> Trace | None:
        try:
            trace, _ = self._run_once(inputs, controls)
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

    def screen(
        self, inputs: Inputs, thorough: bool = False, also: MoreStandIns = list, until: Enough | None = None
    ) -> Screening:
        """Find whether the module is defined on an input, and which output bytes are not.

        A `thorough` screening tries more stand-ins, and more orders of the invocations.
        `also` gives the stand-ins that another version of the module gets. It is called only if any are needed.
        With `until`, no further stand-in is tried once that holds of the marks so far.
        """
        try:
            return self._screen(inputs, thorough, also, until)
        except TraceFailedError as error:
            return Screening(inputs, None, Fault("driver", str(error)))

    def screen_roughly(self, inputs: Inputs, needs_marks: Callable[[Trace], bool]) -> Screening:
        """Screen an input in at most three runs, to guide a search. It looks for no races, and tries two stand-ins.

        Those are left out too unless `needs_marks` holds of the plain run.
        """
        try:
            trace, plain = self._run_once(inputs, Controls())
            marks: ByteMasks = {}
            if trace.met_undefined & self._kinds and not trace.tripped and needs_marks(trace):
                for _, outputs in self.runs(inputs, list(map(self.with_stand_ins, (STAND_INS[0], NAN_STAND_INS)))):
                    mark_changes(marks, plain, outputs)
        except TraceFailedError as error:
            return Screening(inputs, None, Fault("driver", str(error)))
        return Screening(inputs, trace, trace.tripped, trace.bits, marks, outputs=plain)

    def _screen(self, inputs: Inputs, thorough: bool, also: MoreStandIns, until: Enough | None) -> Screening:
        trace, plain = self._run_logged(inputs)
        logged = LoggedFaults() if trace.tripped else self._find_faults_in_logs(trace)
        # A read of unset workgroup memory spoils the whole run only if that memory could not be given stand-ins.
        unset_read = None if self.tracer.workgroup_fill.fills_all else logged.unset_read
        fault = trace.tripped or logged.race or unset_read or logged.order
        if fault and fault.kind == "order" and not self._order_matters(inputs, plain, thorough):
            fault = None
        kept_outputs = {} if self.tracer.launch.large else plain
        screening = Screening(inputs, trace, fault, trace.bits, logged=logged, outputs=kept_outputs)
        if fault and not fault.depends_on_order:  # otherwise the input may yet run with one invocation at a time
            return screening
        kinds_met = trace.met_undefined & self._kinds
        if logged.unset_read:
            kinds_met |= UNSET
        if not kinds_met:
            return screening
        return self._try_stand_ins(screening, plain, self._plan_stand_ins(trace, kinds_met, thorough, also), until)

    def _run_logged(self, inputs: Inputs) -> tuple[Trace, JobData]:
        """Do the plain run with the access logs on, and repeat it until they are deep enough."""
        trace, plain = self._run_once(inputs, Controls(logging=True))
        while not trace.tripped and self.tracer.deepen_logs(trace):
            del plain  # it may be large, so free it before the next run
            trace, plain = self._run_once(inputs, Controls(logging=True))
        return trace, plain

    def _plan_stand_ins(self, trace: Trace, kinds_met: int, thorough: bool, also: MoreStandIns) -> list[_StandInRun]:
        """List the runs to make: the usual stand-ins, and then NaN and those that are aimed at the shader's compares.

        An aimed value may be of any size, so the guards that it trips do not count. A loop that does not end counts
        only with the two STAND_INS, as one of NaN or zero may well keep any loop going.
        """
        usual = STAND_INS + MORE_STAND_INS if thorough else STAND_INS
        values = self.tracer.undefined_values
        telling = values.telling_stand_ins(kinds_met) if thorough else values.telling_in(trace.records, kinds_met)
        aimed = [NAN_STAND_INS, *telling, *also()]
        distinct_controls = dict.fromkeys(map(self.with_stand_ins, [*usual, *aimed]))
        planned = [
            _StandInRun(controls, indices_count=position < len(usual), loops_count=position < len(STAND_INS))
            for position, controls in enumerate(distinct_controls)
        ]
        if thorough and not self._strict_only:  # even if no value was LOOSE so far, a stand-in may make one so
            # One stand-in can mask another, so the original also gets just those that the rewrite gets.
            planned += [
                _StandInRun(each.controls._replace(loose_causes=0), each.indices_count, loops_count=False)
                for each in planned
            ]
        return planned

    def _try_stand_ins(
        self, screening: Screening, plain: JobData, planned: Sequence[_StandInRun], until: Enough | None
    ) -> Screening:
        """Return the screening with marks on the output bytes in which these runs differ from the `plain` one."""
        assert screening.trace
        marks, packed_bits = ByteMasks(), screening.trace.packed_bits
        tripped_word = self.tracer.tripped_word
        results = self.runs(screening.inputs, [each.controls for each in planned], singly=until is not None)
        for run, (trace, data) in zip(planned, results, strict=True):
            for fault in trace.faults(tripped_word):
                if run.is_spoilt_by(fault):
                    return replace(screening, fault=fault, bits=unpack_bits(packed_bits), undefined=marks)
            mark_changes(marks, plain, data)
            packed_bits = packed_bits & trace.packed_bits
            if until and until(marks):
                break
        return replace(screening, bits=unpack_bits(packed_bits), undefined=marks)

    def run_stand_ins(self, screening: Screening) -> Iterator[tuple[JobData, JobData]]:
        """Yield the outputs of the plain run with those of each run that a thorough screening makes with stand-ins."""
        assert screening.trace
        planned = self._plan_stand_ins(screening.trace, screening.trace.met_undefined & self._kinds, True, list)
        plain = self._read_outputs(screening.inputs, Controls())
        for _, outputs in self.runs(screening.inputs, [each.controls for each in planned], singly=True):
            yield plain, outputs

    def run_loose_cause(self, inputs: Inputs, cause: int) -> Iterator[tuple[JobData, JobData]]:
        """Yield the outputs without and with a stand-in for one cause's LOOSE values: first NaN, and then a number."""
        for float_value, integer in NAN_STAND_INS, STAND_INS[0]:
            without = Controls(loose_causes=cause, float_stand_in=float_value, integer_stand_in=integer)
            (_, plain), (_, changed) = self.runs(inputs, [without, without._replace(loose_causes=cause + 1)])
            yield plain, changed

    def _find_faults_in_logs(self, trace: Trace) -> LoggedFaults:
        """Return the faults in a trace's logs. They are cached, as other data mostly gives the same accesses."""
        key = tuple(log.hash_addresses() for log in trace.logs)
        # Whether a race does harm depends on the values stored, which the key leaves out.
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

    def _generate_random_controls(self) -> Iterator[Controls]:
        """Yield, without end, controls with which the shader draws its unset values at random: see scatter.py.

        The seeds are the same for every input, so that the marks stay put while a finding's input is shrunk.
        """
        # Values of their own could part the invocations of a workgroup at a barrier, and hang the device.
        lanes_may_differ = Op.ControlBarrier not in self.tracer.flow.opcodes
        for number in count(1):
            seed = number << 1  # the lowest bit is BY_LANE
            # After the first batch, every other seed gives all lanes the same values.
            if lanes_may_differ and (number <= _RANDOM_BATCH or number % 2 == 1):
                seed |= BY_LANE
            yield self.with_stand_ins(STAND_INS[0])._replace(scatter=seed)

    def scattered(self, screening: Screening, sought: Callable[[ByteMasks], int] | None = None) -> Screening:
        """Return the screening with marks also on the output bytes that follow random unset values.

        Without `sought` it runs one batch. `sought` takes the marks, and counts the elements that the caller wants
        explained and that have none yet. It then goes on until all have a mark, or that looks hopeless.
        """
        if not (screening.has_unset and screening.trace) or screening.fault:
            return screening
        marks, inputs = dict(screening.undefined), screening.inputs
        random_controls = self._generate_random_controls()
        unmarked_at_first = sought(marks) if sought else 0
        runs_per_batch = max(2, int(_RANDOM_BATCH / screening.trace.cost))
        spent = 0.0
        with suppress(TraceFailedError):  # the marks so far still hold
            plain = self._read_outputs(inputs, Controls())
            while spent < _RANDOM_BUDGET:
                for trace, data in self.runs(inputs, list(islice(random_controls, runs_per_batch))):
                    mark_changes(marks, plain, data)
                    spent += trace.cost
                unmarked = sought(marks) if sought else 0
                is_hopeless = unmarked == unmarked_at_first and unmarked * spent > _GIVE_UP_AFTER
                if unmarked == 0 or is_hopeless:
                    break
        return replace(screening, undefined=marks)

    # NaN in images: see stored_nan.py

    def with_nan_marked(self, inputs: Inputs, flip: int = 0) -> JobData:
        """Return the outputs with NAN_MARK for each NaN, or nothing if no image that is written could hide one.

        `flip` is handed on as `Controls.flip`.
        """
        return self._read_outputs(inputs, Controls(flip=flip)) if self.tracer.stored_nan.used else {}

    def stored_nan(self, inputs: Inputs) -> tuple[ByteMasks, JobData]:
        """Return where a NaN went into an image that cannot hold one, and the outputs with NAN_MARK in its place."""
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
        candidates = [*map(self.with_stand_ins, stand_ins), *islice(self._generate_random_controls(), _RANDOM_BATCH)]
        influence = self.influence(inputs)
        with suppress(TraceFailedError):
            if telling := next((controls for controls in candidates if influence.moves(controls, bytes_)), None):
                # Give the stand-in to ever more causes. The last is not tried, as all together are known to do it.
                indices = range(len(causes) - 1)
                return causes[influence.find_first(indices, lambda last: _limit_causes(telling, last + 1), bytes_)]
        return None


def _limit_causes(controls: Controls, count: int) -> Controls:
    """Return the same controls for only the first few causes."""
    return controls._replace(strict_causes=count, loose_causes=min(count, controls.loose_causes))
