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

import psutil

from gpuval.farm.certificates import certify
from gpuval.runtime.devices import find_devices

IDLE_SECONDS = 20


def cpu(processes: list[psutil.Process]) -> float:
    return sum(sum(process.cpu_times()[:4]) for process in processes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shaders", nargs="?", default=str(Path(__file__).parent.parent / "shaders"))
    parser.add_argument("--rounds", type=int, default=10, help="how often the shaders are given")
    parser.add_argument("--copies", type=int, default=1, help="of each software device")
    parser.add_argument("-p", dest="passes", action="append", default=[])
    given = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        certify(folder / "tls", 1)

        def start(*arguments: object) -> psutil.Popen:
            line = [sys.executable, "-m", "gpuval", *map(str, arguments), "--tls", str(folder / "tls")]
            process = stack.enter_context(psutil.Popen(line, stdout=subprocess.PIPE, text=True))
            stack.callback(lambda: process.poll() is None and process.terminate())
            return process

        scheduler = start("farm", "scheduler", "127.0.0.1:0")
        address = scheduler.stdout.readline().split()[-1]
        worker = start("farm", "worker", address, "-j", given.copies)
        units = sum(given.copies if device.software and not device.remote else 1 for device in find_devices())
        for _ in range(units):
            assert (line := worker.stdout.readline()).endswith("ready\n"), line

        before = cpu([scheduler])
        time.sleep(IDLE_SECONDS)
        idle = (cpu([scheduler]) - before) / IDLE_SECONDS

        def spent() -> tuple[float, ...]:
            return time.monotonic(), cpu([scheduler]), cpu(worker.children(recursive=True)), cpu([psutil.Process()])

        earlier = spent()
        inputs = [given.shaders] * given.rounds + [word for spec in given.passes for word in ("-p", spec)]
        files = ("--json", folder / "results.json", "--findings", folder)
        start("check", *inputs, "-d", "all", "--farm", address, *files).communicate()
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
