"""What a shader file holds, by its name and its text."""

import re
from pathlib import Path

CLASSIC_STAGES = ("comp", "frag", "vert", "geom", "tesc", "tese")
NEWER_STAGES = ("mesh", "task", "rgen", "rint", "rahit", "rchit", "rmiss", "rcall")  # they need SPIR-V 1.4
CLASSIC_SUFFIXES = (".spv", ".spvasm", *(f".{stage}" for stage in CLASSIC_STAGES))  # in a folder, these must build
_PACK_STAGES = {"vsh": "vert", "fsh": "frag", "csh": "comp", "gsh": "geom", "vs": "vert", "fs": "frag"}
PACK_SUFFIXES = tuple(f".{ending}" for ending in _PACK_STAGES)
SHARED_SUFFIXES = (".fs", ".vs", ".csh")  # these are also those of F#, Visual Studio and the C shell
SLANG_SUFFIX, WGSL_SUFFIX = ".slang", ".wgsl"
_STAGE_SUFFIXES = tuple(f".{stage}" for stage in (*CLASSIC_STAGES, *NEWER_STAGES))
SOURCE_SUFFIXES = (".glsl", ".hlsl", *_STAGE_SUFFIXES, *PACK_SUFFIXES, SLANG_SUFFIX, WGSL_SUFFIX)
_C_SUFFIXES = (".h", ".hh", ".hpp", ".hxx", ".h++", ".inc", ".inl", ".ipp", ".c", ".cc", ".cpp", ".cxx", ".c++", ".mm")
WORDS_SUFFIXES = (*_C_SUFFIXES, ".hex", ".txt", ".log")  # may hold SPIR-V

NO_VERSION = "has no #version line; if it is only for including, check the shaders that include it"

_PRAGMA = re.compile(r"^[ \t]*#[ \t]*pragma[ \t]+shader_stage[ \t]*\([ \t]*(\w+)", re.MULTILINE)
_PRAGMA_STAGES = {"compute": "comp", "fragment": "frag", "vertex": "vert", "geometry": "geom", "mesh": "mesh"}
_PRAGMA_STAGES |= {"tesscontrol": "tesc", "tesseval": "tese", "task": "task", "raygen": "rgen", "miss": "rmiss"}
_PRAGMA_STAGES |= {"intersect": "rint", "anyhit": "rahit", "closest": "rchit", "callable": "rcall"}
LONG_STAGE_NAMES = {stage: name for name, stage in _PRAGMA_STAGES.items()}
STAGE_NAMES = _PRAGMA_STAGES | {stage: stage for stage in LONG_STAGE_NAMES}  # each stage by its long and short name
# Quoted text is matched too, as it may hold the marks of a comment.
_COMMENT = re.compile(r'//[^\n]*|/\*.*?(?:\*/|\Z)|"[^"\n]*"', re.DOTALL)
_VERSION = re.compile(r"^[ \t]*#[ \t]*version[ \t]+((\d{3}).*)", re.MULTILINE)
_INCLUDE = re.compile(r"""^[ \t]*#[ \t]*include[ \t]*["<]([^">\n\0]+)""", re.MULTILINE)
_ONLY_HLSL = re.compile(r":\s*(SV_\w+|register\s*\()|\[\s*numthreads\b", re.IGNORECASE)


def text_of(data: bytes) -> str:
    """Bytes that are not UTF-8 come back as they were when it is encoded with "surrogateescape"."""
    return data.decode("utf-8-sig", "surrogateescape").replace("\r\n", "\n").replace("\r", "\n")


def without_comments(text: str) -> str:
    return _COMMENT.sub(lambda found: found[0] if found[0].startswith('"') else " ", text)


def glsl_version(code: str) -> int | None:
    """Here and below, `code` is text without comments."""
    return int(found[2]) if (found := _VERSION.search(code)) else None


def version_line(code: str) -> str:
    """Return what follows `#version`, with the profile."""
    return found[1].strip() if (found := _VERSION.search(code)) else ""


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
    # blur.fs.glsl names its stage, but only a whole shader is taken at its word.
    if dot and ending in _PACK_STAGES and (path.suffix.lower() in PACK_SUFFIXES or glsl_version(code)):
        return _PACK_STAGES[ending]
    # frag.glsl names its stage, but mesh.hlsl and geom.glsl are as likely to name their subject.
    is_meant = dot or (glsl_version(code) and has_main(code))
    return ending if is_meant and ending in (*CLASSIC_STAGES, *NEWER_STAGES) else ""


def is_hlsl(path: Path, code: str) -> bool:
    """Some projects keep HLSL under the endings of the stages."""
    suffix = path.suffix.lower()
    return suffix == ".hlsl" or (suffix != ".glsl" and not glsl_version(code) and bool(_ONLY_HLSL.search(code)))
