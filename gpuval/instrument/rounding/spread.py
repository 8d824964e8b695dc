"""Runs the rounding copy on one input, and keeps the bounds of each output."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from gpuval.compare.arrays import Array
from gpuval.instrument.definedness import Run
from gpuval.instrument.launch import Inputs, Launch
from gpuval.instrument.rounding.bounds import OutputBounds
from gpuval.instrument.rounding.copy import RoundingCopy
from gpuval.instrument.rounding.modes import ROUNDS, Moves, by_trial
from gpuval.instrument.rounding.precision import PrecisionBits
from gpuval.instrument.untraced import JobData, data_from
from gpuval.runtime.job import Draw, Image, Read
from gpuval.spirv.enums import BuiltIn
from gpuval.spirv.reflect.layout import Field

TypedOutput = tuple[str, Field]  # the label that a Job reads it back under, and its place in those bytes


class Spread:
    """What Vulkan allows for the outputs of one input. Raises TraceFailedError if the driver dies on the copy."""

    def __init__(
        self,
        copy: RoundingCopy,
        run: Run,
        inputs: Inputs,
        outputs: Iterable[TypedOutput],
        launch: Launch | None = None,
        bits: PrecisionBits = PrecisionBits(),
    ) -> None:
        """Makes the first round of runs. `launch` may be another than the copy's, if a Tracer would serve both."""
        self._copy, self._run, self._inputs, self._bits = copy, run, inputs, bits
        self._launch, self._rounds = launch or copy.launch, iter(ROUNDS)
        job = copy.plain_job(inputs, self._launch)
        sources = {step.label: step.resource for step in job.steps if isinstance(step, Read)}
        depths = {step.depth for step in job.steps if isinstance(step, Draw)}
        (plain,) = self._outputs([Moves()])
        self._bounds: dict[TypedOutput, OutputBounds] = {}
        for label, field in outputs:
            values, source = values_of(plain, label, field), job.resources[sources[label]]
            self._bounds[label, field] = OutputBounds(
                values,
                copy.controls.of_values(values),
                source.format if isinstance(source, Image) else "",
                sources[label] in depths and BuiltIn.FragDepth not in copy.flow.interface.builtins,
            )
        self.widen()

    def __getitem__(self, output: TypedOutput) -> OutputBounds:
        return self._bounds[output]

    def widen(self) -> bool:
        """Makes the next, larger round of runs. Returns False if there is none. Ask before calling a value wrong."""
        batches = next(self._rounds, ())
        for rounded, small, special in by_trial(batches, self._outputs):
            for output, bounds in self._bounds.items():
                twins = (values_of(each, *output) if each else None for each in (small, special))
                bounds.add(values_of(rounded, *output), *twins)
        return bool(batches)

    def _outputs(self, runs: Sequence[Moves]) -> Iterator[JobData]:
        """Large outputs are held one run at a time."""
        controls = self._copy.control_bytes(self._inputs, runs, self._launch, self._bits)
        jobs = (self._launch.job(self._copy.binary, self._inputs, control) for control in controls)
        for some in ([job] for job in jobs) if self._launch.large else [list(jobs)]:
            yield from data_from(self._run, some)


def values_of(data: JobData, label: str, field: Field) -> Array:
    return np.ndarray(field.shape, field.dtype, data[label], field.offset, field.strides)
