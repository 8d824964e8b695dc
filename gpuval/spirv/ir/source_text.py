"""The source text that a compiler embeds in a module."""

import re
import struct

from gpuval.spirv.enums import DebugOp, Op
from gpuval.spirv.ir.debug import DEBUG_SETS, EXTENDED_OPS
from gpuval.spirv.ir.module import Module

# Before SPIR-V 1.1, glslang notes its options in comments above the text.
_OPTION = re.compile(rb"^// OpModuleProcessed (.*)\n", re.MULTILINE)
_OPTIONS = re.compile(rb"\A(// OpModuleProcessed .*\n)+#line 1\n")


def embedded_sources(module: Module) -> list[bytes]:
    """One text for each file, the included ones too."""
    return [text for _, text in named_sources(module)]


def named_sources(module: Module) -> list[tuple[str, bytes]]:
    """Each text with its file's name, as locations spell it."""
    names = {inst.id: inst.string(0) for inst in module.sources if inst.opcode == Op.String}
    files, texts = _texts(module)
    return [(names.get(file, ""), _OPTIONS.sub(b"", text)) for file, text in zip(files, texts, strict=True) if text]


def compiler_options(module: Module) -> set[str]:
    """Such as "client opengl100"."""
    noted = [option for text in _texts(module)[1][:1] for option in _OPTION.findall(text)]
    return {option.decode(errors="replace") for option in noted} | {each.string(0) for each in module.processed}


def built_for_opengl(module: Module) -> bool:
    return "client opengl100" in compiler_options(module)


def _texts(module: Module) -> tuple[list[int], list[bytes]]:
    """The id of each file's name, and its text."""
    files: list[int] = []
    texts: list[bytes] = []
    for inst in module.sources:
        if inst.opcode == Op.Source:
            files.append(inst.args[2] if inst.args[2:] else 0)
            texts.append(_bytes(inst.args[3:]))
        elif inst.opcode == Op.SourceContinued and texts:
            texts[-1] += _bytes(inst.args)
    sets = {inst.id for inst in module.imports if inst.string(0) in DEBUG_SETS}
    strings = {inst.id: inst.args for inst in module.sources if inst.opcode == Op.String}
    for inst in module.declarations if sets else ():
        if inst.opcode in EXTENDED_OPS and inst.args[0] in sets:
            if inst.args[1] == DebugOp.DebugSource and inst.args[3:]:
                files.append(inst.args[2])
                texts.append(_bytes(strings.get(inst.args[3], [])))
            elif inst.args[1] == DebugOp.DebugSourceContinued and inst.args[2:] and texts:
                texts[-1] += _bytes(strings.get(inst.args[2], []))
    return files, texts


def _bytes(words: list[int]) -> bytes:
    return struct.pack(f"<{len(words)}I", *words).partition(b"\0")[0]
