"""What glslc must be told about an HLSL file: its entry points, their stages, and how to number its registers."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from gpuval.base.errors import InputError
from gpuval.spirv.tools.languages import CLASSIC_STAGES, stated_stage, text_of
from gpuval.spirv.tools.options import BuildOptions
from gpuval.spirv.tools.programs import run_tool

FLAGS = ("-x", "hlsl", "-fauto-bind-uniforms")
# Direct3D numbers each class of register on its own.
CLASSES_APART = (
    *("-fhlsl-iomap", "-ftexture-binding-base", "128", "-fssbo-binding-base", "128"),
    *("-fsampler-binding-base", "256", "-fuav-binding-base", "384", "-fimage-binding-base", "384"),
)

_BY_ATTRIBUTE = {"outputtopology": "mesh", "numthreads": "comp", "maxvertexcount": "geom", "domain": "tese"}
_BY_ATTRIBUTE = {"outputcontrolpoints": "tesc"} | _BY_ATTRIBUTE
_BY_OUTPUT = {"sv_target": "frag", "sv_depth": "frag", "sv_position": "vert"}
_BY_NAME = {"vs": "vert", "ps": "frag", "fs": "frag", "cs": "comp"}
_INCLUDED_TEXT = re.compile(r'^ *#line \d+ "(?!<stdin>").*?(?=^ *#line \d+ "<stdin>"|\Z)', re.MULTILINE | re.DOTALL)
_MAX_HEAD = 4096  # of what stands before a brace


def preprocessed(path: Path, code: str, options: BuildOptions) -> str:
    """What the compiler sees. Code that does not preprocess is left as it is, for the build to report."""
    if options.macros or re.search(r"#\s*(include|if|define)", code):
        flags = ["-E", "-x", "hlsl", f"-I{path.parent.absolute()}", *options.preprocessor_flags, "-"]
        with suppress(InputError):
            if not (done := run_tool("glslc", *flags, data=code.encode(errors="surrogateescape"))).returncode:
                return text_of(done.stdout)
    return code


def entry_stages(path: Path, code: str) -> dict[str, str]:
    """The functions that look like entry points, with their stages. `main` stands alone.

    Those of included files count only where the file has none of its own.
    """
    stages = _function_stages(path, code)
    if "main" in stages:
        return {"main": stated_stage(path, code) or stages["main"]}
    calls = Counter(re.findall(r"\b(\w+)\s*\(", code))
    wanted = stated_stage(path, code)
    found = {name: stage for name, stage in stages.items() if stage and wanted in ("", stage) and calls[name] == 1}
    own = set(re.findall(r"\w+", _INCLUDED_TEXT.sub("", code)))
    return {name: stage for name, stage in found.items() if name in own} or found


def defines_function(path: Path, code: str, name: str) -> bool:
    return name in _function_stages(path, code)


def chosen_entry(path: Path, code: str, wanted: str, of_stage: str = "") -> tuple[str, str]:
    """The entry point and its stage."""
    found = [name for name, stage in entry_stages(path, code).items() if of_stage in ("", stage) or not stage]
    if not wanted and len(found) > 1:
        raise InputError(f"{path}: has the entry points {', '.join(found)}; choose one with --entry")
    name, stages = wanted or next(iter(found), "main"), _function_stages(path, code)
    if stage := stated_stage(path, code) or stages.get(name) or of_stage:
        return name, stage
    if name not in stages:
        advice = f"it has {', '.join(found)}" if found else "name its entry point with --entry"
        raise InputError(f"{path}: has no function {name}; {advice}")
    raise InputError(f"{path}: nothing tells the stage of {name}; name the file NAME.STAGE.hlsl, as in blur.frag.hlsl")


def registers_clash(text: str) -> bool:
    """A texture and a sampler may share a number, as Vulkan can combine them."""
    classes: dict[tuple[str, str], set[str]] = {}
    for letter, number, space in re.findall(r"register\s*\(\s*([btus])(\d+)\s*(?:,\s*space(\d+))?", text.lower()):
        classes.setdefault((number, space or "0"), set()).add(letter)
    return any(len(used) > 1 and used != {"t", "s"} for used in classes.values())


def _function_stages(path: Path, code: str) -> dict[str, str]:
    blocks = list(_blocks(re.sub(r"(?m)^[ \t]*#.*", "", code)))
    structs = {found[1]: body for head, body in blocks if (found := re.search(r"\bstruct\s+(\w+)", head))}
    stages = {}
    for head, _ in blocks:
        attributes = re.findall(r"\[\s*(\w+)", head.lower())
        signature = re.sub(r"\[[^][]*\]+|\[", " ", head)
        if function := re.fullmatch(r"[^(=:]*?\b(\w+)\s+(\w+)\s*\((.*)\)([^)]*)", signature, re.DOTALL):
            returns, name, parameters, semantic = function.groups()
            outputs = re.findall(r"\w+", " ".join([returns, semantic, *re.findall(r"\bout\b[^,]*", parameters)]))
            written = " ".join(structs.get(word, word) for word in outputs).lower()
            clues = [stage for word, stage in _BY_ATTRIBUTE.items() if word in attributes]
            clues += [stage for word, stage in _BY_OUTPUT.items() if word in written]
            if name == "main" and path.stem in CLASSIC_STAGES:
                clues.append(path.stem)
            stages[name] = clues[0] if clues else _stage_by_name(path.stem if name == "main" else name)
    return stages


def _stage_by_name(name: str) -> str:
    """As in VSMain, main_ps or blur_cs."""
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)
    return next((_BY_NAME[word.lower()] for word in words if word.lower() in _BY_NAME), "")


def _blocks(code: str) -> Iterator[tuple[str, str]]:
    """What stands before and between each outermost pair of braces."""
    depth = start = opened = 0
    for mark in re.finditer(r"[{};]", code):
        if mark[0] == "{":
            opened = opened if depth else mark.start()
            depth += 1
        elif mark[0] == "}" and depth:
            depth -= 1
            if not depth:
                yield " ".join(code[start:opened].split())[-_MAX_HEAD:], code[opened : mark.start()]
        if not depth:
            start = mark.end()
