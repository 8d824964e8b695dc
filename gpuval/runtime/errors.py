"""What can go wrong on a device. A lacking feature is gpuval.base.errors.UnsupportedError."""

from gpuval.base.errors import GpuvalError, InputError, UnsupportedError


class CrashError(GpuvalError):
    """A driver's crash or failure on a Job."""


class CompileError(CrashError):
    """A driver's refusal to compile a valid module into a pipeline. The driver did not crash."""


class DeviceTimeoutError(GpuvalError):
    """A driver's failure to finish a Job within the time limit."""


class DeviceError(GpuvalError):
    """A failure to reach the device. By itself, this is never a shader's fault."""


class DeviceLostError(DeviceError):
    """A reset of the GPU. Its watchdog does that to a hang, but another program may have been the cause."""


class DriverHangError(DeviceError):
    """A driver's failure to finish loading within the time limit."""


class LimitError(UnsupportedError):
    """A refusal because a Job is over one of the device's limits. A smaller one may still run."""


class FilterUnsupportedError(UnsupportedError):
    """A refusal because the device cannot filter an image's format linearly. Nearest filtering may still work."""


class ValidationLayerError(GpuvalError):
    """An error that the Khronos validation layer reported on a Job."""


def require_in_job(condition: object, complaint: str) -> None:
    """Refuse a Job as malformed, unless the condition holds."""
    if not condition:
        raise InputError(f"bad Job: {complaint}")
