"""Puts rounding copies into a Job, in as many of its steps as are asked for, and sets their moves for each run."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from gpuval.instrument.launch import CONTROL, Inputs, Launch
from gpuval.instrument.rounding.copy import RoundingCopy
from gpuval.instrument.rounding.modes import Moves
from gpuval.instrument.rounding.precision import PrecisionBits
from gpuval.runtime.job import Binding, Buffer, Descriptor, Dispatch, Draw, Job, Read

CopyInStep = tuple[RoundingCopy, Launch]


class _CopyInJob(NamedTuple):
    """Where a launch has put its copy."""

    job: Job
    control: str  # the name of the control buffer
    steps: dict[int, Dispatch | Draw]  # those that run the copy, by their number among the dispatches and draws

    @classmethod
    def of(cls, copy: RoundingCopy, launch: Launch, inputs: Inputs) -> "_CopyInJob":
        job = launch.job(copy.binary, inputs, bytes(4))
        control = next(step.resource for step in job.steps if isinstance(step, Read) and step.label == CONTROL)
        shaded = enumerate(step for step in job.steps if isinstance(step, Dispatch | Draw))
        bound = (Descriptor(control),)
        return cls(
            job, control, {at: step for at, step in shaded if any(b.descriptors == bound for b in step.bindings)}
        )


class MovedJob:
    """One input's Job, with each copy in its step. The launches must all be of that Job."""

    def __init__(self, copies: Sequence[CopyInStep], inputs: Inputs, bits: PrecisionBits) -> None:
        self._controls: dict[str, Callable[[Moves], bytes]] = {}  # by the name of each control buffer
        for copy, launch in copies:
            placed = _CopyInJob.of(copy, launch, inputs)
            name = f"gpuval moves {len(self._controls)}" if self._controls else placed.control
            self.job: Job = self._joined(placed, copy, name) if self._controls else placed.job
            self._controls[name] = copy.controller(launch, placed.job, list(placed.steps.values()), bits)

    def with_moves(self, moves: Moves, tail: Callable[[bytes], bytes] = bytes) -> Job:
        """`tail` may add to the control buffer."""
        controls = {name: Buffer(tail(control(moves))) for name, control in self._controls.items()}
        return replace(self.job, resources=self.job.resources | controls)

    def _joined(self, placed: _CopyInJob, copy: RoundingCopy, name: str) -> Job:
        """The Job so far, with one more copy. `name` is for its module and its control buffer."""
        steps, stage = list(self.job.steps), copy.flow.interface.entry.stage
        shaded = [(at, step) for at, step in enumerate(steps) if isinstance(step, Dispatch | Draw)]
        # The other shader of a draw may have taken the binding that the copy was made with.
        taken = {each.binding for number in placed.steps for each in shaded[number][1].bindings if each.set == 0}
        binding = copy.launch.control_binding
        if binding in taken:
            binding = 1 + max(*taken, *(each.binding for each in copy.flow.interface.resources), 0)
        for at, step in (shaded[number] for number in placed.steps):
            slot = "shader" if isinstance(step, Dispatch) else stage
            bindings = (*step.bindings, Binding(0, binding, "storage_buffer", (Descriptor(name),)))
            steps[at] = replace(step, bindings=bindings, **{slot: replace(getattr(step, slot), module=name)})
        return replace(
            self.job,
            modules=self.job.modules | {name: copy.bound_at(binding)},
            steps=tuple(steps),
            features=tuple(dict.fromkeys(self.job.features + placed.job.features)),
        )
