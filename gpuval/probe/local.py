"""Probes this machine's devices side by side."""

from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from itertools import chain, zip_longest
from math import ceil
from threading import Event

from msgspec.structs import replace

from gpuval.probe.measure import probe_device
from gpuval.probe.questions import Options
from gpuval.probe.record import ProbeRecord
from gpuval.runtime.devices import Device
from gpuval.runtime.worker import Worker

MAX_SHARES = 8  # beyond this, starting a driver costs more than a share of the questions


def probe_devices(
    devices: Sequence[Device],
    options: Options,
    jobs: int,
    start: Callable[[Device], Worker],
    advance: Callable[[], None],
) -> list[ProbeRecord]:
    """Return each device's record. With more jobs than devices, workers share a local device's questions."""
    stopped = Event()

    def step() -> None:
        if stopped.is_set():
            raise CancelledError
        advance()

    def work(device: Device, share: tuple[int, int]) -> ProbeRecord:
        with start(device) as worker:
            return probe_device(worker, replace(options, share=share), step)

    counts = [1 if device.remote else min(MAX_SHARES, ceil(jobs / len(devices))) for device in devices]
    pool = ThreadPoolExecutor(jobs)
    try:
        shares = []
        for device, count in zip(devices, counts, strict=True):
            shares.append([pool.submit(work, device, (number, count)) for number in range(count)])
        return [merged([future.result() for future in futures]) for futures in shares]
    finally:
        stopped.set()  # after Ctrl-C, threads end at their next shader
        pool.shutdown(cancel_futures=True)


def merged(shares: Sequence[ProbeRecord]) -> ProbeRecord:
    """Merge one device's shares, given in order, into the record that a single worker would have made."""
    trials = chain.from_iterable(zip_longest(*(share.trials for share in shares)))
    return replace(shares[0], trials=tuple(filter(None, trials)))
