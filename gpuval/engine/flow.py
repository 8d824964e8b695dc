"""Takes one check through the flow on every device of a pool."""

from collections.abc import Callable, Mapping, Sequence
from itertools import product
from math import inf
from typing import TypeVar

from gpuval.devices.pool import DevicePool
from gpuval.engine.device_check import DeviceCheck
from gpuval.engine.oracles.reference import PASS_IS_WRONG
from gpuval.engine.sources.base import InputSource
from gpuval.pairs.entry_points import pairs_of
from gpuval.pairs.modules import ModulePair
from gpuval.results.failures import Failed
from gpuval.results.result import Doubt, DoubtKind
from gpuval.verdict.decide import decide
from gpuval.verdict.element_class import ACCUSING
from gpuval.verdict.ledger import Compared, Finding

CheckKind = TypeVar("CheckKind", bound=DeviceCheck)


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
            from gpuval.engine.sources.generated import feed_generated  # a script starts sooner without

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
