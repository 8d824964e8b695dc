"""Holds an edited shader to more than its golden's values: it must still be defined on the golden's inputs.

An edit that brings in a race or an unset variable often leaves this driver's values as they were.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from gpuval.base.errors import UnsupportedError
from gpuval.engine.contracts import Allowance
from gpuval.engine.differences import Difference, not_empty
from gpuval.engine.elements import Elements
from gpuval.engine.observation import Observation, first_fault
from gpuval.engine.oracles.base import Oracle
from gpuval.engine.oracles.stored import Expected
from gpuval.engine.rewrite_faults import find_cause
from gpuval.instrument.influence import ByteMasks
from gpuval.instrument.tracer import Tracer
from gpuval.results.failures import VerdictError
from gpuval.results.result import Verdict, Witness
from gpuval.runtime.declarations import declarations_of
from gpuval.verdict.element_class import ElementClass

_HEADLINE = "the shader was defined on its golden's inputs, and after the edit it is not"


class StillSound(Oracle):
    """The knowledge that the blessed shader was defined on one input, but for the elements that its golden masks."""

    def __init__(self, expected: Sequence[Expected], had_uneven_barrier: bool, same_device: bool) -> None:
        self._expected, self._had_uneven_barrier, self._same_device = expected, had_uneven_barrier, same_device

    def rule(self, seen: Observation, allowance: Allowance) -> Iterator[Elements]:
        """Yield the first way, if any, in which the edited shader is less defined on this input than it was."""
        screenings = seen.screenings or seen.runner.screen(seen.scenario)
        screening, *_ = screenings  # that of the shader under check
        fault, trace = first_fault(screenings), screening.trace
        if fault and fault.kind == "loop":  # a long loop is defined, but not every driver will finish it
            yield Elements(ElementClass.UNJUDGED, f"on an input of the golden, {fault.text}")
        elif fault and fault.kind != "driver":
            yield _accuse(ElementClass.BROKEN, fault.text, fault.location)
        elif fault or not trace:  # the instrumented copy did not run, so nothing is known
            return
        # `gpuval bless` can record the next two, so they get BOTH_WRONG, the class for which it is offered.
        elif trace.uneven_barrier and not self._had_uneven_barrier:
            yield _accuse(ElementClass.BOTH_WRONG, trace.uneven_barrier.text, trace.uneven_barrier.location)
        elif self._find_newly_undefined(seen, screening.undefined):
            yield from self._rule_on_undefined_outputs(seen, trace.tracer)

    def _rule_on_undefined_outputs(self, seen: Observation, tracer: Tracer) -> Iterator[Elements]:
        """Screen again as a rewrite is screened, where only a strictly undefined value counts, and accuse those."""
        strictly = seen.runner.definedness(tracer, of_rewrite=True).screen(seen.scenario.inputs, seen.thorough)
        found = self._find_newly_undefined(seen, strictly.undefined)
        if not found:
            return
        first = found[0]
        cause = find_cause(seen, strictly, first)
        text = f"{first.output.field.name} is undefined"
        if cause:
            text += f", because of this: {cause.text}"
        # On another device than the golden's, rounding alone may have taken a value out of its domain.
        if self._same_device or strictly.has_unset:
            yield _accuse(ElementClass.BOTH_WRONG, text, cause.location if cause else "")
        else:
            yield Elements(ElementClass.UNJUDGED, f"on an input of the golden, {text}")

    def _find_newly_undefined(self, seen: Observation, undefined: ByteMasks) -> list[Difference]:
        """Return the undefined elements for which the golden holds a number."""
        found = []
        for output, values, was_undefined in self._expected:
            if output.label in undefined:
                where = output.any_byte(undefined) & ~was_undefined & np.isfinite(values)
                found.append(Difference(output, where, output.of(seen.original), output.of(seen.rewrite), values))
        return not_empty(found)


def _accuse(kind: ElementClass, cause: str, location: str) -> Elements:
    witness = Witness(element="the run", original="undefined", expected="defined", location=location)
    return Elements(kind, f"{_HEADLINE}: {cause}", witness=witness)


def no_longer_runs(error: UnsupportedError) -> VerdictError:
    """Return the finding for a shader that ran when it was blessed, and that an edit has made unsupported."""
    witness = Witness(element="the run", original="does not run", expected="runs", expected_from="the golden")
    return VerdictError(Verdict.DIFFERS, f"the shader ran when it was blessed, and no longer does: {error}", witness)


def list_capabilities(binary: bytes) -> tuple[int, ...]:
    """Return the SPIR-V capabilities that a module declares."""
    return tuple(sorted(set(declarations_of(binary).capabilities)))
