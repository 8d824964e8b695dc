"""The errors that gpuval reports in one line."""


class GpuvalError(Exception):
    """Anything that gpuval can explain to the user. The message names the file and the cause."""


class InputError(GpuvalError):
    """A file or an option is bad."""


class UnsupportedError(GpuvalError):
    """The device or gpuval lacks something, which the message names."""
