"""A pool that counts its runs, and can spoil them."""

from gpuval.instrument.launch import CONTROL
from gpuval.pool.devices import DevicePool


class Watch:
    """The runs of a pool and of all its views."""

    def __init__(self):
        self.reset()

    def reset(self):
        self.plain = self.instrumented = 0
        self.alter = lambda job: job  # it may raise, too


def is_instrumented(job):
    return any(getattr(step, "label", "") == CONTROL for step in job.steps)


class WatchedPool(DevicePool):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.watch = Watch()

    def open(self, device, backend, robust=True):
        worker, watch = super().open(device, backend, robust), self.watch
        run_all = worker.run_all

        def run_watched(jobs):
            jobs = list(jobs)
            watch.instrumented += sum(map(is_instrumented, jobs))
            watch.plain += sum(bool(job.modules) and not is_instrumented(job) for job in jobs)
            return run_all(list(map(watch.alter, jobs)))

        worker.run_all = run_watched
        return worker


def kinds(folder):
    """Return the kind of each entry in the cache."""
    return sorted(path.suffix[1:] for path in folder.glob("*"))
