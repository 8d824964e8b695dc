"""`gpuval setup`."""

from functools import partial
from typing import Annotated

import typer

from gpuval.base.cache import cache_dir
from gpuval.runtime.android.build import build_relays
from gpuval.runtime.devices import setup_lavapipe
from gpuval.runtime.kompute.build import build_kompute
from gpuval.runtime.toolchain import PINS, install_toolchain


def command(
    kompute: Annotated[bool, typer.Option("--kompute", help="Also build the Kompute back end.")] = False,
    android: Annotated[bool, typer.Option("--android", help="Also build the relay for phones and boards.")] = False,
    mirror: Annotated[
        str,
        typer.Option(
            "--mirror", metavar="URL|FOLDER", envvar="GPUVAL_MIRROR", help="Download from this copy of conda-forge."
        ),
    ] = "",
) -> None:
    """Install fixed versions of lavapipe, its LLVM, the Vulkan loader, SPIRV-Tools and shaderc for this user."""
    print(f"Setting up in {cache_dir()}")
    for wanted, what, make in (
        (True, ", ".join(PINS).replace("==", " "), partial(install_toolchain, mirror)),
        (kompute, "Kompute", partial(build_kompute, mirror)),
        (android, "the relay for phones and boards", build_relays),
    ):
        if wanted:
            print(f"  {what} ...", flush=True)
            print("    done" if make() else "    already there")
    if device := setup_lavapipe():
        print(f"Device {device.index}: {device.name}")
