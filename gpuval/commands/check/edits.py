"""Compares an edited shader with the module that its golden keeps, as `gpuval diff` would.

Stored inputs show only the edits that change their outputs. This comparison steers new inputs to the edit itself. It is
a check of its own, with the blessed module as the original and the shader as it is now as the rewrite, so no pass has a
part in it. `check` adds its outcome to that of the ordinary check, and `bless` shows it as a change to review.
"""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from gpuval.base.errors import GpuvalError, InputError
from gpuval.commands.check.plan import list_under_test
from gpuval.engine.flow import CheckInputs, run_checks
from gpuval.engine.sources.base import InputSource
from gpuval.findings.explain import report_check
from gpuval.goldens.blessed_modules import list_originals, pair_across_edit, strip_for_golden
from gpuval.goldens.recording import ModuleRole, Recording
from gpuval.loaders.case_vertex import bind_vertex_shader
from gpuval.pairs.modules import ModulePair
from gpuval.passes.sites.site import Rewrite
from gpuval.pool.devices import DevicePool
from gpuval.results.failures import Failed, failure
from gpuval.results.result import FINDINGS, Doubt, DoubtKind, Picture, Result, Verdict, Witness
from gpuval.runtime.devices import Device
from gpuval.spirv.ir.binary import read_module
from gpuval.spirv.tools.validation import validate
from gpuval.verdict.decide import decide
from gpuval.verdict.element_class import ElementClass
from gpuval.verdict.ledger import Fact, Finding, Note, Remark

BLESSED = "the blessed module"
_LEAD = f"with {BLESSED} as the original, and the edited shader as the rewrite"


class ShaderEdit(Struct, frozen=True):
    """A change to a shader's code since it was blessed."""

    name: str  # of the shader
    modules: ModulePair | None  # with the blessed module as the original; None if that is not valid any more
    complaint: str = ""  # why it is not


def find_edit(golden: Recording, now: ModulePair) -> ShaderEdit | None:
    """Return how a shader's code differs from what its golden keeps. Return None if it does not, or if none is kept.

    `now` has the shader as it is before any pass, and the values of its case, which serve for both versions.
    """
    pairs: dict[ModuleRole, ModulePair] = {}
    for role, binary in list_originals(now).items():
        blessed, edited = golden.blessed.get(role), None
        if blessed and blessed != strip_for_golden(binary):
            if complaint := _find_defect(blessed, binary):
                return ShaderEdit(now.name, None, complaint)
            edited = pair_across_edit(now.name, blessed, binary)
        pairs[role] = edited or ModulePair(now.name, binary, Rewrite(binary))
    if not any(pair.changed for pair in pairs.values()):
        return None
    vertex = pairs.get("vertex")
    all_pins = (replace(each, vertex=vertex.original if vertex else None) for each in now.all_pins)
    modules = replace(pairs["shader"].with_pins(all_pins), tolerances=now.tolerances)
    return ShaderEdit(now.name, replace(modules, vertex=bind_vertex_shader(modules, vertex) if now.vertex else None))


def _find_defect(blessed: bytes, now: bytes) -> str | None:
    """Return why a golden's module must not reach a driver, or None. It may break the rules that are waived now."""
    try:
        read_module(blessed, BLESSED)
    except InputError as error:
        return str(error)
    return validate(blessed, like=read_module(now))


class EditOutcome(NamedTuple):
    """What comparing the two versions showed on one device."""

    result: Result  # as `diff` would give it
    blames_edit: bool = False  # it is a finding, and the blessed module has no part in the fault

    def list_facts(self, known_doubts: Sequence[Doubt]) -> list[Fact]:
        """Return what this adds to the ordinary check of the shader, which has `known_doubts` already."""
        result = self.result
        if self.blames_edit:
            return []
        if result.verdict in FINDINGS or result.is_error:
            return [Doubt(DoubtKind.UNJUDGED, f"the edit could not be checked; {_LEAD}: {result.reason}")]
        facts: list[Fact] = [
            Doubt(doubt.kind, f"{_LEAD}: {doubt.text}") for doubt in result.doubts if doubt not in known_doubts
        ]
        if result.verdict is Verdict.FIXED:
            return [*facts, Note(f"{_LEAD}: {result.reason}")]
        return [*facts, Remark(f"agrees with {BLESSED}")]

    def describe_finding(self) -> Result:
        """Return the Result as a miss of a golden is shown: the shader's values now, beside the expected ones."""
        result = self.result
        return replace(
            result,
            reason=f"the edited shader differs from {BLESSED}: {result.reason}",
            witness=_put_edited_first(result.witness) if result.witness else None,
            rows=tuple(
                replace(row, original=row.rewrite, rewrite="", expected=row.expected or row.original)
                for row in result.rows
            ),
            pictures=tuple(map(_put_edited_picture_first, result.pictures)),
        )

    def locate(self, witness: Witness) -> Witness:
        """Add the line of the edit to the witness of a stored input, if the edit is why that input misses."""
        if not (self.blames_edit and self.result.witness):
            return witness
        found = _put_edited_first(self.result.witness)
        located = found if found.location else witness
        return replace(
            witness, location=located.location, location_is_guess=located.location_is_guess, departure=found.departure
        )


def compare_across_edit(
    edit: ShaderEdit, pool: DevicePool, sources: Sequence[InputSource] = (), generates: bool = True
) -> dict[Device, EditOutcome]:
    """Compare the two versions on each device: on the inputs of `sources`, and with `generates` on new ones too.

    Without new inputs, the comparison only finds the line behind a miss that is known, so it makes no bundle.
    """
    name = edit.name
    if not edit.modules:
        invalid = Failed(Verdict.ERROR, f"{BLESSED} is invalid: {edit.complaint}")
        return {device: EditOutcome(invalid.result(name, device.name)) for device in pool.devices}
    try:
        checks = run_checks(CheckInputs(name, list_under_test(edit.modules), sources, generates), pool).checks
    except GpuvalError as error:  # such as a change to the interface, which needs no device
        results = {device: failure(name, device, error) for device in pool.devices}
        return {device: EditOutcome(result, result.verdict in FINDINGS) for device, result in results.items()}
    outcomes = {}
    for check in checks:
        result, basis = report_check(check, bundles=generates), decide(check.ledger).basis
        if isinstance(basis, Finding):
            blames_edit = basis.kind is ElementClass.BROKEN
        else:  # if no input ran to its end, it is the blessed module that the driver cannot take
            blames_edit = result.verdict in FINDINGS and result.runs > 0
        outcomes[check.device] = EditOutcome(result, blames_edit)
    return outcomes


def _put_edited_first(witness: Witness) -> Witness:
    departure = witness.departure
    if departure and not witness.between_devices:
        departure = replace(departure, sides=("blessed", "now"))
    return replace(
        witness,
        original=witness.rewrite,
        rewrite="",
        expected=witness.expected or witness.original,
        expected_from=witness.expected_from or BLESSED,
        departure=departure,
    )


def _put_edited_picture_first(picture: Picture) -> Picture:
    return replace(
        picture,
        original=picture.rewrite,
        expected=picture.expected or picture.original,
        areas=tuple(map(_put_edited_picture_first, picture.areas)),
    )
