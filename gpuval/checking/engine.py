"""Takes one check through the flow on every device of a pool."""

from collections.abc import Callable, Mapping, Sequence
from itertools import product
from math import inf
from typing import TypeVar

from msgspec.structs import replace

from gpuval.checking.decide import decide
from gpuval.checking.device_check import DeviceCheck
from gpuval.checking.disassembly import disassembly_diff
from gpuval.checking.elements import ACCUSING
from gpuval.checking.entry_points import pairs_of
from gpuval.checking.ledger import Compared, Finding
from gpuval.checking.modules import ModulePair
from gpuval.checking.oracles.reference import NOT_NEEDED, PASS_IS_WRONG
from gpuval.checking.sources.base import InputSource
from gpuval.results.failures import Failed
from gpuval.results.result import FINDINGS, Doubt, DoubtKind, Result, Verdict
from gpuval.runner.devices import DevicePool

CheckKind = TypeVar("CheckKind", bound=DeviceCheck)


def examine(
    name: str, modules: Mapping[str, ModulePair], sources: Sequence[InputSource], generates: bool, pool: DevicePool
) -> list[Result]:
    """One Result for each device."""
    kind, stale = DeviceCheck, list[DeviceCheck]()
    if pool.settings.cost:
        from gpuval.checking.cost.timing import TimedCheck

        kind = TimedCheck
    checks = run_checks(name, modules, sources, generates, pool, kind, stale.append)
    results = [replace(check.result(), golden_stale=check in stale) for check in checks]
    if pool.reference and generates and any(each.changed for each in modules.values()):
        results = [
            replace(result, workaround=NOT_NEEDED) if result.verdict in (Verdict.SAME, Verdict.INTENDED) else result
            for result in results
        ]
    if pool.settings.details and any(result.sites or result.verdict in FINDINGS for result in results):
        text = "\n".join(filter(None, map(disassembly_diff, modules.values())))
        results = [replace(result, disassembly_diff=text) for result in results]
    return results


def run_checks(
    name: str,
    modules: Mapping[str, ModulePair],
    sources: Sequence[InputSource],
    generates: bool,
    pool: DevicePool,
    kind: type[CheckKind],
    on_stale_golden: Callable[[DeviceCheck], object] = lambda _: None,
) -> list[CheckKind]:
    """Each device's check, with all inputs examined: first the given ones, and then the generated ones."""
    generates &= any(each.changed for each in modules.values())
    pairs = sources[0].to_test(modules) if sources else {name: pairs_of(modules[name]) for name in modules if generates}
    checks = [kind(name, pairs, pool, device, name_modules=not generates or len(pairs) > 1) for device in pool.devices]
    for check, each in product(checks, modules.values()):
        check.ledger.notes += each.notes
        check.ledger.add(*each.doubts)
    for check, source in product(checks, sources):
        before = len(check.ledger.outcomes)
        with check.failing(ends=False):
            if not check.done:
                source.feed(check, modules)
        if source.wants_blessing(check, check.ledger.outcomes[before:]):
            on_stale_golden(check)
    referee = DeviceCheck(name, pairs, pool, pool.reference) if pool.reference and generates else None
    for module, entries in pairs.items():
        for pair in entries if generates and modules[module].changed else ():
            from gpuval.checking.sources.generated import feed_generated  # a script starts sooner without

            feed_generated(module, pair, checks, referee, pool.steering)
    for check in checks:
        check.ledger.asked |= generates
        if referee:
            _hear(referee, check)
    return checks


def _hear(referee: DeviceCheck, check: DeviceCheck) -> None:
    """What goes wrong on the reference is every device's result. It adds to what they found, and hides nothing."""
    lead = f"on the reference, {referee.device.name}: "
    basis = decide(referee.ledger).basis
    if isinstance(basis, Finding) and basis.kind in ACCUSING:
        finding = Finding(basis.kind, lead + basis.reason, (inf,), PASS_IS_WRONG)
        check.adopt(finding, referee.sighting(basis))
    elif isinstance(basis, Failed):
        check.ledger.add(Failed(basis.verdict, lead + basis.reason, basis.witness))
    elif check.ledger.all(Compared) and not referee.ledger.all(Compared):
        check.ledger.add(Doubt(DoubtKind.UNDEFINED, lead + "the original was defined on no input"))
