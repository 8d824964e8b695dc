"""Small and large modules for the tests of gpuval.spirv and gpuval.passes."""

import re

from gpuval.passes.pipeline import apply_passes, parse_passes
from gpuval.spirv.edit.context import Context
from gpuval.spirv.ir.binary import read_module, write_module
from gpuval.spirv.tools.programs import assemble, compile_glsl
from gpuval.spirv.tools.validation import validate

TEMPLATE = """
OpCapability Shader
{head}
OpMemoryModel Logical GLSL450
OpEntryPoint GLCompute %main "main"
OpExecutionMode %main LocalSize 1 1 1
{debug}
{names}
{annotations}
%void = OpTypeVoid
%fn = OpTypeFunction %void
%bool = OpTypeBool
%int = OpTypeInt 32 1
%float = OpTypeFloat 32
%vec2 = OpTypeVector %float 2
%bvec2 = OpTypeVector %bool 2
%private = OpTypePointer Private %float
%zero = OpConstant %float 0
%one = OpConstant %int 1
%true = OpConstantTrue %bool
%cell = OpVariable %private Private
{declarations}
%main = OpFunction %void None %fn
%entry = OpLabel
%x = OpLoad %float %cell
{body}
OpReturn
OpFunctionEnd
{functions}
"""


def module(body="", declarations="", annotations="", head="", debug="", functions="", named=True):
    """A compute shader in which %x is a float that is not known. With `named`, each %id has that name."""
    parts = {"body": body, "declarations": declarations, "annotations": annotations, "head": head, "debug": debug}
    parts = {key: text.replace(";", "\n") for key, text in {**parts, "functions": functions}.items()}
    ids = re.findall(r"%(\w+) =", TEMPLATE.format(names="", **parts)) if named else ()
    return assemble(TEMPLATE.format(names="\n".join(f'OpName %{id} "{id}"' for id in ids), **parts))


def compute(body, declarations=""):
    head = "#version 450\nlayout(binding = 0) buffer Data { float f[8]; int n; };"
    return compile_glsl(f"{head}\n{declarations}\nvoid main() {{ {body} }}", "comp")


class Named(Context):
    """A Context with look-up by debug name: `ctx["x"]` is the id named x, and `ctx.inst("x")` its instruction."""

    @classmethod
    def of(cls, binary):
        return cls(read_module(binary))

    def __getitem__(self, name):
        return next(inst.args[0] for inst in self.module.names if self.name(inst.args[0]) == name)

    def inst(self, name):
        return self.definition(self[name])

    def has(self, name):
        return any(self.name(inst.args[0]) == name for inst in self.module.names)

    def at(self, offsets):
        by_origin = {inst.origin: inst for function in self.module.functions for inst in function.instructions()}
        return [by_origin[offset] for offset in offsets]

    @property
    def main(self):
        return self.call_tree()[0]

    def assert_sound(self):
        assert self.inconsistencies() == []
        assert validate(write_module(self.module)) is None


def rewrite(binary, *specs):
    return apply_passes(binary, parse_passes(specs))


def renumbered(binary, rng):
    module = read_module(binary)
    old = [inst.id for inst in module.instructions() if inst.id]
    module.bound = 3 * len(old)
    new = {0: 0, **dict(zip(old, rng.sample(range(1, module.bound), len(old)), strict=True))}
    for inst in module.instructions():
        inst.id, inst.type = new[inst.id], new[inst.type]
        for position in inst.id_positions:
            inst.args[position] = new[inst.args[position]]
    return write_module(module)


def _long_block(n):
    step = "%c{0} = OpFOrdEqual %bool %v{1} %zero; %v{0} = OpSelect %float %c{0} %x %v{1};"
    return module("%v0 = OpFNegate %float %x;" + "".join(step.format(i + 1, i) for i in range(n // 2)), named=False)


def _chain_of_blocks(n):
    step = (
        "%v{0} = OpLoad %float %cell; %c{0} = OpFOrdEqual %bool %v{0} %zero; OpSelectionMerge %m{0} None;"
        "OpBranchConditional %c{0} %t{0} %m{0}; %t{0} = OpLabel; OpStore %cell %x; OpBranch %m{0}; %m{0} = OpLabel;"
    )
    return module("".join(step.format(i) for i in range(n // 8)), named=False)


def _chain_of_types(n):
    step = (
        "%t{0} = OpTypeArray %t{1} %one; %a{0} = OpConstantComposite %t{0} %a{1};"
        "%b{0} = OpConstantComposite %t{0} %b{1};"
    )
    start = "%t0 = OpTypeArray %int %one; %a0 = OpConstantNull %t0; %b0 = OpConstantNull %t0;"
    last = n // 3
    declarations = start + "".join(step.format(i + 1, i) for i in range(last))
    return module(f"%copy = OpCopyObject %t{last} %b{last}", declarations, named=False)


def _chain_of_calls(n):
    step = (
        "%f{0} = OpFunction %void None %fn; %l{0} = OpLabel; %v{0} = OpLoad %float %cell;"
        "%c{0} = OpFOrdEqual %bool %v{0} %zero; %r{0} = OpFunctionCall %void %f{1}; OpReturn; OpFunctionEnd;"
    )
    last = n // 7
    end = f"%f{last} = OpFunction %void None %fn; %end = OpLabel; OpReturn; OpFunctionEnd"
    functions = "".join(step.format(i, i + 1) for i in range(last)) + end
    return module("%call = OpFunctionCall %void %f0", functions=functions, named=False)


# Each makes a module of about n instructions.
LARGE = {
    "one block": _long_block,
    "chain of blocks": _chain_of_blocks,
    "chain of types": _chain_of_types,
    "chain of calls": _chain_of_calls,
}
