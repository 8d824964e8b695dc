"""Counts the CPU cores that this process may use."""

import math
import os
from pathlib import Path

_CONTAINER_QUOTA = Path("/sys/fs/cgroup/cpu.max")


def count_usable_cores() -> int:
    """Return how many cores this process can keep busy, within its affinity and a container's quota."""
    cores = len(os.sched_getaffinity(0))
    try:
        quota, period = map(int, _CONTAINER_QUOTA.read_text().split())
    except (OSError, ValueError):  # there is no such file, or the quota is "max"
        return cores
    return min(cores, math.ceil(quota / period))
