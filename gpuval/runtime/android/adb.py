"""The adb client: which phones it lists, and putting the relay on one."""

import hashlib
import os
import shlex
import shutil

from gpuval.base.files import read_bytes
from gpuval.base.processes.programs import run_program
from gpuval.base.processes.time_limits import OutOfTimeError, StarvedError
from gpuval.runtime.android.place import MACHINES, relay_path
from gpuval.runtime.errors import DeviceError

READY = "device"
_SECONDS = 20.0
_PING_SECONDS = 5.0
# Prints the machine and the system. If that has 64 bits, it then prints the folder for relays and what is in it.
# adbd's umask is 0, which would let any user of the device put a program in the relay's place.
_SURVEY = (
    "uname -m; if [ -e /system/bin/linker64 ]; then echo android; d=/data/local/tmp/gpuval; "
    "elif [ -e /system/bin/linker ] || command -v getprop >/dev/null; then echo 32-bit Android; exit; "
    'elif [ "$(getconf LONG_BIT 2>/dev/null)" = 32 ]; then echo 32-bit Linux; exit; '
    'else echo linux; d="${XDG_CACHE_HOME:-$HOME/.cache}/gpuval"; fi; echo "$d"; '
    'umask 077; mkdir -p "$d" && chmod 700 "$d" && ls "$d"'
)
# The 64-bit machine for each 32-bit one. `uname` also gives these names in a 32-bit shell of a 64-bit Android.
_WIDER_MACHINES = {"armv6l": "aarch64", "armv7l": "aarch64", "armv8l": "aarch64", "i686": "x86_64"}
# Prints a serial number, which emulators and cheap phones share, and a number that the kernel drew when it started.
_IDENTIFY = "getprop ro.serialno 2>/dev/null || echo; cat /proc/sys/kernel/random/boot_id 2>/dev/null; true"
_LOADERS = {"android": "libvulkan.so", "linux": "libvulkan.so.1"}


def installed() -> bool:
    return shutil.which("adb") is not None


def states() -> dict[str, str]:
    """Return the state of each phone by its serial: READY, "offline", "unauthorized" and so on."""
    return parse_states(_adb("adb", "devices"))


def parse_states(listing: str) -> dict[str, str]:
    return {
        serial: state.strip() for serial, tab, state in (line.partition("\t") for line in listing.splitlines()) if tab
    }


def is_on_network(serial: str) -> bool:
    """Tell whether adb reaches a phone over the network: its serial is then an address and port, or an mDNS name."""
    return ":" in serial or "._tcp" in serial


def group_by_phone(states: dict[str, str]) -> dict[str, list[str]]:
    """Return one serial for each phone, with its other serials. adb lists a phone once for each way to reach it.

    The first of a phone's serials in `states` stands for it. Two cables are two phones, whatever they say they are.
    """
    ready = [serial for serial, state in states.items() if state == READY]
    may_repeat = len(ready) > 1 and any(map(is_on_network, ready))
    groups: dict[str, list[str]] = {}
    first_by_identity: dict[str, str] = {}
    for serial in states:
        identity = _identify(serial) if may_repeat and serial in ready else ""
        if identity in first_by_identity and is_on_network(serial):
            groups[first_by_identity[identity]].append(serial)
            continue
        groups[serial] = []
        if identity:
            first_by_identity.setdefault(identity, serial)
    return groups


def _identify(serial: str) -> str:
    """Return a text that is equal for all ways to one running phone, or "" if it does not tell."""
    try:
        answer = _shell(serial, _IDENTIFY, _PING_SECONDS)
    except DeviceError:
        return ""  # it is listed by itself, with its problem
    serial_number, _, _boot_id = answer.partition("\n")
    return answer if serial_number.strip() else ""


def complaint(serial: str, state: str | None) -> str:
    """Return what to tell the user of a phone in this state, or "" if it is ready."""
    name = f"adb:{serial}"
    if state == READY:
        return ""
    if state is None:
        return f"{name} is not connected; plug it in, and see that `adb devices` lists it"
    if state in ("unauthorized", "authorizing"):
        return f"{name} is unauthorised; unlock it and allow USB debugging from this computer"
    if state in ("offline", "connecting"):
        return f"{name} is offline; plug it in again, or run `adb reconnect`"
    if state.startswith("no permissions"):
        return f"{name} is not open to this user; add a udev rule for it, or join the plugdev group"
    return f"{name} is in {state} mode; boot it normally"


def trouble(serial: str) -> str:
    """Return why the phone cannot be reached now, or "" if it answers."""
    try:
        answers = _shell(serial, "echo alive", _PING_SECONDS).strip() == "alive"
    except DeviceError:
        answers = False
    return "" if answers else complaint(serial, states().get(serial)) or f"adb:{serial} has stopped answering"


def relay_command(serial: str) -> tuple[str, ...]:
    """Push the relay unless the phone has this very one, and return the command that starts it."""
    if problem := complaint(serial, states().get(serial)):
        raise DeviceError(problem)
    answer = _shell(serial, _SURVEY).splitlines()
    if len(answer) < 2:
        raise DeviceError(trouble(serial) or f"adb:{serial} has no working shell")
    machine, system, *listing = answer
    if system == "linux" and machine in _WIDER_MACHINES:
        system = "32-bit Linux"
    if system.startswith("32-bit"):
        raise DeviceError(f"adb:{serial} runs {system}, and gpuval needs a 64-bit system")
    machine = _WIDER_MACHINES.get(machine, machine)
    if machine not in MACHINES or system not in _LOADERS:
        raise DeviceError(f"adb:{serial} is a {machine} machine, and the relay runs on {' and '.join(MACHINES)}")
    if not listing:
        raise DeviceError(trouble(serial) or f"adb:{serial} has no working shell")
    folder, *present = listing
    built = relay_path(machine, system)
    if not built.is_file():
        raise DeviceError(f"the relay for adb:{serial} is not built; run `gpuval setup --android`")
    name = f"relay-{hashlib.sha256(read_bytes(built)).hexdigest()[:16]}"
    path = shlex.quote(f"{folder}/{name}")
    if name not in present:
        draft = f"{folder}/draft-{os.urandom(6).hex()}"  # a push that is cut short must not get the relay's name
        _adb(f"adb:{serial}", "-s", serial, "push", str(built), draft)
        _shell(serial, f"chmod 755 {shlex.quote(draft)} && mv {shlex.quote(draft)} {path}")
    # GPUVAL_LAUNCHER is a variable on the device, for a program such as qemu to run the relay under.
    return "adb", "-s", serial, "shell", "-T", "-e", "none", f"exec $GPUVAL_LAUNCHER {path} {_LOADERS[system]}"


def _shell(serial: str, script: str, seconds: float = _SECONDS) -> str:
    return _adb(f"adb:{serial}", "-s", serial, "shell", "-T", script, seconds=seconds)


def _adb(who: str, *arguments: str, seconds: float = _SECONDS) -> str:
    try:
        done = run_program(["adb", *arguments], seconds=seconds)
    except (OutOfTimeError, StarvedError):
        raise DeviceError(f"{who} did not answer within {seconds:g} s") from None
    except OSError as error:
        raise DeviceError(f"cannot run adb: {error.strerror}") from None
    if done.returncode:
        lines = (done.stdout + done.stderr).decode(errors="replace").strip().splitlines()
        raise DeviceError(f"{who}: {lines[-1] if lines else f'adb ended with status {done.returncode}'}")
    return done.stdout.decode(errors="replace")
