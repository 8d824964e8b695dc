"""Runs the rounding copy on one input, and keeps the bounds of each output.

The rounding copy is a shader whose float results get a random error, as large as Vulkan allows. The values that an
element takes over many runs are its bound. Runs come in *rounds* (see `modes.py`): one at the start, a larger one when
the caller finds a value outside its bound and calls `widen`, and a last one only while runs still find new values.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from operator import or_

import numpy as np

from gpuval.compare.arrays import Array, Mask, mismatches
from gpuval.instrument.definedness import Run, data_from
from gpuval.instrument.influence import JobData
from gpuval.instrument.launch import Inputs, Launch
from gpuval.instrument.rounding.bounds import OutputBounds, TypedOutput
from gpuval.instrument.rounding.copy import RoundingCopy
from gpuval.instrument.rounding.jobs import CopyInStep, MovedJob
from gpuval.instrument.rounding.modes import (
    LAST_ROUND,
    ROUNDS,
    Moves,
    plan_anisotropy_runs,
    plan_own_bound_runs,
    run_batches,
)
from gpuval.instrument.rounding.own_bounds import OwnBound
from gpuval.instrument.rounding.precision import USUAL_BITS, PrecisionBits, find_loosest_rules
from gpuval.instrument.rounding.texels import describe_texels
from gpuval.spirv.enums import BuiltIn
from gpuval.spirv.reflect.layout import Field


class Spread:
    """The values that Vulkan allows for the outputs of one input. Index it by an output to get its OutputBounds.

    Making it and widening it raise TraceFailedError if the driver dies on the copy.
    """

    def __init__(
        self,
        copy: RoundingCopy,
        run: Run,
        inputs: Inputs,
        outputs: Iterable[TypedOutput],
        launch: Launch | None = None,
        bits: PrecisionBits = USUAL_BITS,
        others: Sequence[CopyInStep] = (),
        rounds: Sequence[range] = (*ROUNDS, LAST_ROUND),
        only_fixed_function: bool = False,
    ) -> None:
        """Make the first round of runs. `others` are the copies for the Job's other shaders, each with its launch.

        With `only_fixed_function`, the shaders' own arithmetic is not moved, and no liberty is taken.
        """
        launch = launch or copy.launch
        copies = [copy, *(each for each, _ in others)]
        self._moved, self._run = MovedJob([(copy, launch), *others], inputs, bits), run
        self._large, self._rounds = launch.large, list(rounds)
        self._only_fixed_function = only_fixed_function
        writes_depth = any(BuiltIn.FragDepth in each.flow.interface.builtins for each in copies)
        (unmoved,) = self._run_all([Moves()])
        self._own_bounds = OwnBound(reduce(or_, (each.own_bounds for each in copies)))
        self._with_any_filter: dict[TypedOutput, OutputBounds] = {}
        self._own_bounds_by_output: dict[TypedOutput, Array] = {}
        self._bounds: dict[TypedOutput, OutputBounds] = {}
        for label, field in outputs:
            values = values_of(unmoved, label, field)
            rules = find_loosest_rules([each.float_controls for each in copies], values)
            texels = describe_texels(self._moved.job, label, writes_depth, bits.own_sampler)
            self._bounds[label, field] = OutputBounds(values, rules, texels)
        self.widen()

    def __getitem__(self, output: TypedOutput) -> OutputBounds:
        return self._bounds[output]

    def narrow(self, rows: Mask, output: TypedOutput, run: Run) -> None:
        """Go on with only some rows of its one output, which are now `output`. `run` reads back only those."""
        (bounds,) = self._bounds.values()
        bounds.keep(rows)
        self._bounds, self._run, self._own_bounds_by_output = {output: bounds}, run, {}
        self._with_any_filter = {}

    def widen(self) -> bool:
        """Make the next, larger round of runs, or return False if there is none. Try it before calling a fault."""
        if not self._rounds or (self._rounds[0] is LAST_ROUND and not self._is_last_round_worthwhile()):
            return False
        batches = self._rounds.pop(0)
        for rounded, denormal, non_finite in run_batches(batches, self._run_all, self._only_fixed_function):
            for output, bounds in self._bounds.items():
                bounds.add_trial(
                    values_of(rounded, *output),
                    values_of(denormal, *output) if denormal else None,
                    values_of(non_finite, *output) if non_finite else None,
                )
        return True

    def find_own_bounds(self, output: TypedOutput) -> Array:
        """Return, for each element, the OwnBound flags of the operations that it depends on. It takes a few runs."""
        if output not in self._own_bounds_by_output:
            _label, field = output
            flags = np.zeros(field.shape, np.uint8)
            for bound in self._own_bounds:
                unmoved, *replaced = self._run_all([Moves(), *plan_own_bound_runs(bound)])
                for data in replaced:
                    flags[mismatches(values_of(unmoved, *output), values_of(data, *output))] |= np.uint8(bound)
            self._own_bounds_by_output[output] = flags
        return self._own_bounds_by_output[output]

    def allow_any_anisotropy(self, output: TypedOutput) -> OutputBounds | None:
        """Return wider bounds, which hold however a device filters. Return None if no sampler is anisotropic."""
        if not self._moved.has_anisotropy:
            return None
        if output not in self._with_any_filter:
            runs = (values_of(data, *output) for data in self._run_all(plan_anisotropy_runs()))
            self._with_any_filter[output] = self._bounds[output].spanning(runs)
        return self._with_any_filter[output]

    def _is_last_round_worthwhile(self) -> bool:
        """Tell whether the outputs are small enough for many more runs, and those may change a verdict."""
        return not self._large and any(each.may_yet_excuse() for each in self._bounds.values())

    def _run_all(self, runs: Sequence[Moves]) -> Iterator[JobData]:
        """Yield the outputs of each run. Large ones are held one run at a time."""
        jobs = map(self._moved.make_run, runs)
        if self._large:
            for job in jobs:
                yield from data_from(self._run, [job])
        else:
            yield from data_from(self._run, list(jobs))


def values_of(data: JobData, label: str, field: Field) -> Array:
    """Return a view of one typed field of what a Job read back."""
    return np.ndarray(field.shape, field.dtype, data[label], field.offset, field.strides)
