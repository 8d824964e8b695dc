"""Puts rounding copies into a Job, in as many of its steps as are asked for, and sets their moves for each run.

A rounding copy is a shader whose float results get a random error. It reads its parameters from a *control buffer*:
the run's `Moves`, which say how to err, and facts about the images that it uses. A *launch* knows how to build the Job
around one shader. `MovedJob` merges the Jobs of several launches, for a script or a draw in which all shaders round.
"""

from collections.abc import Hashable, Mapping, Sequence

from msgspec.structs import replace

from gpuval.instrument.control import InvocationLog, LogRoom
from gpuval.instrument.launch import CONTROL, Inputs, Launch
from gpuval.instrument.rounding.copy import RoundingCopy
from gpuval.instrument.rounding.draw_state import vary_draws, without_anisotropy
from gpuval.instrument.rounding.images import find_image_facts
from gpuval.instrument.rounding.modes import Moves, Setting
from gpuval.instrument.rounding.mover import ImageParameter
from gpuval.instrument.rounding.precision import PrecisionBits
from gpuval.runtime.job import Binding, Buffer, Descriptor, Dispatch, Draw, Job, Read, Sampler

CopyInStep = tuple[RoundingCopy, Launch]


class _PlacedCopy:
    """One copy in the Job that its own launch makes, with the parameters that are the same in every run."""

    def __init__(self, copy: RoundingCopy, launch: Launch, inputs: Inputs, bits: PrecisionBits) -> None:
        self.copy, self._launch, self.one_device = copy, launch, bits.own_sampler
        binary = copy.specialise(copy.launch.control_binding, self.one_device)
        self.job = job = launch.job(binary, inputs, control=bytes(4))  # a placeholder, as each run brings its own
        self.control_name = next(
            step.resource for step in job.steps if isinstance(step, Read) and step.label == CONTROL
        )
        self.steps: dict[int, Dispatch | Draw] = {}  # that run the copy, by their number among dispatches and draws
        for number, (_, step) in enumerate(_list_shader_steps(job)):
            if any(binding.descriptors == (Descriptor(self.control_name),) for binding in step.bindings):
                self.steps[number] = step
        keys = copy.control_block.parameters
        self._settings = [key for key in keys if isinstance(key, Setting)]
        image_keys = [key for key in keys if isinstance(key, ImageParameter)]
        all_places = {key.places for key in image_keys}
        facts = {places: find_image_facts(job, list(self.steps.values()), places, bits) for places in all_places}
        self._image_parameters = {key: facts[key.places][key.fact] for key in image_keys}

    def pack_control(self, moves: Moves, rooms: Mapping[InvocationLog, LogRoom] | None) -> bytes:
        """Return the copy's control buffer for one run."""
        parameters: dict[Hashable, float] = {setting: getattr(moves, setting.value) for setting in self._settings}
        parameters.update(self._image_parameters.items())
        return self.copy.pack_control(parameters, rooms, self._launch)


class MovedJob:
    """One input's Job, with each rounding copy in its step. The launches must all be of that Job."""

    def __init__(self, copies: Sequence[CopyInStep], inputs: Inputs, bits: PrecisionBits) -> None:
        first, *others = (_PlacedCopy(copy, launch, inputs, bits) for copy, launch in copies)
        self.job = first.job
        self._copies = {first.control_name: first}  # by the name of each one's control buffer in the Job
        for number, placed in enumerate(others, 1):
            name = f"gpuval moves {number}"
            self.job = _add_copy(self.job, placed, name)
            self._copies[name] = placed
        self._varies_state = not bits.own_sampler
        samplers = (each for each in self.job.resources.values() if isinstance(each, Sampler))
        self.has_anisotropy = self._varies_state and any(each.anisotropy for each in samplers)
        if self.has_anisotropy:
            self.job = without_anisotropy(self.job)

    def make_run(self, moves: Moves, rooms: Mapping[InvocationLog, LogRoom] | None = None) -> Job:
        """Return the Job for one run. If it has only one copy, `rooms` may give that copy's logs their space."""
        controls = {name: Buffer(placed.pack_control(moves, rooms)) for name, placed in self._copies.items()}
        job = vary_draws(self.job, moves) if self._varies_state else self.job
        return replace(job, resources=job.resources | controls)


def _list_shader_steps(job: Job) -> list[tuple[int, Dispatch | Draw]]:
    """Return the dispatches and draws of a Job, each with its index among all the steps."""
    return [(index, step) for index, step in enumerate(job.steps) if isinstance(step, Dispatch | Draw)]


def _add_copy(job: Job, placed: _PlacedCopy, name: str) -> Job:
    """Return the Job with one more copy in it, whose module and control buffer both get this name."""
    copy, shader_steps = placed.copy, _list_shader_steps(job)
    own_steps = [shader_steps[number] for number in placed.steps]
    # The other shader of a draw may have taken the binding that the copy was made with. Control buffers are in
    # descriptor set 0.
    taken = {each.binding for _, step in own_steps for each in step.bindings if each.set == 0}
    binding = copy.launch.control_binding
    if binding in taken:
        binding = 1 + max(*taken, *(each.binding for each in copy.flow.interface.resources), 0)
    steps = list(job.steps)
    for index, step in own_steps:
        shader_field = "shader" if isinstance(step, Dispatch) else copy.flow.interface.entry.stage
        shader = replace(getattr(step, shader_field), module=name)
        bindings = (*step.bindings, Binding(0, binding, "storage_buffer", (Descriptor(name),)))
        steps[index] = replace(step, bindings=bindings, **{shader_field: shader})
    features = tuple(dict.fromkeys(job.features + placed.job.features))
    modules = job.modules | {name: copy.specialise(binding, placed.one_device)}
    return replace(job, modules=modules, steps=tuple(steps), features=features)
