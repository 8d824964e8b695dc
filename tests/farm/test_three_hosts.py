"""Three hosts and a client, in network namespaces that reach nothing but each other.

GPUVAL_TEST_SHADERS names a folder to check in place of the test's own few shaders.
"""

import os
import shutil
import subprocess
from collections import Counter
from contextlib import ExitStack

import pytest

from gpuval.farm.certificates import certify
from gpuval.loaders.search import find_inputs
from tests.farm.farms import Site, report
from tests.processes import copies, eventually, journalled
from tests.support import missing

HUB = "10.213.0.1"


def ip(line):
    subprocess.run(["ip", *line.split()], check=True, capture_output=True)


@pytest.fixture
def hosts():
    """The command prefix of each. The first has the bridge, the scheduler and the client."""
    names = [f"gpuval-{os.getpid()}-{n}" for n in range(4)]
    with ExitStack() as stack:
        for name in names:
            try:
                ip(f"netns add {name}")
            except (OSError, subprocess.CalledProcessError):
                missing("iproute2, with the right to make network namespaces,")
            stack.callback(ip, f"netns delete {name}")
            ip(f"-n {name} link set lo up")
        ip(f"-n {names[0]} link add hub up type bridge")
        ip(f"-n {names[0]} address add {HUB}/24 dev hub")
        for n, name in enumerate(names[1:], 2):
            ip(f"-n {names[0]} link add port{n} up master hub type veth peer name eth0 netns {name}")
            ip(f"-n {name} address add 10.213.0.{n}/24 dev eth0")
            ip(f"-n {name} link set eth0 up")
        yield [("ip", "netns", "exec", name) for name in names]


@pytest.mark.slow
def test_three_drivers_over_tls_with_a_worker_killed(tmp_path, hosts, lavapipe, system_lavapipe, swiftshader):
    shaders = os.environ.get("GPUVAL_TEST_SHADERS") or copies(tmp_path / "in", 12)
    names = [each.name for each in find_inputs([str(shaders)]).inputs if ".comp" in each.name or ".frag" in each.name]
    devices = (lavapipe, system_lavapipe, swiftshader)
    certify(tmp_path / "ours", 1)
    certify(tmp_path / "theirs", 1)
    certify(tmp_path / "mixed", 1)
    shutil.copy(tmp_path / "ours" / "ca.pem", tmp_path / "mixed")

    def offer(n, tls="ours"):
        blind = ("sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', str(shaders))  # no disk is shared
        env = {"VK_DRIVER_FILES": devices[n].route.icd}
        return site.offer(f"host{n}", "-d", 0, "--tls", tls, env=env, prefix=(*hosts[n + 1], *blind))

    with Site(tmp_path) as site:
        site.schedule(f"{HUB}:8786", "--tls", "ours", prefix=hosts[0])
        workers = [offer(n) for n in range(3)]
        refusals = {
            "refused the certificate": offer(0, "mixed"),
            "is not to be trusted": site.ask("farm", "status", "--tls", "theirs", prefix=hosts[1]),
        }
        for words, run in refusals.items():
            assert run.finish() == 2 and words in run.said, run.said
        for worker in workers:
            worker.says("ready")

        line = ("check", shaders, "-p", "canonicalize-ids", "-d", "all", "--tls", "ours", "--html", "page")
        run = site.ask(*line, "--timeout", 60, prefix=hosts[0])
        eventually(lambda: journalled(site.env) >= 3 * len(names) // 2, 90 + 2 * len(names))
        workers[0].kill()
        assert run.process.poll() is None
        offer(0)
        results = report(run, run.finish(120 + 2 * len(names)))

    assert Counter((r["name"], r["device"]) for r in results) == {(n, d.name): 1 for n in names for d in devices}
    print(Counter((result["device"], result["verdict"]) for result in results))
    assert {result["verdict"] for result in results} <= {"same", "unexercised", "unstable", "unsupported"}
    assert sum(result["verdict"] == "same" for result in results) > 0.8 * len(results)
    page = (tmp_path / "page" / "index.html").read_text()
    assert all(device.name in page for device in devices)
