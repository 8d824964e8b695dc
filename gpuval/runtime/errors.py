"""What can go wrong on a device. A lacking feature is gpuval.base.errors.UnsupportedError."""

from gpuval.base.errors import GpuvalError, UnsupportedError


class CrashError(GpuvalError):
    """The driver died or failed on a Job."""


class CompileError(CrashError):
    """The driver lived, but would not make a pipeline of a valid module."""


class DeviceTimeoutError(GpuvalError):
    """The driver did not finish a Job within the time limit."""


class DeviceError(GpuvalError):
    """The device could not be reached. This is never a shader's fault."""


class FilterUnsupportedError(UnsupportedError):
    """The device cannot sample an image's format with linear filtering. Nearest filtering may still work."""


class ValidationLayerError(GpuvalError):
    """The Khronos validation layer objected to a Job."""
