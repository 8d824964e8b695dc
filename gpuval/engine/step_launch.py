"""Puts an instrumented copy in the place of one shader of a Job that was not built around it."""

from collections.abc import Callable
from itertools import count
from math import ceil, prod

from msgspec.structs import replace

from gpuval.harness.job_builder import LARGE_BYTES
from gpuval.instrument.launch import CONTROL, FIRST_CONTROL, STORE_FEATURES, Header, Inputs, Launch, RuntimeArray
from gpuval.runtime.job import Binding, Buffer, Descriptor, Dispatch, Draw, Image, Job, Read, Shader
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.reflect.places import Place

_TRACE = "gpuval trace"  # no script or bundle has a resource of this name
_UNKNOWN_LENGTH = 1 << 24  # of an array behind a buffer address: so long that no index is taken for wrong
ShadedStep = Dispatch | Draw


def shaders_of(step: ShadedStep) -> dict[str, Shader]:
    """Return the shaders that a dispatch or a draw runs, by stage."""
    if isinstance(step, Dispatch):
        return {"compute": step.shader}
    return {"vertex": step.vertex, "fragment": step.fragment}


class StepLaunch(Launch):
    """Runs an instrumented copy as one shader of one step of a fixed Job, however often the Job repeats that step."""

    repeats = True

    def __init__(self, job: Job, step: ShadedStep, flow: Flow) -> None:
        self._job, self._step, self._stage = job, step, flow.interface.entry.stage
        self.groups = step.groups if isinstance(step, Dispatch) else (1, 1, 1)
        x, y, z = (n * size for n, size in zip(self.groups, flow.interface.local_size, strict=True))
        self.grid = x, y, z
        if isinstance(step, Draw):
            self._number_invocations(step)
        self.lanes = prod(self.grid)
        self._sizes: dict[Place, int] = {
            ("binding", binding.set, binding.binding): self._measure_largest_buffer(binding)
            for binding in step.bindings
        }
        taken = {binding.binding for binding in step.bindings} | {each.binding for each in flow.interface.resources}
        self.control_binding = next(number for number in count() if number not in taken)
        self.total_bytes = sum(len(getattr(resource, "data", b"")) for resource in job.resources.values())
        self.large = self.total_bytes > LARGE_BYTES
        self.descriptors = max((len(binding.descriptors) for binding in step.bindings), default=1)
        self.samples = max((each.samples for each in job.resources.values() if isinstance(each, Image)), default=1)

    def _number_invocations(self, draw: Draw) -> None:
        """Lay a draw out as a grid of vertices by instances, or of pixels. A pixel's samples share its place."""
        self.multiview = draw.multiview
        (width, height), first = draw.size, (0, 0)
        if self._stage == "vertex":
            width, height = draw.vertices, draw.instances
            first = draw.first_vertex, draw.first_instance
        self.grid = width, height, draw.layers if draw.multiview else 1
        self.header = Header(0, *first, row_stride=width, view_stride=width * height)

    def _measure_largest_buffer(self, binding: Binding) -> int:
        sizes = []
        for descriptor in binding.descriptors:
            data = getattr(self._job.resources.get(descriptor.resource), "data", b"")
            sizes.append(descriptor.size or len(data) - descriptor.offset)
        return max(sizes, default=0)

    def length_of(self, array: RuntimeArray) -> int:
        """Return how many elements of a runtime array its buffer holds."""
        if array.place not in self._sizes:
            return _UNKNOWN_LENGTH
        return max(1, ceil((self._sizes[array.place] - array.offset) / array.stride))

    def _find_job_and_step(self, inputs: Inputs) -> tuple[Job, ShadedStep]:
        return self._job, self._step

    def job(self, module: bytes, inputs: Inputs, control: bytes | None = None) -> Job:
        """Return the Job with `module` in this shader's place, and the control buffer bound and read back."""
        assert control
        job, chosen = self._find_job_and_step(inputs)
        extra = Binding(0, self.control_binding, "storage_buffer", (Descriptor(_TRACE),))
        shader = replace(shaders_of(chosen)[self._stage], module=_TRACE)
        slot = "shader" if isinstance(chosen, Dispatch) else self._stage
        traced = replace(chosen, bindings=(*chosen.bindings, extra), **{slot: shader})
        steps = [traced if step == chosen else step for step in job.steps]
        if steps.count(traced) > 1:  # the log of a repeated step would show races between its runs
            steps.insert(steps.index(traced) + 1, Read(_TRACE, FIRST_CONTROL))
        return replace(
            job,
            modules=job.modules | {_TRACE: module},
            resources=job.resources | {_TRACE: Buffer(control)},
            steps=(*steps, Read(_TRACE, CONTROL)),
            features=job.features + STORE_FEATURES[self._stage],
        )


class VertexInDraw(StepLaunch):
    """The user's vertex shader in the draw that the harness builds around a fragment shader."""

    def __init__(self, job_of: Callable[[Inputs], Job], blank: Inputs, flow: Flow) -> None:
        self._job_of = job_of
        super().__init__(*self._find_job_and_step(blank), flow)

    def _find_job_and_step(self, inputs: Inputs) -> tuple[Job, ShadedStep]:
        job = self._job_of(inputs)
        return job, next(step for step in job.steps if isinstance(step, Draw))
