"""Builds the relay for Android, with the NDK when there is one, and for Linux boards."""

import os
from pathlib import Path

from gpuval.base.files import write_atomic
from gpuval.runtime.android.place import MACHINES, SOURCES, relay_path
from gpuval.runtime.building import pip, run, scratch

_ZIG = "ziglang==0.14.1"
_API_LEVEL = 24  # the first with Vulkan
_PAGES = "max-page-size=16384"
_BIONIC = {"libc.so": "__libc_init _exit dup dup2 memcpy read realloc write", "libdl.so": "dlopen dlsym"}
_PURPOSE = "build the relay"


def build_relays() -> bool:
    """Returns whether there was anything to build."""
    targets = [(machine, system) for system in ("android", "linux") for machine in MACHINES]
    wanted = [target for target in targets if not relay_path(*target).is_file()]
    with scratch() as folder:
        for machine, system in wanted:
            output = folder / "relay"
            if system == "linux":
                _zig(
                    folder, "cc", f"--target={machine}-linux-gnu.2.17", "-Os", SOURCES / "relay.c", "-ldl", "-o", output
                )
            elif clang := ndk_clang():
                target = f"--target={machine}-linux-android{_API_LEVEL}"
                run(_PURPOSE, clang, target, "-Os", f"-Wl,-z,{_PAGES}", SOURCES / "relay.c", "-ldl", "-o", output)
            else:
                _without_bionic(folder, machine, output)
            write_atomic(relay_path(machine, system), output.read_bytes())
    return bool(wanted)


def ndk_clang() -> Path | None:
    roots = [Path(root) for name in ("ANDROID_NDK_HOME", "ANDROID_NDK_ROOT") if (root := os.environ.get(name))]
    if sdk := os.environ.get("ANDROID_HOME"):
        roots += sorted(Path(sdk).glob("ndk/*"), reverse=True)
    return next((clang for root in roots for clang in root.glob("toolchains/llvm/prebuilt/*/bin/clang")), None)


def _zig(folder: Path, *arguments: str | Path) -> None:
    if not (folder / "ziglang").exists():
        pip(folder, "install", "--no-compile", "--target", folder, _ZIG)
    caches = (f"ZIG_{kind}_CACHE_DIR={folder / 'cache'}" for kind in ("GLOBAL", "LOCAL"))
    run(_PURPOSE, "env", *caches, folder / "ziglang/zig", *arguments)


def _without_bionic(folder: Path, machine: str, output: Path) -> None:
    """Zig has no bionic, so the link is against stub libraries that only name its symbols."""

    def compiled(source: Path) -> Path:
        flags = (
            f"--target={machine}-linux-android{_API_LEVEL}",
            "-Os",
            "-fPIC",
            "-fno-builtin",
            "-fno-stack-protector",
        )
        _zig(folder, "clang", *flags, "-c", source, "-o", folder / f"{source.stem}.o")
        return folder / f"{source.stem}.o"

    for library, symbols in _BIONIC.items():
        (folder / "stub.c").write_text("".join(f"void {symbol}(void) {{}}\n" for symbol in symbols.split()))
        _zig(folder, "ld.lld", "-shared", "-soname", library, compiled(folder / "stub.c"), "-o", folder / library)
    inputs = [compiled(SOURCES / "start.c"), compiled(SOURCES / "relay.c"), *(folder / name for name in _BIONIC)]
    flags = ("-pie", "-z", "now", "-z", _PAGES, "--dynamic-linker", "/system/bin/linker64")
    _zig(folder, "ld.lld", *flags, *inputs, "-o", output)
