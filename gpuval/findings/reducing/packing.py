"""Makes the bundle of a reduced finding: the small modules with their listings, and the resources that they use."""

import io
import shutil
import zipfile
from contextlib import suppress

from msgspec.structs import replace

from gpuval.base.errors import GpuvalError
from gpuval.engine.step_launch import ShadedStep, shaders_of
from gpuval.findings.bundle import Bundle, pack
from gpuval.findings.reducing.draft import Draft, open_module
from gpuval.runtime.job import Dispatch, Draw, Job, Step
from gpuval.spirv.enums import Decoration, Op
from gpuval.spirv.tools.programs import disassemble, run_tool


def drop_unused_resources(job: Job, module: str, draft: Draft) -> Job:
    """Return the Job without the bindings that no shader declares, and without the resources that only they had."""

    def narrow(step: Step) -> Step:
        if not isinstance(step, ShadedStep):
            return step
        names = {shader.module for shader in shaders_of(step).values()}
        binaries = [job.modules[name] for name in names - {module}]
        binaries += [draft.original, draft.rewrite] if module in names else []
        declared = set[tuple[int, ...]]().union(*map(_list_bindings, binaries))
        return replace(step, bindings=tuple(each for each in step.bindings if (each.set, each.binding) in declared))

    steps = tuple(map(narrow, job.steps))
    unbound = _list_bound(job.steps) - _list_bound(steps)
    # A resource may also be read back, copied, drawn to, or pointed to by a buffer.
    others = [replace(step, bindings=()) if isinstance(step, ShadedStep) else step for step in steps]
    mentions = repr([others, [getattr(each, "addresses", ()) for each in job.resources.values()]])
    kept = {name: each for name, each in job.resources.items() if name not in unbound or repr(name) in mentions}
    return replace(job, steps=steps, resources=kept)


def _list_bindings(binary: bytes) -> set[tuple[int, ...]]:
    ctx = open_module(binary)
    variables = (each.id for each in ctx.module.declarations if each.opcode in (Op.Variable, Op.UntypedVariableKHR))
    kinds = Decoration.DescriptorSet, Decoration.Binding
    return {tuple(word for kind in kinds for word in ctx.decoration(id, kind) or ()) for id in variables}


def _list_bound(steps: tuple[Step, ...]) -> set[str | None]:
    bindings = (binding for step in steps if isinstance(step, Dispatch | Draw) for binding in step.bindings)
    return {name for binding in bindings for each in binding.descriptors for name in (each.resource, each.sampler)}


def pack_with_listings(bundle: Bundle) -> bytes:
    """Return the bundle as a zip file, with each module as assembly too, and as GLSL if spirv-cross can write that."""
    packed = io.BytesIO(pack(bundle))
    with zipfile.ZipFile(packed, "a") as archive:
        for name, binary in (("original", bundle.job.modules[bundle.module]), ("rewrite", bundle.rewrite)):
            for ending, text in (("spvasm", disassemble(binary).encode()), ("glsl", _write_glsl(binary))):
                if text:
                    archive.writestr(zipfile.ZipInfo(f"{name}.{ending}"), text, zipfile.ZIP_DEFLATED)
    return packed.getvalue()


def _write_glsl(binary: bytes) -> bytes:
    with suppress(GpuvalError):
        if shutil.which("spirv-cross"):
            done = run_tool("spirv-cross", "--vulkan-semantics", "-", data=binary)
            return b"" if done.returncode else done.stdout
    return b""
