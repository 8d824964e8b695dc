"""Workers and DevicePools whose Jobs run on a farm's devices."""

from collections.abc import Callable, Iterable, Sequence

from gpuval.base.deadline import charge_wait, check_deadline
from gpuval.farm.client import Farm
from gpuval.farm.requests import Batch
from gpuval.pool.devices import DevicePool
from gpuval.pool.settings import Settings
from gpuval.results.run_record import DeviceDetails
from gpuval.runtime.devices import Device
from gpuval.runtime.job import Job, Outputs
from gpuval.runtime.worker import Worker

Send = Callable[[Batch], list[Outputs]]


class Proxy(Worker):
    """A Worker with no process of its own, which sends its Jobs to a device of the farm."""

    def __init__(
        self, device: Device, send: Send, *, backend: str, timeout: float, validate: bool = False, robust: bool = True
    ) -> None:
        super().__init__(device, timeout=timeout)  # only the device's host needs the back end
        self._send, self._backend, self._validate, self._robust = send, backend, validate, robust

    def start(self) -> None:
        pass

    def run_all(self, jobs: Iterable[Job]) -> list[Outputs]:
        outputs = self._send(Batch(self.device, list(jobs), self._backend, self.timeout, self._validate, self._robust))
        self.driver_seconds += sum(each.driver_seconds for each in outputs)
        return outputs


def sender(farm: Farm) -> Send:
    """Stays with one device while it lasts, since that one has the pipelines."""
    last = ""

    def send(batch: Batch) -> list[Outputs]:
        nonlocal last
        check_deadline()
        unit, outputs = farm.start(farm.ask(batch, lambda unit: unit.address == last)).result()
        # The wait itself does not count, as most of it may have been for other users' work.
        charge_wait(sum(each.driver_seconds for each in outputs))
        last = unit.address
        return outputs

    return send


class ProxyPool(DevicePool):
    """A DevicePool whose Workers are Proxies."""

    def __init__(
        self, reach: Callable[[Device], Send], devices: Sequence[Device], settings: Settings, reference: Device | None
    ) -> None:
        super().__init__(devices, settings, reference)
        self._reach = reach

    def open(self, device: Device, backend: str, robust: bool = True) -> Worker:
        timeout, validate = self.settings.timeout, self.settings.validate
        return Proxy(device, self._reach(device), backend=backend, timeout=timeout, validate=validate, robust=robust)


class FarmPool(ProxyPool):
    """A client's pool of farm devices. It closes the Farm when it is done."""

    def __init__(self, farm: Farm, devices: Sequence[Device], settings: Settings, reference: Device | None) -> None:
        super().__init__(lambda _: sender(farm), devices, settings, reference)
        self._farm = self._stack.enter_context(farm)

    def details(self) -> list[DeviceDetails]:
        return self._farm.details([*self.devices, self.reference])

    def open(self, device: Device, backend: str, robust: bool = True) -> Worker:
        """A device with a driver on this host is setup's lavapipe, which steers inputs as it does without a farm."""
        return (DevicePool if device.route.icd else ProxyPool).open(self, device, backend, robust)
