"""Takes one check through the flow on every device of a pool: first the given inputs, and then generated ones."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from math import inf

from msgspec import Struct

from gpuval.base.activity import doing
from gpuval.base.deadline import TimeUpError
from gpuval.base.errors import GpuvalError
from gpuval.engine.device_check import DeviceCheck, Listener
from gpuval.engine.observe import ScenarioRunner
from gpuval.engine.oracles.reference import PASS_IS_WRONG
from gpuval.engine.sources.base import CheckedShader, GivenTrial, InputSource, Pairs
from gpuval.pairs.entry_points import pairs_of
from gpuval.pairs.modules import ModulePair
from gpuval.pool.devices import DevicePool
from gpuval.results.failures import Failed
from gpuval.results.result import Doubt, DoubtKind
from gpuval.runtime.devices import Device
from gpuval.verdict.decide import decide
from gpuval.verdict.element_class import ACCUSING
from gpuval.verdict.ledger import Compared, Fact, Finding, Note


class CheckInputs(Struct, frozen=True):
    """The modules of one check, and where its inputs come from."""

    name: str
    modules: Mapping[str, ModulePair]  # by the Job's name for each
    sources: Sequence[InputSource] = ()
    generates: bool = True  # whether the harness may add inputs of its own

    @property
    def needs_generated(self) -> bool:
        """Tell whether inputs must be generated. With no rewrite, there is nothing to compare on them."""
        return self.generates and any(pair.changed for pair in self.modules.values())

    def find_pairs(self) -> Pairs:
        """Return the entry points that must be tested. This raises if the rewrite changes the interface."""
        if self.sources:
            return self.sources[0].find_pairs(self.modules)
        if self.needs_generated:
            return {name: pairs_of(pair) for name, pair in self.modules.items()}
        return {}

    def start_check(self, pairs: Pairs, runner: ScenarioRunner, has_reference: bool = False) -> DeviceCheck:
        """Make the check for one device, with the facts that need no run."""
        check = DeviceCheck(
            self.name,
            pairs,
            runner,
            has_oracle=has_reference or self.needs_generated or any(source.has_oracle for source in self.sources),
            must_write=all(source.needs_output(self.modules) for source in self.sources),
            must_cover_code=all(source.must_cover_code for source in self.sources),
            name_modules=not self.needs_generated or len(pairs) > 1,
        )
        for pair in self.modules.values():
            check.ledger.add(*map(Note, pair.notes), *pair.doubts)
        return check


class FinishedChecks(Struct, frozen=True):
    """The checks of all devices, with every input examined."""

    checks: list[DeviceCheck]
    stale_goldens: set[Device]  # the devices on which `gpuval bless` would mend something


def run_checks(
    inputs: CheckInputs, pool: DevicePool, listeners: Mapping[Device, Sequence[Listener]] = {}
) -> FinishedChecks:
    """Examine all inputs on each device under test. `listeners` are told of each comparison on their device.

    If the time runs out, return the checks as far as they got.
    """
    pairs = inputs.find_pairs()
    checks = [inputs.start_check(pairs, ScenarioRunner(pool, device)) for device in pool.devices]
    stale_goldens = set()
    with suppress(TimeUpError):
        for check in checks:
            check.listeners += listeners.get(check.device, ())
            if examine_given(inputs, check):
                stale_goldens.add(check.device)
        if inputs.needs_generated:
            _examine_generated(inputs, pairs, checks, pool)
    return FinishedChecks(checks, stale_goldens)


def examine_given(inputs: CheckInputs, check: DeviceCheck) -> bool:
    """Examine the trials of every source. Return whether `gpuval bless` would mend something that they showed."""
    subject = CheckedShader(inputs.name, inputs.modules, check.pairs, check.runner.pool, check.device)
    reference_judges = inputs.needs_generated and subject.pool.reference not in (None, check.device)
    wants_blessing = False
    for source in inputs.sources:
        if check.done:
            break
        facts_before = len(check.ledger.facts)
        with doing("running the given inputs"), check.catching_failures(ends_check=False):
            try:
                _examine_trials(source.make_trials(subject), check, reference_judges)
            except GpuvalError as error:
                raise source.explain_failure(error, subject) from None
        wants_blessing |= source.wants_blessing(subject, check.ledger.facts[facts_before:])
    return wants_blessing


def _examine_trials(trials: Iterable[GivenTrial | Fact], check: DeviceCheck, reference_judges: bool) -> None:
    """Examine the trials of one source, and record the facts that it yields between them."""
    for item in trials:
        if not isinstance(item, GivenTrial):
            check.ledger.add(item)
            continue
        if item.is_own_record and reference_judges:
            continue
        seen = check.examine(item.scenario, item.oracles)
        if seen and item.on_observed:
            check.ledger.add(*item.on_observed(seen))
        if check.done:
            return


def _examine_generated(inputs: CheckInputs, pairs: Pairs, checks: Sequence[DeviceCheck], pool: DevicePool) -> None:
    """Examine generated inputs for each entry point that was rewritten, on the reference too if there is one."""
    from gpuval.engine.generated_runs import examine_generated  # a script starts sooner without the search for inputs

    on_reference = DeviceCheck(inputs.name, pairs, ScenarioRunner(pool, pool.reference)) if pool.reference else None
    with suppress(TimeUpError), doing("searching for inputs"):
        for module, entries in pairs.items():
            if inputs.modules[module].changed:
                for pair in entries:
                    examine_generated(module, pair, checks, on_reference, pool.steering, inputs.sources)
    if on_reference:
        for check in checks:
            _pass_on_trouble(on_reference, check)


def _pass_on_trouble(on_reference: DeviceCheck, check: DeviceCheck) -> None:
    """Add what went wrong on the reference to a device's own facts. It is every device's result, and hides nothing."""
    lead = f"on the reference, {on_reference.device.name}: "
    basis = decide(on_reference.ledger).basis
    if isinstance(basis, Finding) and basis.kind in ACCUSING:
        # An infinite weight puts it before any finding of this device's own.
        finding = Finding(basis.kind, lead + basis.reason, weight=(inf,), workaround=PASS_IS_WRONG)
        check.keep(on_reference.get_sighting(basis), finding)
    elif isinstance(basis, Failed):
        check.ledger.add(Failed(basis.verdict, lead + basis.reason, basis.witness))
    elif check.ledger.all(Compared) and not on_reference.ledger.all(Compared):
        check.ledger.add(Doubt(DoubtKind.UNDEFINED, lead + "the original was defined on no input"))
