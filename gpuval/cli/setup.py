"""`gpuval setup`."""

from gpuval.base.cache import toolchain_dir
from gpuval.runtime.devices import pinned_device
from gpuval.runtime.toolchain import PINS, install_toolchain


def command() -> None:
    """Install a pinned lavapipe, Vulkan loader, SPIRV-Tools and shaderc for this user."""
    print(f"Setting up {', '.join(PINS)}", flush=True)
    print(f"{'Installed' if install_toolchain() else 'Already installed'} in {toolchain_dir()}")
    if device := pinned_device():
        print(f"Device {device.index}: {device.name}")
