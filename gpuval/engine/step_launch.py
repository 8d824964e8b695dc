"""Puts an instrumented copy in the place of one shader of a Job that was not built around it."""

from collections.abc import Callable
from itertools import count
from math import prod

from msgspec.structs import replace

from gpuval.harness.job_builder import LARGE_BYTES
from gpuval.instrument.launch import CONTROL, FIRST_CONTROL, STORE_FEATURES, Header, Inputs, Launch, RuntimeArray
from gpuval.runtime.job import Binding, Buffer, Descriptor, Dispatch, Draw, Image, Job, Read, Shader
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.reflect.places import Place

_TRACE = "gpuval trace"  # no script or bundle has a resource of this name
ShadedStep = Dispatch | Draw


def shaders_of(step: ShadedStep) -> dict[str, Shader]:
    """By stage."""
    return (
        {"compute": step.shader} if isinstance(step, Dispatch) else {"vertex": step.vertex, "fragment": step.fragment}
    )


class StepLaunch(Launch):
    """One shader of one step of a fixed Job, however often the Job repeats that step."""

    repeats = True

    def __init__(self, job: Job, step: ShadedStep, flow: Flow) -> None:
        self._job, self._step, self._stage = job, step, flow.interface.entry.stage
        self.groups = step.groups if isinstance(step, Dispatch) else (1, 1, 1)
        x, y, z = (n * size for n, size in zip(self.groups, flow.interface.local_size, strict=True))
        self.grid = x, y, z
        if isinstance(step, Draw):
            self._number(step)
        self.lanes = prod(self.grid)
        self._sizes: dict[Place, int] = {("binding", b.set, b.binding): self._size(b) for b in step.bindings}
        taken = {binding.binding for binding in step.bindings} | {each.binding for each in flow.interface.resources}
        self.control_binding = next(number for number in count() if number not in taken)
        self.total_bytes = sum(len(getattr(resource, "data", b"")) for resource in job.resources.values())
        self.large = self.total_bytes > LARGE_BYTES
        self.descriptors = max((len(binding.descriptors) for binding in step.bindings), default=1)
        self.samples = max((each.samples for each in job.resources.values() if isinstance(each, Image)), default=1)

    def _number(self, draw: Draw) -> None:
        """The samples of a pixel share its lane."""
        by_vertex, self.multiview = self._stage == "vertex", draw.multiview
        width, height = (draw.vertices, draw.instances) if by_vertex else draw.size
        first = (draw.first_vertex, draw.first_instance) if by_vertex else (0, 0)
        self.grid = width, height, draw.layers if draw.multiview else 1
        self.header = Header(0, *first, row_stride=width, view_stride=width * height)

    def _size(self, binding: Binding) -> int:
        resources = self._job.resources
        sizes = (d.size or len(getattr(resources.get(d.resource), "data", b"")) - d.offset for d in binding.descriptors)
        return max(sizes, default=0)

    def length_of(self, array: RuntimeArray) -> int:
        """Behind an address it is unknown, and no index is taken for wrong."""
        size = self._sizes.get(array.place)
        return 1 << 24 if size is None else max(1, -(-(size - array.offset) // array.stride))

    def _job_on(self, inputs: Inputs) -> tuple[Job, ShadedStep]:
        return self._job, self._step

    def job(self, module: bytes, inputs: Inputs, control: bytes | None = None) -> Job:
        assert control
        job, chosen = self._job_on(inputs)
        extra = Binding(0, self.control_binding, "storage_buffer", (Descriptor(_TRACE),))
        shader = replace(shaders_of(chosen)[self._stage], module=_TRACE)
        slot = "shader" if isinstance(chosen, Dispatch) else self._stage
        traced = replace(chosen, bindings=(*chosen.bindings, extra), **{slot: shader})
        steps = [traced if step == chosen else step for step in job.steps]
        if steps.count(traced) > 1:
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
        super().__init__(*self._job_on(blank), flow)

    def _job_on(self, inputs: Inputs) -> tuple[Job, ShadedStep]:
        job = self._job_of(inputs)
        return job, next(step for step in job.steps if isinstance(step, Draw))
