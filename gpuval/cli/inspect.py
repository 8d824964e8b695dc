"""`gpuval inspect`: a shader's interface, loops and sites, and what a rewrite costs."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from gpuval.base.errors import InputError
from gpuval.cli.source_flags import SourceFlags, with_options
from gpuval.cli.validity import fault_in_original, fault_in_rewrite
from gpuval.loaders.frame_files import spell_out_frame
from gpuval.loaders.search import SHADERS
from gpuval.passes.base import Pass, PassError
from gpuval.passes.pipeline import apply_passes, parse_passes, site_choices, split_chain
from gpuval.passes.sites.site import Rewrite
from gpuval.spirv.edit.context import Context
from gpuval.spirv.edit.opengl import OpenGlAdapter, is_for_opengl
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.binary import read_module
from gpuval.spirv.ir.debug import is_debug
from gpuval.spirv.ir.module import Instruction
from gpuval.spirv.liveness import Liveness
from gpuval.spirv.loops import Loops
from gpuval.spirv.pressure import Pressure
from gpuval.spirv.reflect.interface import entry_points, reflect
from gpuval.spirv.tools.options import BuildOptions
from gpuval.spirv.tools.sources import Input, load_shader
from gpuval.spirv.trips import TripCounts


@with_options
def command(
    shader: Annotated[Path, Argument(metavar="SHADER", help="A shader file of any form.")],
    passes: Annotated[
        list[str] | None,
        Option("-p", "--pass", metavar="PASS", help="Show where this pass changes the shader, and its cost."),
    ] = None,
    *,
    options: SourceFlags,
) -> None:
    """Show a shader's interface and loops, and the sites and cost of passes."""
    set_up, pipeline = map(parse_passes, split_chain(passes or ()))
    shader = Path(spell_out_frame(str(shader)))
    if shader.is_dir():
        raise InputError(f"{shader}: a folder; inspect takes one shader")
    for source in options.find([str(shader)], SHADERS).inputs:
        _inspect(source, options.build.under(source.build), set_up, pipeline)


def _inspect(source: Input, build: BuildOptions, set_up: Sequence[Pass], pipeline: Sequence[Pass]) -> None:
    shader, binary = source.name, load_shader(source.path, build)
    if set_up:
        binary = apply_passes(binary, set_up, shader, checked=False).binary
    ctx = Context(read_module(binary, shader))
    if fault := fault_in_original(binary, build.waived):
        raise InputError(f"{shader}: not valid for Vulkan: {fault}")
    major, minor = ctx.module.version
    print(f"{shader}: SPIR-V {major}.{minor}, {len(binary):,} bytes, {', '.join(ctx.stages())}")
    bound = ctx
    if is_for_opengl(ctx):
        print("for OpenGL; the interface is the one that it is given on Vulkan")
        OpenGlAdapter(ctx).adapt(bound := Context(ctx.module.copy()))
    for line in (*_interface(bound, build.entry), *_loops(ctx)):
        print(line)
    versions = [ctx]
    if pipeline:
        rewrite = apply_passes(binary, pipeline, shader)
        if fault := fault_in_rewrite(rewrite.binary, binary):
            raise PassError(f"{shader}: the rewrite is invalid: {fault}")
        print("\n".join([*_sites(ctx, rewrite), *_choices(binary, pipeline, rewrite)]))
        versions.append(Context(read_module(rewrite.binary)))
    print("instructions:", " -> ".join(f"{_instruction_count(each):,}" for each in versions))
    print("peak register pressure:", " -> ".join(f"{_peak_pressure(each):,}" for each in versions), "(32-bit words)")


def _interface(ctx: Context, only: str) -> Iterator[str]:
    liveness = ctx.analysis(Liveness)
    for entry in [each for each in entry_points(ctx) if each.name == only] or entry_points(ctx):
        yield from reflect(ctx, entry).lines()
        access = liveness.by_entry[entry.function]
        unused = set(liveness.variables) - access.read - access.written
        for title, ids in (("reads", access.read), ("writes", access.written), ("never uses", unused)):
            if names := [_variable_name(ctx, id) for id in liveness.variables if id in ids]:
                yield f"  {title}: {', '.join(names)}"


def _variable_name(ctx: Context, id: int) -> str:
    """A block with no instance name goes by its type's."""
    return ctx.name(id) or ctx.name(ctx.type_of(id).element) or f"%{id}"


def _at(location: str) -> str:
    return f" at {location}" if location else ""


def _loops(ctx: Context) -> Iterator[str]:
    for function in ctx.call_tree():
        for loop in ctx.analysis(Loops, function).by_header.values():
            trips = ctx.analysis(TripCounts, function).by_header.get(loop.header)
            count = f"{'' if trips.exact else 'at most '}{trips.count:,}" if trips else "unknown"
            where = f"{ctx.function_name(function.id)}{_at(ctx.location(ctx.definition(loop.header)))}"
            yield f"{'  ' * (loop.depth - 1)}loop %{loop.header} in {where}: trip count {count}"


def _sites(ctx: Context, rewrite: Rewrite) -> Iterator[str]:
    if rewrite.mostly_rewritten:
        yield f"sites: most of the module is rewritten, in {len(rewrite.sites):,} places"
        return
    sites = [site for site in rewrite.sites if not site.is_branch]
    yield f"sites: {len(sites):,}"
    at = {inst.origin: inst for inst in ctx.module.instructions()}
    reachable = ctx.reachable_blocks()
    for site in sites:
        notes = [_how_often(ctx, at[site.original[0]], reachable)] if len(site.original) == 1 else []
        notes += [f"epsilon {site.epsilon:.3g}"] if site.epsilon else []
        yield f"  {site.description}{_at(site.location)} ({', '.join([site.pass_name, *notes])})"


def _choices(binary: bytes, pipeline: Sequence[Pass], rewrite: Rewrite) -> Iterator[str]:
    """The numbers that the option `sites` takes, where there is a choice."""
    for each, stage in zip(pipeline, rewrite.stages, strict=True):
        if len(choices := site_choices(binary, each)) > 1:
            yield f"{stage.name or each.spec} takes sites="
            yield from (f"  {choice.number}: {choice.description}{_at(choice.location)}" for choice in choices)
        binary = stage.binary


def _how_often(ctx: Context, inst: Instruction, reachable: set[int]) -> str:
    function, block = ctx.function_of(inst), ctx.block_of(inst)
    if not function or not block or block.id not in reachable:
        return "unreachable"
    if loop := ctx.analysis(Loops, function).innermost.get(block.id):
        return f"in loop %{loop.header}"
    always = ctx.post_dominators(function).dominates(block.id, function.blocks[0].id)
    return "on every path" if always else "behind a branch"


def _instruction_count(ctx: Context) -> int:
    """Of the code that an entry point can call, without debug information and declarations."""
    code = (inst for function in ctx.call_tree() for block in function.blocks for inst in block.body)
    return sum(inst.opcode != Op.Variable and not is_debug(ctx, inst) for inst in code)


def _peak_pressure(ctx: Context) -> int:
    return max((ctx.analysis(Pressure, function).peak for function in ctx.call_tree()), default=0)
