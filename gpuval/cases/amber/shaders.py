"""Reads SHADER, and builds a script's modules."""

from functools import partial

from gpuval.base.errors import InputError
from gpuval.base.files import read_bytes, read_text
from gpuval.cases.amber.pipelines import STAGES, UNSUPPORTED_STAGES
from gpuval.cases.amber.script import Script, ScriptShader
from gpuval.cases.amber.words import Words, quoted
from gpuval.spirv.ir.binary import MAX_MODULE_BYTES, read_module, write_module
from gpuval.spirv.tools.glsl import GlslSource, build, compiled
from gpuval.spirv.tools.programs import TARGET_ENVS, assemble, complaint, run_tool
from gpuval.spirv.tools.validation import validate

_LANGUAGES = ("GLSL", "SPIRV-ASM", "SPIRV-HEX", "SPIRV-BIN", "PASSTHROUGH")
_PASSTHROUGH = b"#version 450\nlayout(location = 0) in vec4 position;\nvoid main() { gl_Position = position; }\n"
# For glslc, each version of SPIR-V goes with the first Vulkan that takes it.
_ENVS = {env: env for env in TARGET_ENVS} | {f"spv1.{minor}": f"vulkan1.1spv1.{minor}" for minor in (1, 2, 4)}
_ENVS |= {"spv1.0": "vulkan1.0", "spv1.3": "vulkan1.1", "spv1.5": "vulkan1.2", "spv1.6": "vulkan1.3"}
_UNSUPPORTED_ENVS = [f"opencl{v}{profile}" for v in ("1.2", "2.0", "2.1", "2.2") for profile in ("", "embedded")]
_UNSUPPORTED_ENVS += [f"opengl4.{minor}" for minor in (0, 1, 2, 3, 5)]


def is_passthrough(source: ScriptShader) -> bool:
    return source.code is _PASSTHROUGH


def shader(script: Script, words: Words) -> None:
    stage, name = words.choice((*STAGES, "multi"), UNSUPPORTED_STAGES), words.fresh(script.shaders)
    language = words.choice(_LANGUAGES, ("HLSL", "OPENCL-C"))
    env = words.options({"TARGET_ENV": partial(words.choice, _ENVS, _UNSUPPORTED_ENVS)}).get("TARGET_ENV", "")
    if (language == "PASSTHROUGH" and stage != "vertex") or (language, stage) == ("GLSL", "multi"):
        raise InputError(f"a {stage} shader cannot be {language}")
    file, first_line = script.path, 1
    if language == "PASSTHROUGH":
        language, code = "GLSL", _PASSTHROUGH
    elif words.accept("FILE"):
        file = script.file(words.string("a file"))
        binary = language == "SPIRV-BIN"
        code = read_bytes(file, MAX_MODULE_BYTES) if binary else read_text(file, MAX_MODULE_BYTES).encode()
    else:
        text, first_line = _virtual(script, words) if words.accept("VIRTUAL_FILE") else words.text()
        code = text.encode()
    script.shaders[name] = ScriptShader(stage, language, code, env, file, first_line, words.place)


def virtual_file(script: Script, words: Words) -> None:
    if (name := words.string("a path")) in script.files:
        raise InputError(f"the path {quoted(name)} is already taken")
    script.files[name] = words.text()


def _virtual(script: Script, words: Words) -> tuple[str, int]:
    if (name := words.string("a path")) not in script.files:
        raise InputError(f"there is no VIRTUAL_FILE {quoted(name)}")
    return script.files[name]


def glsl_of(source: ScriptShader, env: str) -> GlslSource:
    text = source.code.decode().replace("\r\n", "\n")
    return GlslSource(text, source.stage[:4], _ENVS[source.env] if source.env else env, source.file.parent)


def build_module(source: ScriptShader, optimisations: tuple[str, ...], env: str, located: bool) -> bytes:
    """Little-endian. What glslc made is taken as valid, which spares most scripts a process for each shader.

    With `located`, the line information points into the script. Without, scripts that share a shader share its bytes.
    """
    if source.language == "GLSL":
        binary = (build if located else compiled)(glsl_of(source, env), source.file.name, source.first_line)
    else:
        binary = write_module(read_module(_spirv(source, env), "the module"), big_endian=False)
        if why := validate(binary):
            raise InputError(f"invalid before any pass: {why}")
    if not optimisations:
        return binary
    done = run_tool("spirv-opt", *optimisations, "-", "-o", "-", data=binary)
    if done.returncode:
        raise InputError(f"SHADER_OPTIMIZATION failed: {complaint(done)}")
    return write_module(read_module(done.stdout, "the output of SHADER_OPTIMIZATION"))


def _spirv(source: ScriptShader, env: str) -> bytes:
    if source.language == "SPIRV-ASM":
        return assemble("\n" * (source.first_line - 1) + source.code.decode(), source.env or env, source.file.name)
    try:
        return source.code if source.language == "SPIRV-BIN" else bytes(int(word, 16) for word in source.code.split())
    except ValueError:
        raise InputError("SPIRV-HEX takes bytes such as 0x03, with spaces between") from None
