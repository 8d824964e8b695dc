"""Puts into words the inputs that an undefined value comes from, for a doubt or a finding."""

from collections.abc import Iterable

import numpy as np

from gpuval.harness.job_builder import JobBuilder
from gpuval.harness.resources.blocks import InputField
from gpuval.instrument.launch import Inputs
from gpuval.instrument.outside_reads import TEXEL_READS
from gpuval.instrument.undefined_values import Cause

_MAX_NAMED = 3  # inputs in one phrase
_MAX_LISTED = 4  # values of one input; more are given as a range


def describe_cause(cause: Cause, builder: JobBuilder, inputs: Inputs) -> str:
    """Return a phrase to follow "is undefined", which names the inputs behind a cause and their values in one run.

    An example is "where u_Ior = 0.43 (pow of a negative number at pbr.frag:479)".
    """
    if cause.at and cause.at.opcode in TEXEL_READS and (images := _describe_images_read(cause, builder)):
        return f"where {images} ({cause.text})"
    behind = list_inputs_behind(builder, cause.operands)
    if not behind:
        return f"after {cause.text}"
    named = ", ".join(_describe_values(each, inputs) for each in behind[:_MAX_NAMED])
    if len(behind) > _MAX_NAMED:
        named += f", among {len(behind)} inputs"
    return f"where {named} ({cause.text})"


def list_inputs_behind(builder: JobBuilder, ids: Iterable[int]) -> list[InputField]:
    """Return the inputs, free or pinned, that these values are computed from, the nearest first."""
    candidates = [*builder.free, *(input_field for input_field, _ in builder.pinned)]
    behind = (each for source in builder.flow.sources(ids) for each in candidates if each.is_part_of(source))
    return list(dict.fromkeys(behind))


def _describe_images_read(cause: Cause, builder: JobBuilder) -> str:
    """Give the size of the image that was read outside of, since a case can make it larger."""
    assert cause.at
    places = builder.flow.places_of(cause.at.operand_ids()[0])
    for block in builder.blocks:
        if block.place in places and block.role == "image":
            (texels,) = block.fields
            sides = reversed(texels.shape[: texels.grid])
            return f"{block.name} is only {'x'.join(map(str, sides))}"
    return ""


def _describe_values(input_field: InputField, inputs: Inputs) -> str:
    name, values = input_field.field.name, np.ravel(input_field.get(inputs))
    if len(values) > _MAX_LISTED:
        return f"{name} is from {values.min():.3g} to {values.max():.3g}"
    listed = ", ".join(f"{value:.3g}" if input_field.is_float else str(value) for value in values.tolist())
    return f"{name} = {listed}" if len(values) == 1 else f"{name} = ({listed})"
