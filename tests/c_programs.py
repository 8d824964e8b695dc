"""Builds the C that gpuval writes, and runs it on one driver."""

import os
import shutil
import subprocess

from tests.support import has_layer, missing

STRICT = ("-std=c11", "-Wall", "-Wextra", "-pedantic", "-Werror", "-Wno-overlength-strings")


def build(source, folder, *flags):
    """With no header and no library but those of C itself."""
    (folder / "reproducer.c").write_text(source)
    compiler = shutil.which("cc") or missing("a C compiler")
    subprocess.run([compiler, *STRICT, *flags, "reproducer.c", "-o", "reproducer", "-ldl"], cwd=folder, check=True)
    return folder / "reproducer"


def run(program, device, *arguments, validate=False, **variables):
    """With `validate`, the Khronos layer must have no complaint, where it is installed."""
    variables = {"VK_DRIVER_FILES": device.route.icd, "VULKAN_LOADER": device.route.loader, **variables}
    if validate and has_layer(device):
        variables["VK_INSTANCE_LAYERS"] = "VK_LAYER_KHRONOS_validation"
    done = subprocess.run(
        [program, *arguments], env=os.environ | variables, capture_output=True, text=True, timeout=120
    )
    assert "Validation Error" not in done.stdout + done.stderr, done.stdout + done.stderr
    return done
