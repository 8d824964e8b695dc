"""What a shader file holds, by its name and its text."""

import re
from pathlib import Path

CLASSIC_STAGES = ("comp", "frag", "vert", "geom", "tesc", "tese")
NEWER_STAGES = ("mesh", "task", "rgen", "rint", "rahit", "rchit", "rmiss", "rcall")  # they need SPIR-V 1.4
CLASSIC_SUFFIXES = (".spv", ".spvasm", *(f".{stage}" for stage in CLASSIC_STAGES))  # in a folder, these must build
SOURCE_SUFFIXES = (".glsl", ".hlsl", *(f".{stage}" for stage in (*CLASSIC_STAGES, *NEWER_STAGES)))
_C_SUFFIXES = (".h", ".hh", ".hpp", ".hxx", ".h++", ".inc", ".inl", ".ipp", ".c", ".cc", ".cpp", ".cxx", ".c++", ".mm")
WORDS_SUFFIXES = (*_C_SUFFIXES, ".hex", ".txt", ".log")  # may hold SPIR-V

_PRAGMA = re.compile(r"^[ \t]*#[ \t]*pragma[ \t]+shader_stage[ \t]*\([ \t]*(\w+)", re.MULTILINE)
_PRAGMA_STAGES = {"compute": "comp", "fragment": "frag", "vertex": "vert", "geometry": "geom", "mesh": "mesh"}
_PRAGMA_STAGES |= {"tesscontrol": "tesc", "tesseval": "tese", "task": "task", "raygen": "rgen", "miss": "rmiss"}
_PRAGMA_STAGES |= {"intersect": "rint", "anyhit": "rahit", "closest": "rchit", "callable": "rcall"}
_COMMENT = re.compile(r"//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_VERSION = re.compile(r"^[ \t]*#[ \t]*version[ \t]+(\d{3})", re.MULTILINE)
_INCLUDE = re.compile(r"""^[ \t]*#[ \t]*include[ \t]*["<]([^">\n\0]+)""", re.MULTILINE)
_ONLY_HLSL = re.compile(r":\s*(SV_\w+|register\s*\()|\[\s*numthreads\b", re.IGNORECASE)


def text_of(data: bytes) -> str:
    """Bytes that are not UTF-8 come back as they were when it is encoded with "surrogateescape"."""
    return data.decode("utf-8-sig", "surrogateescape").replace("\r\n", "\n").replace("\r", "\n")


def without_comments(text: str) -> str:
    return _COMMENT.sub(" ", text)


def glsl_version(code: str) -> int | None:
    """Here and below, `code` is text without comments."""
    return int(found[1]) if (found := _VERSION.search(code)) else None


def has_main(code: str) -> bool:
    return bool(re.search(r"\bmain\s*\(", code))


def included_names(code: str) -> list[str]:
    """As its #include lines spell them, whether or not a condition turns them off."""
    return [name.replace("\\", "/") for name in _INCLUDE.findall(code)]


def stated_stage(path: Path, code: str) -> str:
    """By `#pragma shader_stage`, `NAME.STAGE` or `NAME.STAGE.glsl`. Empty if none says."""
    if (pragma := _PRAGMA.search(code)) and pragma[1] in _PRAGMA_STAGES:
        return _PRAGMA_STAGES[pragma[1]]
    _, dot, ending = re.sub(r"\.[gh]lsl$", "", path.name.lower()).rpartition(".")
    # frag.glsl names its stage, but mesh.hlsl and geom.glsl are as likely to name their subject.
    is_meant = dot or (glsl_version(code) and has_main(code))
    return ending if is_meant and ending in (*CLASSIC_STAGES, *NEWER_STAGES) else ""


def is_hlsl(path: Path, code: str) -> bool:
    """Some projects keep HLSL under the endings of the stages."""
    suffix = path.suffix.lower()
    return suffix == ".hlsl" or (suffix != ".glsl" and not glsl_version(code) and bool(_ONLY_HLSL.search(code)))
