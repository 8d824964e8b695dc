"""Reads STRUCT, BUFFER, IMAGE and SAMPLER."""

import io
from collections.abc import Iterable
from functools import partial
from typing import Any, cast

import numpy as np
from msgspec.structs import replace

from gpuval.base.errors import InputError
from gpuval.base.files import read_bytes, read_text
from gpuval.cases.amber.datatypes import DataType, StructMember, convert, format_type, named_type, narrow, struct_type
from gpuval.cases.amber.script import MAX_SCRIPT_BYTES, Script, Store
from gpuval.cases.amber.words import Words, misspelt, outside, quoted, to_number
from gpuval.runtime.job import ImageView, Sampler, Wrap
from gpuval.spirv.reflect.layout import printable

COMPARE_OPS = ("never", "less", "equal", "less_or_equal", "greater", "not_equal", "greater_or_equal", "always")
WRAPS: dict[str, Wrap] = {
    "repeat": "repeat",
    "mirrored_repeat": "mirrored_repeat",
    "clamp_to_edge": "clamp_to_edge",
    "clamp_to_border": "clamp_to_border",
    "mirror_clamp_to_edge": "mirror_clamp_to_edge",
    "mirrored_clamp_to_edge": "mirror_clamp_to_edge",
}
_BORDERS = [f"{a}_{b}" for a in ("float", "int") for b in ("transparent_black", "opaque_black", "opaque_white")]
_EXTENT = ("WIDTH", "HEIGHT", "DEPTH")
_DIMENSIONS = ("DIM_1D", "DIM_2D", "DIM_3D")
_FILE_KINDS = ("TEXT", "BINARY", "PNG")
_MAX_MEMBER_NAME = 1024  # with those of the structs inside it


def _type(script: Script, name: str, std140: bool) -> DataType:
    return script.structs[name][std140] if name in script.structs else named_type(name, std140)


def struct(script: Script, words: Words) -> None:
    name = words.fresh(script.structs)
    stride = words.options({"STRIDE": words.positive}).get("STRIDE")
    layouts: tuple[list[StructMember], list[StructMember]] = ([], [])
    for type_name in words.statements(block=True):
        member = printable(words.take())
        given = words.options(dict.fromkeys(("OFFSET", "ARRAY_STRIDE", "MATRIX_STRIDE"), words.integer))
        types = [_type(script, type_name, std140) for std140 in (False, True)]
        if len(member) + max(len(field.path) for field in types[0].fields) > _MAX_MEMBER_NAME:
            raise InputError(f"a member's full name is over the limit of {_MAX_MEMBER_NAME:,} characters")
        # Amber reads these two and then lays the member out as if they were not there.
        for option, natural in (("ARRAY_STRIDE", "size"), ("MATRIX_STRIDE", "align")):
            if option in given and given[option] not in (getattr(type_, natural) for type_ in types):
                raise outside(f"an {option} that neither STD140 nor STD430 has")
        for members, type_ in zip(layouts, types, strict=True):
            members.append(StructMember(member, type_, given.get("OFFSET")))
    script.structs[name] = struct_type(layouts[0], stride, False), struct_type(layouts[1], stride, True)


def store(script: Script, words: Words) -> None:
    name = words.fresh(script.stores)
    table: dict[str, Any] = dict.fromkeys(("DATA_TYPE", "FORMAT"), partial(words.take, "a type"))
    table |= dict.fromkeys(("STD140", "STD430", *_DIMENSIONS), lambda: True)
    table |= dict.fromkeys(("SIZE", *_EXTENT), words.positive)
    given = words.options(table | {"MIP_LEVELS": partial(words.integer, 1, 32), "SAMPLES": words.positive})
    if not (initialiser := words.accept(*_INITIALISERS)):
        words.finish()  # a misspelt option is named before the options that it hides are missed
    if "DATA_TYPE" not in given and "FORMAT" not in given:
        raise InputError("DATA_TYPE or FORMAT is missing")
    type_ = format_type(given["FORMAT"]) if "FORMAT" in given else _type(script, given["DATA_TYPE"], "STD140" in given)
    axes = next((at + 1 for at, word in enumerate(_DIMENSIONS) if word in given), 0)
    if absent := [word for word in _EXTENT[:axes] if word not in given]:
        raise InputError(f"{absent[0]} is missing")
    made = Store(name, type_, view=cast(ImageView, f"{axes or 2}d"))
    made.mips, made.samples = given.get("MIP_LEVELS", 1), given.get("SAMPLES", 1)
    script.resize(made, (given.get("WIDTH", given.get("SIZE", 0)), given.get("HEIGHT", 1), given.get("DEPTH", 1)))
    if initialiser:
        _INITIALISERS[initialiser](script, words, made)
    script.stores[name] = made


def _sized(store: Store) -> int:
    if not store.count:
        raise InputError("SIZE or WIDTH is missing")
    return store.count


def _fill(script: Script, words: Words, store: Store) -> None:
    value, count = [words.number()], _sized(store)
    store.data = store.type.pack((convert(value, scalar.dtype) for scalar in store.type.scalars()), 1) * count


def _series(script: Script, words: Words, store: Store) -> None:
    start, step = words.number(), words.after("INC_BY", words.number)
    scalar, *more = store.type.scalars()
    if more:
        raise InputError("SERIES_FROM takes a scalar type")
    real = scalar.dtype[1] == "f"
    first, rest = convert([start, step], "<f8" if real else scalar.dtype)
    values = np.full(_sized(store), rest)
    values[0] = first
    with np.errstate(all="ignore"):
        np.cumsum(values, dtype=values.dtype, out=values)
    store.data = store.type.pack([narrow(values, scalar.dtype) if real else values], store.count)


def _take_count(script: Script, store: Store, count: int, rest: int) -> None:
    """The data overrules a SIZE, as in Amber, but must fit a WIDTH and HEIGHT."""
    if rest or not count:
        raise InputError("the data is not a whole number of elements, and at least one")
    if count != store.count:
        if store.size[1:] != (1, 1) or store.view != "2d":
            raise InputError(f"the data has {count:,} elements, and the size is {store.count:,}")
        script.resize(store, (count, 1, 1))


def _set_values(script: Script, store: Store, words: Iterable[str]) -> None:
    values, scalars = list(map(to_number, words)), store.type.scalars()
    _take_count(script, store, *divmod(len(values), len(scalars)))
    columns = (convert(values[at :: len(scalars)], scalar.dtype) for at, scalar in enumerate(scalars))
    store.data = store.type.pack(columns, store.count)


def _file(script: Script, words: Words, store: Store) -> None:
    kind, name = words.accept(*_FILE_KINDS), words.string("a file")
    if words.peek() in ("MIP_LEVELS", "SAMPLES"):
        raise outside(f"{quoted(words.peek())} in this place")
    if words.peek() and not kind:
        raise misspelt(name, "kind of file", _FILE_KINDS)
    path = script.file(name)
    if kind == "TEXT":
        _set_values(script, store, Words(read_text(path, MAX_SCRIPT_BYTES)).until_end(required=False))
    elif kind == "BINARY":
        store.data = read_bytes(path)
        _take_count(script, store, *divmod(len(store.data), store.type.size))
    else:
        _set_png(script, store, read_bytes(path), path.name)


def _set_png(script: Script, store: Store, data: bytes, name: str) -> None:
    from PIL.PngImagePlugin import PngImageFile

    if store.type.size != 4:
        raise InputError("a PNG needs a format of four bytes")
    try:
        with PngImageFile(io.BytesIO(data)) as picture:
            script.resize(store, (*picture.size, 1))
            store.data = picture.convert("RGBA").tobytes()
    except (OSError, SyntaxError, ValueError) as error:
        raise InputError(f"{quoted(name)} is not a whole PNG: {error}") from None


_INITIALISERS = {
    "DATA": lambda script, words, store: _set_values(script, store, words.until_end()),
    "FILL": _fill,
    "SERIES_FROM": _series,
    "FILE": _file,
}


def sampler(script: Script, words: Words) -> None:
    name = words.fresh(script.samplers)
    modes = [f"ADDRESS_MODE_{axis}" for axis in "UVW"]
    table: dict[str, Any] = dict.fromkeys(modes, partial(words.choice, WRAPS))
    table |= dict.fromkeys(("MAG_FILTER", "MIN_FILTER"), partial(words.choice, ("nearest", "linear")))
    table |= dict.fromkeys(("MIN_LOD", "MAX_LOD"), words.number)
    table |= dict.fromkeys(("NORMALIZED_COORDS", "UNNORMALIZED_COORDS"), lambda: True)
    table |= {"BORDER_COLOR": partial(words.choice, _BORDERS), "COMPARE_OP": partial(words.choice, COMPARE_OPS)}
    given = words.options(table | {"COMPARE": partial(words.choice, ("on", "off"))})
    u, v, w = (WRAPS[given.get(mode, "repeat")] for mode in modes)
    made = Sampler(
        mag_filter=given.get("MAG_FILTER", "nearest"),
        min_filter=given.get("MIN_FILTER", "nearest"),
        wrap=(u, v, w),
        border=given.get("BORDER_COLOR", _BORDERS[0]).upper(),
        compare=given.get("COMPARE_OP", "never").upper() if given.get("COMPARE") == "on" else None,
        min_lod=float(given.get("MIN_LOD", 0)),
        max_lod=float(given.get("MAX_LOD", 1)),
    )
    unnormalized = "UNNORMALIZED_COORDS" in given
    script.samplers[name] = replace(made, normalized=False, min_lod=0.0, max_lod=0.0) if unnormalized else made
