"""Tells a driver's own death from one that was dealt from outside."""

from gpuval.base.errors import GpuvalError
from gpuval.base.processes.signals import is_fault_signal, name_signal
from gpuval.runtime.errors import CrashError, DeviceError


def explain_signal(number: int, victim: str, last_line: str) -> GpuvalError:
    """Return the error for a process that held a driver and died of a signal. `last_line` is from its log."""
    if is_fault_signal(number):
        return CrashError(f"the driver crashed with {name_signal(number)}{last_line}")
    return DeviceError(f"{victim} was killed from outside with {name_signal(number)}")
