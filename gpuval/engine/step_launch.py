"""Puts an instrumented copy in the place of one shader of a Job that was not built around it.

A Launch (`instrument/launch.py`) tells an instrumented copy about the dispatch or draw that runs it, and builds the
Job that does so. The ones here serve a script's or a bundle's Job, and the user's vertex shader in a generated draw.
The copy takes its parameters from one extra storage buffer, the *control buffer*, and writes its records there.
"""

from collections.abc import Callable
from itertools import count
from math import ceil, prod

import numpy as np
from msgspec.structs import replace

from gpuval.harness.job_builder import LARGE_BYTES
from gpuval.instrument.launch import CONTROL, FIRST_CONTROL, STORE_FEATURES, Header, Inputs, Launch, RuntimeArray
from gpuval.runtime.draw_checks import INDEX_BYTES
from gpuval.runtime.job import Binding, Buffer, Descriptor, Dispatch, Draw, Image, Job, Read, Shader
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.enums import BuiltIn, Op
from gpuval.spirv.reflect.places import Place

_TRACE = "gpuval trace"  # names the copy's module and its control buffer; no script or bundle has this name
_UNKNOWN_LENGTH = 1 << 24  # of an array behind a buffer address: so long that no index is taken for wrong
_DECIDING_BUILT_INS = {BuiltIn.FragDepth, BuiltIn.FragStencilRefEXT, BuiltIn.SampleMask}
_DISCARDS = {Op.Kill, Op.TerminateInvocation, Op.DemoteToHelperInvocation}
ShadedStep = Dispatch | Draw


def shaders_of(step: ShadedStep) -> dict[str, Shader]:
    """Return the shaders that a dispatch or a draw runs, by stage."""
    if isinstance(step, Dispatch):
        return {"compute": step.shader}
    return {"vertex": step.vertex, "fragment": step.fragment}


def _find_vertices(job: Job, draw: Draw) -> range:
    """Return a range that has every gl_VertexIndex of a draw."""
    if not draw.indices:
        return range(draw.first_vertex, draw.first_vertex + draw.vertices)
    size, buffer = INDEX_BYTES[draw.indices.type], job.resources[draw.indices.buffer]
    assert isinstance(buffer, Buffer)
    indices = np.frombuffer(buffer.data, f"<u{size}", len(buffer.data) // size)[draw.indices.first :][: draw.vertices]
    if draw.indices.restart:
        indices = indices[indices != np.iinfo(indices.dtype).max]
    if not len(indices):
        return range(1)
    return range(draw.first_vertex + int(indices.min()), draw.first_vertex + int(indices.max()) + 1)


def _may_test_early(draw: Draw, flow: Flow) -> bool:
    """Tell whether a fragment shader draws the same if the depth and stencil tests come before it."""
    if not draw.depth or flow.writes_resources or not _DECIDING_BUILT_INS.isdisjoint(flow.interface.builtins):
        return False
    may_write = draw.depth_write or draw.stencil or draw.stencil_faces
    return not may_write or _DISCARDS.isdisjoint(flow.opcodes)


def _lay_out_draw(job: Job, draw: Draw, stage: str) -> tuple[tuple[int, int, int], Header]:
    """Return the grid of a draw's invocations, and the header by which each finds its place in that grid.

    The grid is of vertices by instances, or of pixels, with a layer for each view. A pixel's samples share its place,
    and so do all its fragments, and all runs of a vertex. So they never race with each other.
    """
    if stage == "vertex":
        vertices = _find_vertices(job, draw)
        width, height = len(vertices), draw.instances
        first_column, first_row = vertices.start, draw.first_instance
    else:
        width, height = draw.size
        first_column, first_row = 0, 0
    views = draw.layers if draw.multiview else 1
    header = Header(first_column=first_column, first_row=first_row, row_stride=width, view_stride=width * height)
    return (width, height, views), header


def _count_bytes(resource: object) -> int:
    """Return the size of a resource's data. A sampler has none."""
    return len(getattr(resource, "data", b""))


class StepLaunch(Launch):
    """Runs an instrumented copy as one shader of one step of a fixed Job, however often the Job repeats that step."""

    repeats = True  # an invocation may run more than once, so its records must add up

    def __init__(self, job: Job, step: ShadedStep, flow: Flow) -> None:
        self._job, self._step, self._stage = job, step, flow.interface.entry.stage
        if isinstance(step, Dispatch):
            self.groups = step.groups
            x, y, z = (groups * size for groups, size in zip(step.groups, flow.interface.local_size, strict=True))
            self.grid = x, y, z
        else:
            self.groups, self.multiview = (1, 1, 1), step.multiview
            self.grid, self.header = _lay_out_draw(job, step, self._stage)
            self.tests_early = self._stage == "fragment" and _may_test_early(step, flow)
        self.lanes = prod(self.grid)
        self._buffer_sizes: dict[Place, int] = {
            ("binding", binding.set, binding.binding): self._measure_largest_buffer(binding)
            for binding in step.bindings
        }
        taken = {binding.binding for binding in step.bindings} | {each.binding for each in flow.interface.resources}
        self.control_binding = next(number for number in count() if number not in taken)
        self.total_bytes = sum(map(_count_bytes, job.resources.values()))
        self.large = self.total_bytes > LARGE_BYTES
        self.descriptors = max((len(binding.descriptors) for binding in step.bindings), default=1)
        self.samples = max((each.samples for each in job.resources.values() if isinstance(each, Image)), default=1)

    def _measure_largest_buffer(self, binding: Binding) -> int:
        """Return the most bytes that any descriptor of a binding covers."""
        sizes = []
        for descriptor in binding.descriptors:
            to_the_end = _count_bytes(self._job.resources.get(descriptor.resource)) - descriptor.offset
            sizes.append(descriptor.size or to_the_end)
        return max(sizes, default=0)

    def length_of(self, array: RuntimeArray) -> int:
        """Return how many elements of a runtime array its buffer holds."""
        if array.place not in self._buffer_sizes:
            return _UNKNOWN_LENGTH
        return max(1, ceil((self._buffer_sizes[array.place] - array.offset) / array.stride))

    def _find_job_and_step(self, inputs: Inputs) -> tuple[Job, ShadedStep]:
        """Return the Job for these inputs, and the step in it. A fixed Job holds its inputs already."""
        return self._job, self._step

    def job(self, module: bytes, inputs: Inputs, control: bytes | None = None) -> Job:
        """Return the Job with `module` in this shader's place, and the control buffer bound and read back."""
        assert control
        job, chosen = self._find_job_and_step(inputs)
        control_binding = Binding(
            set=0, binding=self.control_binding, kind="storage_buffer", descriptors=(Descriptor(_TRACE),)
        )
        shader = replace(shaders_of(chosen)[self._stage], module=_TRACE)
        slot = "shader" if isinstance(chosen, Dispatch) else self._stage  # the field of the step that holds it
        traced = replace(chosen, bindings=(*chosen.bindings, control_binding), **{slot: shader})
        steps = [traced if step == chosen else step for step in job.steps]
        if steps.count(traced) > 1:
            # The access log of a repeated step would show races between its runs, so read it after the first one too.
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
        """`job_of` builds the Job for some inputs. `blank` are any inputs of the right sizes, to measure it by."""
        self._job_of = job_of
        job, draw = self._find_job_and_step(blank)
        super().__init__(job, draw, flow)

    def _find_job_and_step(self, inputs: Inputs) -> tuple[Job, ShadedStep]:
        job = self._job_of(inputs)
        return job, next(step for step in job.steps if isinstance(step, Draw))
