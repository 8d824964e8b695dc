"""Runs the rounding copy on one input, and keeps the bounds of each output."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from gpuval.compare.arrays import Array
from gpuval.instrument.definedness import Run, TraceFailedError
from gpuval.instrument.launch import Inputs, Launch
from gpuval.instrument.rounding.bounds import OutputBounds
from gpuval.instrument.rounding.copy import RoundingCopy
from gpuval.instrument.rounding.modes import Moves, Trial, batch
from gpuval.instrument.rounding.precision import PrecisionBits
from gpuval.runtime.job import Draw, Image, Read
from gpuval.spirv.enums import BuiltIn
from gpuval.spirv.reflect.layout import Field

TypedOutput = tuple[str, Field]  # the label that a Job reads it back under, and its place in those bytes
ROUNDS = (1, 5)  # the batches of runs in each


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
        self._launch, self._rounds = launch or copy.launch, 0
        job = copy.plain_job(inputs, self._launch)
        sources = {step.label: step.resource for step in job.steps if isinstance(step, Read)}
        depths = {step.depth for step in job.steps if isinstance(step, Draw)}
        (plain,) = self._outputs([Moves()])
        self._bounds: dict[TypedOutput, OutputBounds] = {}
        for label, field in outputs:
            values, source = _view(plain, label, field), job.resources[sources[label]]
            self._bounds[label, field] = OutputBounds(
                values,
                copy.controls.by_width[8 * values.itemsize] if values.dtype.kind == "f" else None,
                source.format if isinstance(source, Image) else "",
                sources[label] in depths and BuiltIn.FragDepth not in copy.flow.interface.builtins,
            )
        self.widen()

    def __getitem__(self, output: TypedOutput) -> OutputBounds:
        return self._bounds[output]

    def widen(self) -> bool:
        """Makes the next, larger round of runs. Returns False if there is none. Ask before calling a value wrong."""
        if self._rounds == len(ROUNDS):
            return False
        first = sum(ROUNDS[: self._rounds])
        for number in range(first, first + ROUNDS[self._rounds]):
            self._add(list(batch(number)))
        self._rounds += 1
        return True

    def _add(self, trials: Sequence[Trial]) -> None:
        results = self._outputs([moves for trial in trials for moves in trial if moves])
        for trial in trials:
            rounded, small, special = next(results), trial.small and next(results), trial.special and next(results)
            for output, bounds in self._bounds.items():
                twins = (_view(each, *output) if each else None for each in (small, special))
                bounds.add(_view(rounded, *output), *twins)

    def _outputs(self, runs: Sequence[Moves]) -> Iterator[dict[str, bytes]]:
        """Large outputs are held one run at a time."""
        jobs = self._copy.jobs(self._inputs, runs, self._launch, self._bits)
        for some in ([job] for job in jobs) if self._launch.large else [list(jobs)]:
            outputs = self._run(some)
            if isinstance(outputs, str):
                raise TraceFailedError(outputs)
            yield from (each.data for each in outputs)


def _view(data: dict[str, bytes], label: str, field: Field) -> Array:
    return np.ndarray(field.shape, field.dtype, data[label], field.offset, field.strides)
