"""The errors that gpuval reports in one line."""


class GpuvalError(Exception):
    """An error that gpuval can explain to the user. The message names the file and the cause."""


class InputError(GpuvalError):
    """An error in a file or an option that the user gave."""


class UnsupportedError(GpuvalError):
    """A refusal because the device or gpuval lacks something, which the message names."""
