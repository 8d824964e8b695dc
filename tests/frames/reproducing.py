"""Runs each step of a frame on a driver, and compares its outputs bit for bit with the captured ones."""

from collections import Counter

from gpuval.base.errors import GpuvalError
from gpuval.frames.reading import open_frame
from gpuval.runtime.worker import Worker


def writes_something(data):
    resources, reads = data.job.resources, data.job.steps[1:]
    before = {read.label: getattr(resources[read.resource], "stencil" if read.stencil else "data") for read in reads}
    return before != data.captured


def reproduce(folder, device):
    """Count the steps by their outcomes: "exact", "idle" if exact with nothing written, "differs", or what is amiss."""
    frame, outcomes = open_frame(folder), Counter()
    with Worker(device, timeout=120) as worker:
        for step in frame.steps.values():
            if step.missing:
                outcomes[f"missing {step.missing[0]}"] += 1
                continue
            data = frame.read_step(step)
            try:
                is_exact = worker.run(data.job).data == data.captured
            except GpuvalError as error:
                outcomes[str(error)] += 1
                continue
            outcomes["differs" if not is_exact else "exact" if writes_something(data) else "idle"] += 1
    return dict(outcomes)


def count_disk_bytes(folder):
    """In whole blocks of 4 KiB for each file."""
    return sum(-(-path.stat().st_size // 4096) * 4096 for path in folder.rglob("*") if path.is_file())
