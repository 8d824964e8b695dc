"""An application made of gpuval's own executor: it runs the Jobs in a file, one after another, in one captured frame.

It lists in a second file the names of those that ran. RenderDoc hides the extensions that some of them need.
"""

import json
import sys
from pathlib import Path

import msgspec
from in_app import capturing

from gpuval.base.errors import UnsupportedError
from gpuval.runtime.job import Job
from gpuval.runtime.shapes import payload, shape_of
from gpuval.runtime.vulkan.executor import Executor
from gpuval.runtime.vulkan.instance import Instance
from gpuval.runtime.vulkan.port import LocalPort
from gpuval.runtime.wire import JobShape, Route

jobs = msgspec.msgpack.decode(Path(sys.argv[1]).read_bytes(), type=dict[str, Job])
executor = Executor(Instance(LocalPort(Route().loader), False).physical(Route(), True))


def run_all():
    for name, job in jobs.items():
        try:
            executor.run(0, msgspec.msgpack.decode(shape_of(job), type=JobShape), list(payload(job).values()))
            yield name
        except UnsupportedError:
            continue


# The executor makes its device anew for each extension that a Job needs, so that must be over before the capture.
Path(sys.argv[2]).write_text(json.dumps(list(run_all())))
with capturing():
    list(run_all())
