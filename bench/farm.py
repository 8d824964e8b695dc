"""What one result costs a farm's scheduler, against the time that it keeps a device busy.

    python bench/farm.py [SHADERS] [--rounds N] [--copies N] [-p PASS]

Starts a scheduler and a worker on loopback, over TLS, and checks the shaders on every device of this host.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import psutil

from gpuval.farm.certificates import certify
from gpuval.runtime.devices import find_devices

IDLE_SECONDS = 20


def cpu(processes: list[psutil.Process]) -> float:
    return sum(sum(process.cpu_times()[:4]) for process in processes)


class Farm(NamedTuple):
    scheduler: psutil.Popen
    worker: psutil.Popen
    units: int  # the devices that it offers
    flags: tuple[object, ...]  # with which a command uses it


def start(stack: ExitStack, *arguments: object) -> psutil.Popen:
    """Start gpuval in a process that ends with the stack."""
    line = [sys.executable, "-m", "gpuval", *map(str, arguments)]
    process = stack.enter_context(psutil.Popen(line, stdout=subprocess.PIPE, text=True))
    stack.callback(lambda: process.poll() is None and process.terminate())
    return process


def start_farm(stack: ExitStack, tls: Path, copies: int = 1) -> Farm:
    """Start a scheduler and a worker on loopback, and wait until every device is ready."""
    certify(tls, 1)
    scheduler = start(stack, "farm", "scheduler", "127.0.0.1:0", "--tls", tls)
    address = scheduler.stdout.readline().split()[-1]
    worker = start(stack, "farm", "worker", address, "-j", copies, "--tls", tls)
    units = sum(copies if device.software and not device.remote else 1 for device in find_devices())
    for _ in range(units):
        assert (line := worker.stdout.readline()).endswith("ready\n"), line
    return Farm(scheduler, worker, units, ("--farm", address, "--tls", tls))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shaders", nargs="?", default=str(Path(__file__).parent.parent / "shaders"))
    parser.add_argument("--rounds", type=int, default=10, help="how often the shaders are given")
    parser.add_argument("--copies", type=int, default=1, help="of each software device")
    parser.add_argument("-p", dest="passes", action="append", default=[])
    given = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        scheduler, worker, units, flags = start_farm(stack, folder / "tls", given.copies)
        before = cpu([scheduler])
        time.sleep(IDLE_SECONDS)
        idle = (cpu([scheduler]) - before) / IDLE_SECONDS

        def spent() -> tuple[float, ...]:
            return time.monotonic(), cpu([scheduler]), cpu(worker.children(recursive=True)), cpu([psutil.Process()])

        earlier = spent()
        inputs = [given.shaders] * given.rounds + [word for spec in given.passes for word in ("-p", spec)]
        files = ("--json", folder / "results.json", "--findings", folder)
        start(stack, "check", *inputs, "-d", "all", *flags, *files).communicate()
        wall, scheduling, working, client = (now - then for now, then in zip(spent(), earlier, strict=True))
        count = len(json.loads((folder / "results.json").read_text())["results"])

    result, heartbeat, busy = (scheduling - idle * wall) / count, idle / units, working / count
    print(f"{count} results on {units} devices, in CPU time")
    print(f"scheduler, a result             {1e3 * result:8.2f} ms")
    print(f"scheduler, a device each second {1e3 * heartbeat:8.2f} ms")
    print(f"worker and driver, a result     {1e3 * busy:8.2f} ms")
    print(f"client, a result                {1e3 * client / count:8.2f} ms")
    for seconds in (busy, 1.0):
        print(f"at {seconds:.2f} s a result, a scheduler at half load feeds {0.5 / (result / seconds + heartbeat):.0f}")


if __name__ == "__main__":
    main()
