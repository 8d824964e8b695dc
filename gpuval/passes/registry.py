"""From the text after `-p` to a Pass."""

import re
import runpy
from collections.abc import Callable
from dataclasses import MISSING, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from gpuval.base.errors import InputError
from gpuval.passes.base import Pass, options_of
from gpuval.passes.builtin.atomic_store_to_exchange import AtomicStoreToExchange
from gpuval.passes.builtin.bake_spec_constants import BakeSpecConstants
from gpuval.passes.builtin.canonicalize_ids import CanonicalizeIds
from gpuval.passes.builtin.discard_to_demote import DiscardToDemote
from gpuval.passes.builtin.expand_matrix_times_vector import ExpandMatrixTimesVector
from gpuval.passes.builtin.expand_pack_4x8 import ExpandPack4x8
from gpuval.passes.builtin.float_equals_zero import EliminateFloatEqualsZero
from gpuval.passes.builtin.float_sign_by_bits import FloatSignByBits
from gpuval.passes.builtin.full_precision import FullPrecision
from gpuval.passes.builtin.invariant_position import InvariantPosition
from gpuval.passes.builtin.load_whole_vectors import LoadWholeVectors
from gpuval.passes.builtin.scalarize_bitwise import ScalarizeBitwise
from gpuval.passes.builtin.scalarize_min_max_clamp import ScalarizeMinMaxClamp
from gpuval.passes.builtin.select_to_branch import SelectToBranch
from gpuval.passes.builtin.strip_debug import StripDebug
from gpuval.passes.builtin.switch_to_if import SwitchToIf
from gpuval.passes.builtin.unify_const import UnifyConst
from gpuval.passes.builtin.unsigned_equals_zero import UnsignedEqualsZero
from gpuval.passes.external import ExecPass, UserPass, users_code

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

WORKAROUNDS: tuple[type[Pass], ...] = (
    EliminateFloatEqualsZero,
    ScalarizeMinMaxClamp,
    ScalarizeBitwise,
    ExpandPack4x8,
    ExpandMatrixTimesVector,
    SwitchToIf,
    SelectToBranch,
    FloatSignByBits,
    UnsignedEqualsZero,
    AtomicStoreToExchange,
    LoadWholeVectors,
    DiscardToDemote,
    FullPrecision,
    BakeSpecConstants,
    InvariantPosition,
)
CLEAN_UPS: tuple[type[Pass], ...] = (UnifyConst, CanonicalizeIds, StripDebug)
BUILT_IN = {kind.name: kind for kind in WORKAROUNDS + CLEAN_UPS}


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
            return BUILT_IN[source](**_options(BUILT_IN[source], options))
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


def _is_pass(candidate: object) -> bool:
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
