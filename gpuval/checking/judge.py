"""Decides the verdict for one ModulePair on one device, from the trials that it is shown."""

from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace

from gpuval.base.errors import GpuvalError
from gpuval.checking import reference
from gpuval.checking.differences import Difference, differences
from gpuval.checking.entry_points import EntryPointPair
from gpuval.checking.evidence import Evidence
from gpuval.checking.modules import ModulePair
from gpuval.checking.observe import Observation, Observer
from gpuval.findings.bundle import pack
from gpuval.findings.explain import Finding, Test, confirm, describe
from gpuval.harness.inputs.explore import Explorer, InstrumentedEntry, ScreenedInput
from gpuval.harness.resources.blocks import Inputs
from gpuval.instrument.definedness import Screening
from gpuval.instrument.guards import Fault
from gpuval.results.failures import VerdictError, failure
from gpuval.results.result import Result, SiteEvidence, Verdict
from gpuval.runner.devices import DevicePool
from gpuval.runtime.devices import Device

_MAX_OWN_FAULTS = 2
_ROUNDING_ULP = 16


class Judge:
    def __init__(self, subject: ModulePair, pairs: list[EntryPointPair], pool: DevicePool, device: Device) -> None:
        self.subject, self.pool, self.device = subject, pool, device
        self.evidence = Evidence(subject, pairs)
        self.decided: Result | None = None
        self._observers: dict[InstrumentedEntry, Observer] = {}
        self._shown: set[Observer] = set()  # those with a run that counts
        self._untraced: list[tuple[Observer, Inputs]] = []
        self._dropped: Counter[Fault] = Counter()
        self._dropped_origins: set[int | None] = set()
        self._untraceable: dict[EntryPointPair, ScreenedInput] = {}
        self._intended: Finding | None = None
        self._intended_counts = [0, 0]  # elements, runs
        self._cured: Finding | None = None
        self._drifted = False
        self._unsettled = ""  # something went wrong that could not be pinned on the rewrite
        self._idle: list[str] = []  # entry points that never ran on a defined input

    def observer(self, pair: EntryPointPair, bench: InstrumentedEntry) -> Observer:
        if bench not in self._observers:
            self._observers[bench] = Observer(self.pool, self.device, pair, bench)
        return self._observers[bench]

    def observe(self, pair: EntryPointPair, trial: ScreenedInput, steered_here: bool) -> Observation | None:
        """None where the input is not defined on this device, whose arithmetic may lead elsewhere."""
        observer, inputs = self.observer(pair, trial.bench), trial.screening.inputs
        screening = observer.vet(trial.screening if steered_here else observer.screen.screen(inputs))
        if screening.fault:
            self._dropped[screening.fault] += 1
            if screening.fault.kind == "driver":
                self._untraceable.setdefault(pair, trial)
            return None
        try:
            seen = observer.observe(screening)
        except VerdictError as error:
            if _wholly_defined(screening) or self._dropped[Fault("driver", str(error))] >= _MAX_OWN_FAULTS:
                raise
            self._dropped[Fault("driver", str(error))] += 1
            self._unsettled = f"on an input that leaves the original partly undefined, {error}"
            return None
        self.evidence.add(seen)
        self._shown.add(observer)
        if self.subject.rewrite.aligned and pair.rewrite.anchors:  # what a built-in pass reports needs no such trace
            self._untraced.append((observer, inputs))
            if trial.bench.builder.large:
                self._trace_rewrite()
        return seen

    def weigh(self, seen: Observation) -> None:
        """Original against rewrite, on this device alone."""

        def test(inputs: Inputs) -> tuple[Observation, list[Difference]] | None:
            again = seen.observer.look(inputs)
            return (again, again.accusing) if again else None

        if seen.accusing:
            self._accuse(seen, test, "the outputs differ")
        else:
            self._note_intended(seen)

    def weigh_against(self, seen: Observation, right: Observation) -> None:
        """The reference has found nothing wrong with the rewrite on this input."""

        def test_for(kind: str) -> Test:
            def test(inputs: Inputs) -> tuple[Observation, list[Difference]] | None:
                here, there = seen.observer.look(inputs), right.observer.look(inputs)
                return (
                    (here, getattr(reference.rule(there, here), kind))
                    if here and there and not there.accusing
                    else None
                )

            return test

        ruling, name = reference.rule(right, seen), right.observer.device.name
        self._drifted |= bool(ruling.drift)
        if ruling.broken:
            self._accuse(seen, test_for("broken"), f"the rewrite is wrong here and right on {name}", reference.BREAKS)
        elif ruling.unfixed:
            self._accuse(seen, test_for("unfixed"), f"both modules disagree with {name}", reference.DOES_NOT_FIX)
        elif ruling.cured and not self._cured:
            self._cured = confirm(seen.screening.inputs, test_for("cured"))
        elif not seen.accusing:
            self._note_intended(seen)

    def _accuse(self, seen: Observation, test: Test, reason: str, workaround: str = "") -> None:
        if finding := confirm(seen.screening.inputs, test):
            self._trace_rewrite()
            self.decided = self._with(finding, Verdict.DIFFERS, reason, workaround)
        elif again := seen.observer.look(seen.screening.inputs):
            outputs = seen.observer.outputs
            if again.unsteady or differences(outputs, seen.original, again.original, again.ignored):
                self._unsettled = "the original gives other outputs from one run to the next"
            elif differences(outputs, seen.rewrite, again.rewrite, again.ignored):
                self._unsettled = "the rewrite differed once, and then did not"

    def _note_intended(self, seen: Observation) -> None:
        if found := seen.differences:
            self._intended_counts[0] += sum(int(difference.where.sum()) for difference in found)
            self._intended_counts[1] += 1
            self._intended = self._intended or Finding.of(describe(seen, found), found, seen)

    def fail(self, error: GpuvalError) -> None:
        self.decided = failure(self.subject.name, self.device, error)

    def close_entry(self, pair: EntryPointPair, explorer: Explorer) -> None:
        """Takes what the exploration of one entry point leaves to be known."""
        self._dropped += explorer.dropped
        self._dropped_origins |= explorer.dropped_origins
        if not any(observer.pair is pair for observer in self._shown):
            self._idle.append(pair.original.flow.interface.entry.name)
            # An instrumented copy that never ran may have died of what the original dies of.
            only_died = {fault.kind for fault in explorer.dropped} == {"driver"}
            if trial := self._untraceable.get(pair, explorer.first if only_died else None):
                self.observer(pair, trial.bench).run(self.subject.original, trial.screening.inputs, "original")
        self._trace_rewrite()

    def _trace_rewrite(self) -> None:
        """Left to the end, as it costs a compile."""
        while self._untraced:
            observer, inputs = self._untraced.pop()
            if trace := observer.rewrite_screen.trace(inputs):
                self.evidence.rewrite.add(trace, trace.bits)

    @property
    def satisfied(self) -> bool:
        """With no site to test, a few runs that wrote something say all that more would."""
        return self.evidence.wrote and not (self.subject.rewrite.sites or self.subject.rewrite.mostly_rewritten)

    def result(self) -> Result:
        if self.decided:
            return self.decided
        if self._cured and self.pool.reference:
            reason = f"the original disagrees with {self.pool.reference.name}, and the rewrite agrees"
            if self._cured.witness.original == self._cured.witness.rewrite:
                reason += ": it moves the reference's result to this device's"
            return replace(self._with(self._cured, Verdict.FIXED, reason, reference.FIXES), bundle=b"")
        verdict, reason = self._doubt(self.evidence.sites()) or (Verdict.SAME, "")
        tested = self.pool.reference and verdict is Verdict.SAME
        workaround = reference.NOT_NEEDED if tested or (self.pool.reference and self._intended) else ""
        if self._intended:
            elements, runs = self._intended_counts
            share = f"{elements:,} output values in {runs} of {self.evidence.runs} runs"
            allowed = f"{share} differ, only where an operand is inside the epsilon"
            return self._with(self._intended, Verdict.INTENDED, "; ".join(filter(None, (allowed, reason))), workaround)
        return self._with(None, verdict, reason, workaround)

    def _doubt(self, sites: tuple[SiteEvidence, ...]) -> tuple[Verdict, str] | None:
        evidence, commonest = self.evidence, next(iter(self._dropped.most_common(1)), (None, 0))[0]
        if self._idle and commonest:
            if commonest.kind == "driver":
                return Verdict.UNSUPPORTED, f"the instrumented copy does not run: {commonest.text}"
            verdict = Verdict.UNSUPPORTED if commonest.kind == "loop" else Verdict.UNSTABLE
            return verdict, f"on every input tried, {commonest.text}"
        if self._unsettled:
            return Verdict.UNSTABLE, self._unsettled
        if not evidence.wrote:
            if any(evidence.undefined.values()):
                return Verdict.UNSTABLE, "all that the original writes depends on undefined values"
            return Verdict.UNEXERCISED, "the shader wrote nothing"
        if self.subject.rewrite.mostly_rewritten and (blocks := evidence.blocks())[0] < blocks[1]:
            return Verdict.UNEXERCISED, f"most of the module was rewritten, and {blocks[0]} of {blocks[1]} blocks ran"
        idle = [
            (site, seen) for site, seen in zip(self.subject.rewrite.sites, sites, strict=False) if not seen.executed
        ]
        if not idle:
            return None
        text = (
            f"{len(idle)} of {len(sites)} sites never ran, the first at {idle[0][1].location or idle[0][1].description}"
        )
        ran = evidence.original.ran()
        if commonest and all(
            ran.isdisjoint(site.original) and self._dropped_origins & {*site.original} for site, _ in idle
        ):
            return Verdict.UNSTABLE, f"{text}, but on inputs where {commonest.text}"
        return Verdict.UNEXERCISED, text

    def _with(self, finding: Finding | None, verdict: Verdict, reason: str, workaround: str = "") -> Result:
        evidence = self.evidence
        result = Result(
            name=self.subject.name,
            device=self.device.name,
            verdict=verdict,
            reason=reason,
            sites=evidence.sites(),
            notes=tuple(self._notes(finding)),
            runs=evidence.runs,
            blocks=evidence.blocks(),
            workaround=workaround,
        )
        if not finding:
            return result
        packed = pack(finding.bundle) if finding.bundle else b""
        return replace(result, witness=finding.witness, rows=finding.rows, pictures=finding.pictures, bundle=packed)

    def _notes(self, finding: Finding | None) -> Iterator[str]:
        shapes = [observer.bench.builder.shape for observer in self._shown]
        if any(shape.serial for shape in shapes):
            yield "invocations race or depend on their order, so they ran one at a time"
        if any(shape.lone for shape in shapes):
            yield "invocations race or depend on their order, so one workgroup or pixel ran alone"
        if self._drifted:
            yield "some outputs drift from the reference's in both modules alike"
        if not finding:
            yield from self.evidence.notes()
        elif 0 < (finding.witness.max_ulp or 0) <= _ROUNDING_ULP:
            yield "the difference is as small as rounding; if the pass may reorder arithmetic, give --ulp or --rtol"


def _wholly_defined(screening: Screening) -> bool:
    """Only such an input can blame a crash on a module."""
    return not screening.undefined and screening.trace is not None and not screening.trace.overruns
