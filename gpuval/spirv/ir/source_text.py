"""The source text that a compiler embeds in a module."""

import os
import re
import struct
from collections.abc import Mapping

from gpuval.spirv.enums import DebugOp, Op
from gpuval.spirv.ir.debug import DEBUG_SETS, EXTENDED_OPS
from gpuval.spirv.ir.module import Instruction, Module, encode_string

# Before SPIR-V 1.1, glslang notes its options in comments above the text.
_OPTION = re.compile(rb"^// OpModuleProcessed (.*)\n", re.MULTILINE)
_OPTIONS = re.compile(rb"\A(// OpModuleProcessed .*\n)+#line 1\n")
_CHUNK_BYTES = 200_000  # of a text, in one instruction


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


def embed_sources(module: Module, files: Mapping[str, tuple[str, bytes]]) -> None:
    """Replace a module's embedded texts with these files, and keep the options that the compiler noted above them.

    `files` holds each name and text under the name that the module has for it so far.
    """
    options = _OPTIONS.match(b"".join(_texts(module)[1][:1]))
    head = options[0] if options else b""
    language = next((inst.args[:2] for inst in module.sources if inst.opcode == Op.Source), [0, 0])
    module.sources[:] = [inst for inst in module.sources if inst.opcode not in (Op.Source, Op.SourceContinued)]
    ids: dict[str, int] = {}
    for inst in module.sources:
        if inst.opcode == Op.String and inst.string(0) in files:
            name, _ = files[inst.string(0)]
            inst.args, ids[name] = encode_file_name(name), inst.id
    for name, text in dict(files.values()).items():
        if name not in ids:
            ids[name], module.bound = module.bound, module.bound + 1
            module.sources.append(Instruction(Op.String, 0, ids[name], encode_file_name(name)))
        first, *rest = _encode_text(head + text)
        module.sources.append(Instruction(Op.Source, 0, 0, [*language, ids[name], *first]))
        module.sources += (Instruction(Op.SourceContinued, 0, 0, words) for words in rest)
        head = b""


def encode_file_name(name: str) -> list[int]:
    """Return the words of a file's name, which may hold bytes that are no UTF-8."""
    return encode_string(os.fsencode(name).decode(errors="replace"))


def _encode_text(text: bytes) -> list[list[int]]:
    """Return the words of a text, in parts that each fit an instruction. It may be in any 8-bit encoding."""
    text = text.replace(b"\0", b" ")
    chunks = [text[start : start + _CHUNK_BYTES] for start in range(0, len(text) or 1, _CHUNK_BYTES)]
    padded = (chunk + bytes(4 - len(chunk) % 4) for chunk in chunks)
    return [list(struct.unpack(f"<{len(chunk) // 4}I", chunk)) for chunk in padded]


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
