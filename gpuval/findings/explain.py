"""Turns a confirmed difference into a finding that a vendor can act on: shrunk, blamed and bundled."""

import dataclasses
from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import astuple, replace

from gpuval.base.errors import GpuvalError
from gpuval.compare.arrays import Array, bits
from gpuval.engine.classify import classify
from gpuval.engine.differences import GROSS, SLIGHT, pictures, rows, witness_of, worst_first, wrong_outputs
from gpuval.engine.elements import Elements
from gpuval.engine.sighting import Sighting
from gpuval.findings.blame import blamed_line
from gpuval.harness.inputs.shrink import ODD_FLOATS, name_inputs, odd_floats, shrink
from gpuval.harness.job_builder import JobBuilder
from gpuval.harness.resources.blocks import columns
from gpuval.instrument.definedness import TraceFailedError
from gpuval.instrument.launch import Inputs
from gpuval.pairs.modules import little_endian
from gpuval.results.failures import VerdictError
from gpuval.results.result import DifferenceClass, Witness
from gpuval.spirv.ir.binary import read_module
from gpuval.spirv.tools.validation import validate
from gpuval.verdict.conclude import Account
from gpuval.verdict.element_class import ElementClass

_COST_OF_BOUNDS = 5  # of a try that asks for them, against one that does not


def explain(sighting: Sighting) -> Account:
    """Return what a report shows of a finding."""
    return _Explanation(*astuple(sighting)).account


class _Explanation(Sighting, frozen=True, eq=False):
    """A Sighting that can be shrunk, blamed and bundled."""

    @property
    def account(self) -> Account:
        seen, elements, builder = self.seen, self.elements, self.seen.scenario.workload.builder
        # The rows and pictures are as first seen, since shrunk inputs make dull ones.
        table = elements.rows or rows(self.differing)
        shown = pictures(self.differing) if seen.runner.pool.settings.details else ()
        if elements.kind is ElementClass.ALLOWED:
            return Account(self._witness(), table, shown)
        # Most runs have no finding, and start sooner without these.
        from gpuval.findings.bundle import bundle_of, pack
        from gpuval.findings.departure import departure_of

        small = self._shrunk(builder) if builder and not seen.scenario.given else self
        witness, notes = small._witness(), tuple[str, ...]()
        if small is not self:
            witness = replace(witness, outputs=wrong_outputs(self.differing))
        if witness.difference is DifferenceClass.BEYOND and elements.undefined_at is None:
            other = next(filter(None, (oracle.device for oracle in self.oracles)), None)
            witness = replace(witness, departure=departure_of(small.seen, small.elements, other))
        if builder:
            inputs, free = small.seen.scenario.inputs, builder.free
            if seen.scenario.given:
                free = list(columns(builder.memories))
                notes = odd_note([column.get(inputs) for column in free])
            needs = () if seen.scenario.given else odd_floats(inputs, free)
            named = builder.choices() | name_inputs(inputs, free)
            witness = replace(witness, inputs=named, needs=needs, shrunk=small is not self)
        if elements.kind is ElementClass.CURED or seen.scenario.replayed:
            return Account(witness, table, shown)
        if elements.kind is ElementClass.BROKEN and not elements.workaround:
            witness = replace(witness, first_pass=_first_pass(small))
        bundle = bundle_of(small.seen, small.differing, witness, elements.undefined_at is not None)
        if bundle and not builder:
            notes = (f"the rewrite of {bundle.module} alone shows it",)
        return Account(witness, table, shown, pack(bundle) if bundle else b"", notes)

    def _witness(self) -> Witness:
        """Says where each value is from, and gives none for a rewrite that did not run."""
        witness, alone = self._values(), self.seen.rewrite is self.seen.original
        if alone and witness.expected:
            witness = replace(witness, rewrite="")
        for oracle in self.oracles if witness.expected else ():
            if oracle.device:
                own = self.seen.runner.device.name * alone
                return replace(witness, original_from=own, expected_from=oracle.device.name, between_devices=True)
            if oracle.what:
                return replace(witness, expected_from=oracle.what)
        return witness

    def _values(self) -> Witness:
        seen, elements, found = self.seen, self.elements, self.differing
        if elements.witness:
            return elements.witness
        if not found:
            return Witness(
                element="the run", original="defined", rewrite="undefined", location=elements.undefined_at or ""
            )
        witness = witness_of(found, seen.outputs)
        if seen.rewrite is seen.original:
            return replace(witness, rewrite="")
        if elements.undefined_at is not None and witness.original == witness.rewrite:
            witness = replace(witness, rewrite=f"undefined, though {witness.rewrite} here")
        return replace(witness, location=elements.undefined_at or blamed_line(seen, elements.kind, found))

    def _shrunk(self, builder: JobBuilder) -> "_Explanation":
        """Bounds cost too many runs for each try, so they are asked for only if the quick way goes astray."""
        best, first, steps = self, self.elements, list[Inputs]()
        numbers = any(each.between_numbers.any() for each in first.found)
        least = min(first.severity, GROSS) / 2 if first.severity > SLIGHT else 0

        def alike(other: Elements) -> bool:
            if (other.kind, other.workaround, other.undefined_at) != (first.kind, first.workaround, first.undefined_at):
                return False
            if first.unexplained and not other.unexplained:
                return False
            return other.severity >= least and (not numbers or any(each.between_numbers.any() for each in other.found))

        def sighting_on(inputs: Inputs, bounded: bool) -> _Explanation | None:
            with suppress(VerdictError, TraceFailedError):  # a crash would be another finding
                if seen := self.seen.runner.look(dataclasses.replace(self.seen.scenario, inputs=inputs)):
                    classes = classify(seen, self.oracles, bounded)
                    if elements := next(filter(alike, classes), None):
                        return _Explanation(seen, elements, classes, self.oracles)
            return None

        def still_shows(inputs: Inputs) -> bool:
            steps.extend([inputs] * (shows := sighting_on(inputs, bounded=False) is not None))
            return shows

        def surely_shows(inputs: Inputs) -> bool:
            nonlocal best
            best = (found := sighting_on(inputs, bounded=True)) or best
            return found is not None

        trace = self.seen.screenings[0].trace
        assert trace
        cost = trace.cost + 8 * self.seen.runner.device.remote
        shrink(self.seen.scenario.inputs, builder.free, still_shows, cost)
        if steps and not surely_shows(steps[-1]):
            shrink(self.seen.scenario.inputs, builder.free, surely_shows, cost * _COST_OF_BOUNDS)
        return best


def odd_note(inputs: Sequence[Array]) -> tuple[str, ...]:
    floats = [values for values in inputs if values.dtype.kind == "f"]
    odd = [name for name, is_odd in ODD_FLOATS.items() if any(is_odd(values).any() for values in floats)]
    return (f"this input holds values that Vulkan lets drivers treat loosely: {', '.join(odd)}",) if odd else ()


def _first_pass(sighting: Sighting) -> str:
    """The first of a chain, other than one that only flips compares, after which the wrong elements have changed."""
    seen, workload = sighting.seen, sighting.seen.scenario.workload
    (name, modules), *others = workload.modules.items()
    suspects = [stage for stage in modules.rewrite.stages if stage.sites]
    if others or len(modules.rewrite.stages) < 2 or not (suspects and sighting.differing):
        return ""
    if sighting.elements.undefined_at is not None and len(suspects) > 1:
        return ""
    before = seen.original
    for stage in suspects[:-1]:
        if validate(stage.binary, like=read_module(modules.original)):
            continue
        try:
            after = seen.runner.run(seen.scenario, {name: little_endian(stage.binary)}, stage.spec)
        except GpuvalError:
            return stage.spec
        worst = worst_first(sighting.differing)[0]
        old, new = (bits(worst.output.of(data)).flat[worst.worst[1]] for data in (before, after))
        if old != new and (stage.sites > stage.sites_with_epsilon or new == bits(worst.rewrite).flat[worst.worst[1]]):
            return stage.spec
        before = after
    return suspects[-1].spec
