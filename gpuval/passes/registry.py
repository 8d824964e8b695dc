"""From the text after `-p` to a Pass."""

import re
import runpy
from collections.abc import Callable
from dataclasses import MISSING, dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, TypeGuard

from gpuval.base.errors import InputError
from gpuval.passes.base import Pass, options_of
from gpuval.passes.external import ExecPass, UserPass, users_code

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

# Each is in the module of gpuval.passes.builtin that has its name, and is imported only when it is asked for.
WORKAROUNDS = (
    "eliminate-float-equals-zero",
    "scalarize-min-max-clamp",
    "scalarize-bitwise",
    "expand-pack-4x8",
    "expand-matrix-times-vector",
    "switch-to-if",
    "select-to-branch",
    "float-sign-by-bits",
    "unsigned-equals-zero",
    "atomic-store-to-exchange",
    "load-whole-vectors",
    "discard-to-demote",
    "full-precision",
    "bake-spec-constants",
    "invariant-position",
)
WITHOUT_SITES = ("canonicalize-ids", "strip-debug")  # they change no code
CLEAN_UPS = ("unify-const", *WITHOUT_SITES)
BUILT_IN = WORKAROUNDS + CLEAN_UPS


def built_in(name: str) -> type[Pass]:
    defined = vars(import_module(f"gpuval.passes.builtin.{name.replace('-', '_')}")).values()
    return next(each for each in filter(_is_pass, defined) if each.name == name)


def is_built_in(each: Pass) -> bool:
    return each.name in BUILT_IN and type(each) is built_in(each.name)


def _boolean(text: str) -> bool:
    return ["false", "true"].index(text.lower()) == 1


_READERS: dict[str, tuple[Callable[[str], object], str]] = {
    "float": (float, "a number"),
    "int": (int, "a whole number"),
    "bool": (_boolean, "true or false"),
}


def installed() -> "dict[str, EntryPoint]":
    """What other packages offer in the entry-point group gpuval.passes."""
    from importlib.metadata import entry_points  # slow to import, and most runs do without

    return {entry.name: entry for entry in entry_points(group="gpuval.passes") if entry.name not in BUILT_IN}


def parse_pass(spec: str) -> Pass:
    try:
        if spec.startswith("exec:"):
            return ExecPass(spec.removeprefix("exec:"))
        file = re.fullmatch(r"([^=]*?\.py)(?::(.*))?", spec, re.IGNORECASE)
        source, options = file.groups("") if file else spec.partition(":")[::2]
        if source in BUILT_IN:
            return (kind := built_in(source))(**_options(kind, options))
        kind = load_user_pass(source)
        values = _options(kind, options)
        with users_code(InputError, f"pass {spec!r}: "):
            return UserPass(kind(**values), source)
    except ValueError as error:
        raise InputError(f"pass {spec!r}: {error}") from None


def load_user_pass(source: str) -> type[Pass]:
    """The one Pass in a Python file, or that of an entry point."""
    if source.lower().endswith(".py"):
        if not Path(source).is_file():
            raise InputError(f"{source}: no such file")
        with users_code(InputError, f"{source}: "):
            defined = runpy.run_path(source, run_name="gpuval_user_pass").values()
        found = [each for each in defined if _is_pass(each) and each.__module__ == "gpuval_user_pass"]
        found = [each for each in dict.fromkeys(found) if not any(each in other.__mro__[1:] for other in found)]
    elif source in (offered := installed()):
        with users_code(InputError, f"{source}: "):
            found = [each for each in [offered[source].load()] if _is_pass(each)]
    else:
        known = ", ".join([*BUILT_IN, *offered])
        raise InputError(f"unknown pass {source!r}; choose from {known}, exec:COMMAND or FILE.py")
    if len(found) != 1:
        raise InputError(f"{source}: needs exactly one subclass of gpuval.passes.Pass, and has {len(found)}")
    with users_code(InputError, f"{source}: "):
        kind: type[Pass] = found[0]
        return kind if "__dataclass_fields__" in vars(kind) else dataclass(frozen=True)(kind)


def _is_pass(candidate: object) -> TypeGuard[type[Pass]]:
    return isinstance(candidate, type) and issubclass(candidate, Pass)


def _options(kind: type[Pass], text: str) -> dict[str, object]:
    known = {option.name: option for option in options_of(kind)}
    values: dict[str, object] = {}
    for item in text.split(",") if text else ():
        key, equals, value = (part.strip() for part in item.partition("="))
        if key not in known:
            raise ValueError(f"no option {key!r}; it has {', '.join(known) or 'none'}")
        if not equals or key in values:
            raise ValueError(f"give {key} once, as {key}=VALUE")
        annotation = known[key].type
        read, wanted = _READERS.get(getattr(annotation, "__name__", str(annotation)), (str, ""))
        try:
            values[key] = read(value)
        except ValueError:
            raise ValueError(f"{key} must be {wanted}, not {value!r}") from None
    for key, option in known.items():
        if key not in values and option.default is MISSING and option.default_factory is MISSING:
            raise ValueError(f"it needs {key}=VALUE")
    return values
