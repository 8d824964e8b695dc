"""Runs Jobs through `kp`. Buffers live on the host between dispatches, where the other steps happen."""

import importlib.util
import os
import time
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from gpuval.runtime.errors import CrashError, DeviceError, DeviceLostError
from gpuval.runtime.job import Copy, Dispatch, Read, Write
from gpuval.runtime.kompute.mapping import Span, check_fits, renumbered, spans_of
from gpuval.runtime.kompute.place import library_path
from gpuval.runtime.vulkan.commands import END_MARK
from gpuval.runtime.vulkan.needs import extensions_for
from gpuval.runtime.vulkan.physical import Physical
from gpuval.runtime.vulkan.pipelines import push_bytes
from gpuval.runtime.vulkan.port import LocalPort
from gpuval.runtime.wire import Hello, JobShape

_KEPT_PROGRAMS = 16
_KEPT_BYTES = 4 << 20
# Kompute enables no feature, but it can enable extensions that have none.
_EXTENSIONS = ("VK_KHR_shader_float_controls", "VK_KHR_shader_non_semantic_info", "VK_KHR_spirv_1_4")
_PROPERTIES = ("VK_VERSION_", "VK_SUBGROUP_", "shaderDenorm", "shaderRoundingMode", "shaderSignedZero")


class _Program(NamedTuple):
    """A compiled Kompute algorithm, with the tensor for each buffer range that it binds."""

    algorithm: Any
    tensors: dict[Span, Any]


class Kompute:
    """The back end that runs compute Jobs through the Kompute library."""

    def __init__(self, hello: Hello, port: LocalPort, physical: Physical) -> None:
        self._port = port
        self._physical = physical
        physical.lacker = "Kompute, which enables no feature,"
        physical.offers = {
            name: extension
            for name, extension in physical.offers.items()
            if name in _EXTENSIONS or name.startswith(_PROPERTIES)
        }
        if hello.validate:
            os.environ["VK_INSTANCE_LAYERS"] = "VK_LAYER_KHRONOS_validation"
        self._kp = _import_kp()
        self._manager = self._kp.Manager(hello.route.ordinal, [], [e for e in _EXTENSIONS if e in physical.offers])
        self._programs: OrderedDict[object, _Program] = OrderedDict()
        self._checked: dict[int, JobShape] = {}
        self._mark = self._manager.tensor_t(_words(END_MARK))
        self._manager.sequence().eval(self._kp.OpTensorSyncDevice([self._mark]))

    def run(self, slot: int, shape: JobShape, blobs: list[bytes]) -> dict[str, bytes]:
        if self._checked.get(slot) is not shape:
            check_fits(shape)
            extensions_for(self._physical, shape)
            self._checked[slot] = shape
        initial = dict.fromkeys(shape.job.resources, b"") | dict(zip(shape.sizes, blobs, strict=True))
        buffers = {name: bytearray(data) for name, data in initial.items()}
        outputs = {}
        for step in shape.job.steps:
            match step:
                case Dispatch() if all(step.groups):  # Kompute takes a zero to mean that it should choose
                    self._dispatch(shape, step, buffers, initial.get(step.push or "", b""))
                case Copy():
                    size = min(len(buffers[step.source]), len(buffers[step.target]))
                    buffers[step.target][:size] = buffers[step.source][:size]
                case Write():
                    buffers[step.buffer][step.offset : step.offset + len(step.data)] = step.data
                case Read():
                    outputs[step.label] = bytes(buffers[step.resource])
        self._require_live_device()
        return outputs

    def close(self) -> None:
        self._programs.clear()
        self._manager.destroy()

    @contextmanager
    def _calling_driver(self) -> Iterator[None]:
        """Count the time of calls into Kompute as the driver's, and give their errors the types of ours."""
        start = time.thread_time()
        try:
            yield
        except RuntimeError as error:
            if "DeviceLost" in str(error):
                raise DeviceLostError("the device was lost") from None
            raise CrashError(f"Kompute failed: {error}") from None
        self._port.seconds_in_calls += time.thread_time() - start

    def _require_live_device(self) -> None:
        """Fetch a word from the device, which a lost one cannot do. Kompute ignores what a submit or a wait returns."""
        with self._calling_driver():
            self._mark.data()[:] = 0
            self._manager.sequence().eval(self._kp.OpTensorSyncLocal([self._mark]))
        if self._mark.data().tobytes() != END_MARK:
            raise DeviceLostError("the device was lost, as after a reset or its watchdog (it runs no more commands)")

    def _dispatch(self, shape: JobShape, step: Dispatch, buffers: dict[str, bytearray], push: bytes) -> None:
        constants = _words(push.ljust(push_bytes(shape, step), b"\0"))
        spans = spans_of(shape, step)
        key = (shape.job.modules[step.shader.module], step, tuple(spans), len(constants))
        with self._calling_driver():
            program = self._programs.pop(key, None) or self._program(shape, step, spans, constants)
            parts = [
                (np.frombuffer(buffers[n], np.uint32, size // 4, at), t) for (n, at, size), t in program.tensors.items()
            ]
            for part, tensor in parts:
                tensor.data()[:] = part
            self._evaluate(program, constants)
        for part, tensor in parts:
            part[:] = tensor.data()
        if sum(size for _, _, size in spans) <= _KEPT_BYTES:
            self._programs[key] = program
        if len(self._programs) > _KEPT_PROGRAMS:
            self._programs.popitem(last=False)

    def _program(self, shape: JobShape, step: Dispatch, spans: list[Span], constants: Any) -> _Program:
        tensors = {span: self._manager.tensor_t(np.zeros(span[2] // 4, np.uint32)) for span in dict.fromkeys(spans)}
        bound = [tensors[span] for span in spans] or [self._manager.tensor_t(np.zeros(1, np.uint32))]
        module = renumbered(shape.job.modules[step.shader.module], step)
        spec = _words(b"".join(value for _, value in step.shader.spec))
        return _Program(self._manager.algorithm(bound, module, step.groups, spec, constants), tensors)

    def _evaluate(self, program: _Program, constants: Any) -> None:
        kp, tensors = self._kp, program.algorithm.get_tensors()
        sequence = self._manager.sequence()  # a used one cannot validly be recorded again
        sequence.record(kp.OpTensorSyncDevice(tensors)).record(kp.OpAlgoDispatch(program.algorithm, constants))
        sequence.record(kp.OpTensorSyncLocal(tensors)).eval()


def _words(data: bytes) -> Any:
    """Anything but an array would be turned into floats."""
    return np.frombuffer(data, np.uint32)


def _import_kp() -> Any:
    spec = importlib.util.spec_from_file_location("kp", library_path())
    assert spec and spec.loader
    try:
        module = importlib.util.module_from_spec(spec)
    except ImportError as error:
        raise DeviceError(f"cannot load Kompute ({error}); delete that file and run `gpuval setup --kompute`") from None
    spec.loader.exec_module(module)
    return module
