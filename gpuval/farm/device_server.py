"""One device at its host: runs one Job at a time, and stands aside while it cannot run any."""

import pickle
import struct
import threading

from msgspec.structs import replace

from gpuval.base.errors import GpuvalError
from gpuval.farm.client import Farm
from gpuval.farm.link import Link
from gpuval.farm.pools import ProxyPool, Send, sender
from gpuval.farm.requests import Batch, FarmReply
from gpuval.farm.roster import FarmDevice, serves
from gpuval.pool.devices import DevicePool, worker_class
from gpuval.pool.settings import Settings
from gpuval.runner.work import describe_bug
from gpuval.runtime.devices import Device, setup_lavapipe
from gpuval.runtime.errors import CrashError, DeviceError, DeviceTimeoutError
from gpuval.runtime.job import Buffer, Dispatch, Job, Outputs, Read, Shader
from gpuval.runtime.worker import Worker

# A compute shader that does nothing. As words, since a host need not have an assembler.
_NOTHING = (
    *(0x07230203, 0x10000, 0, 5, 0),
    *(0x20011, 1),  # OpCapability Shader
    *(0x3000E, 0, 1),  # OpMemoryModel Logical GLSL450
    *(0x5000F, 5, 1, 0x6E69616D, 0),  # OpEntryPoint GLCompute %1 "main"
    *(0x60010, 1, 17, 1, 1, 1),  # OpExecutionMode %1 LocalSize 1 1 1
    *(0x20013, 2, 0x30021, 3, 2),  # %2 = OpTypeVoid, %3 = OpTypeFunction %2
    *(0x50036, 2, 1, 0, 3, 0x200F8, 4, 0x100FD, 0x10038),  # %1 = OpFunction, OpLabel, OpReturn, OpFunctionEnd
)
SELF_TEST = Job(
    {"nothing": struct.pack(f"<{len(_NOTHING)}I", *_NOTHING)},
    {"echo": Buffer(b"echo")},
    (Dispatch(Shader("nothing"), (), (1, 1, 1)), Read("echo", "echo")),
)
_SELF_TEST_SECONDS = 20.0


class DeviceServer:
    """The server of one device at its host. It runs one Job at a time, and takes no work while its self-test fails."""

    def __init__(self, unit: FarmDevice, link: Link) -> None:
        self.unit, self.done, self._link = unit, 0, link
        self.steps: dict[str, str] = {}  # what is being done for each request in hand, by its key
        self._lavapipe = setup_lavapipe()
        self._workers: dict[tuple[Device, str, bool, bool], Worker] = {}
        self._busy = threading.RLock()
        self._farm: Farm | None = None

    def attend(self, packed: bytes) -> FarmReply:
        before = self.unit
        if before.aside:
            return FarmReply(before, False, None)
        try:
            outcome = pickle.loads(packed).serve(self)
        except GpuvalError as error:
            outcome = error
        except Exception as error:
            outcome = GpuvalError(describe_bug(error))
        self.done += 1
        if self.unit is not before:
            return FarmReply(replace(before, aside=self.unit.aside or "it broke down for a while"), True, None)
        return FarmReply(before, True, outcome)

    def run(self, batch: Batch) -> list[Outputs]:
        """A failure is the Job's only if the device still passes its test afterwards."""
        with self._busy:
            if self.unit.aside:
                raise DeviceError(self.unit.aside)
            try:
                return self._run_on(self.unit.device, batch)
            except (CrashError, DeviceTimeoutError, DeviceError):
                self.test()
                raise

    def test(self) -> None:
        with self._busy:
            try:
                self._run_on(
                    self.unit.device, Batch(self.unit.device, [SELF_TEST], "vulkan", _SELF_TEST_SECONDS, False)
                )
                aside = ""
            except GpuvalError as error:
                aside = str(error)
            if aside != self.unit.aside:
                self.unit = replace(self.unit, aside=aside)

    def pool(self, device: Device, settings: Settings, reference: Device | None) -> DevicePool:
        pool = ProxyPool(self._reach, [device], settings, reference)
        pool.own_lavapipe = self._lavapipe  # looking for it starts every GPU's driver
        return pool

    def _reach(self, device: Device) -> Send:
        if serves(self.unit.device, device):
            return self.run
        if (own := self._lavapipe) and serves(own, device):
            return lambda batch: self._run_on(own, batch)
        if not self._farm or self._farm.lost:
            self._farm = Farm(self._link)
        return sender(self._farm)

    def _run_on(self, device: Device, batch: Batch) -> list[Outputs]:
        key = device, batch.backend, batch.validate, batch.robust
        if key not in self._workers:
            self._workers[key] = worker_class(device)(
                device, backend=batch.backend, validate=batch.validate, robust=batch.robust
            )
        self._workers[key].timeout = batch.timeout
        return self._workers[key].run_all(batch.jobs)
