"""Lists a shader's inputs and outputs, and finds one by a name that the user gave."""

from collections.abc import Sequence

from gpuval.harness.job_builder import JobBuilder
from gpuval.harness.resources.blocks import InputField, input_fields, views
from gpuval.harness.resources.pins import names, unknown_name


def list_inputs(builder: JobBuilder) -> list[InputField]:
    """Return every member that a case can give a value to, but for the constants that size an array."""
    return [*views(builder.blocks), *input_fields(builder.blocks)]


def list_outputs(builder: JobBuilder) -> list[InputField]:
    """Return every member that a case can expect a value of."""
    return [
        InputField(block, part)
        for block in builder.outputs
        for part in (*block.views, *block.fields)
        if part.kind != "pointer"
    ]


def find_member(name: str, what: str, among: Sequence[InputField]) -> InputField:
    """Return the member of this name. `what` is "input" or "output", for the error if there is none."""
    by_name = {alias: member for member in among for alias in names(member)}
    if name not in by_name:
        raise unknown_name(name, what, by_name)
    return by_name[name]


def list_range_names(member: InputField) -> tuple[str, ...]:
    """Return the names by which a run can give an input a range, the most specific first.

    The last is the member's own name without its block's, as in `strength` for `params.strength`.
    """
    _, _, own_name = member.field.name.rpartition(".")
    return (*names(member), own_name)
