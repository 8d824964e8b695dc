"""Makes the copy of a module that a golden keeps, and pairs that copy with the shader as it is after an edit.

A golden is committed, so its copy must be the same on every machine. It therefore has no source text, no file names and
no line numbers. For a comparison it borrows those of the edited module, so that every place in a report is a line of
the user's file as it is now.
"""

import re
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from gpuval.goldens.recording import ModuleRole
from gpuval.pairs.modules import ModulePair
from gpuval.passes.builtin.strip_debug import StripDebug
from gpuval.passes.sites.align import Alignment, compare_modules
from gpuval.passes.sites.site import Rewrite
from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.binary import read_module, write_module
from gpuval.spirv.ir.debug import is_debug
from gpuval.spirv.ir.module import Block, Function, Instruction, Module

_LOCATION = re.compile(r"(?P<file>.*?):(?P<line>\d+)(?::(?P<column>\d+))?", re.DOTALL)


def list_originals(modules: ModulePair) -> dict[ModuleRole, bytes]:
    """Return a shader before any pass, and the vertex shader that its case draws it with, if the case names one."""
    originals: dict[ModuleRole, bytes] = {"shader": modules.original}
    if modules.pins.vertex:
        originals["vertex"] = modules.pins.vertex
    return originals


def strip_for_golden(binary: bytes) -> bytes:
    """Return a module without its debug information. Names stay, since stored inputs are matched by them."""
    ctx = Context(read_module(binary))
    names = list(ctx.module.names)
    StripDebug().apply(ctx)
    remaining = {instruction.id for instruction in ctx.module.instructions()}
    ctx.module.names += [name for name in names if name.args[0] in remaining]
    return write_module(ctx.module)


def pair_across_edit(name: str, blessed: bytes, now: bytes) -> ModulePair | None:
    """Return a pair with the blessed module as its original, and the present one as its rewrite.

    Return None if only names, ids or the order of declarations have changed. `blessed` must be valid.
    """
    edited = Context(read_module(now))
    with_lines = _borrow_lines(Context(read_module(blessed)), edited)
    rewrite = compare_modules(with_lines, now)
    return ModulePair(name, with_lines, _place_sites_in_new_code(rewrite, edited)) if rewrite.sites else None


def _place_sites_in_new_code(rewrite: Rewrite, edited: Context) -> Rewrite:
    """Give each site the line of its new code. A site that only adds code would else have the top of its block."""
    locations = {
        instruction.origin: edited.location(instruction)
        for function in edited.module.functions
        for block in function.blocks
        for instruction in block.body
    }
    sites = []
    for site in rewrite.sites:
        new_lines = filter(None, map(locations.get, site.rewrite))
        sites.append(replace(site, location=next(new_lines, site.location)))
    return replace(rewrite, sites=tuple(sites))


def _borrow_lines(blessed: Context, edited: Context) -> bytes:
    """Return the blessed module with the edited one's source text, and with lines that point into that text."""
    counterparts = Alignment(blessed, edited).pairs
    locations: dict[Instruction, str] = {}
    for function in blessed.module.functions:
        locations.update(_locate_code(function, counterparts, edited))
    module = blessed.module
    files = _copy_sources(edited.module, module)
    for function in module.functions:
        for block in function.blocks:
            block.body = list(_insert_lines(block, locations, files))
    return write_module(module)


def _locate_code(
    function: Function, counterparts: dict[Instruction, Instruction], edited: Context
) -> Iterator[tuple[Instruction, str]]:
    """Yield each instruction of a blessed function, with the place in the edited source that stands for it.

    An instruction that the edit removed or replaced gets the place of the code that now follows its predecessor.
    """
    following = _locate_successors(edited, counterparts, function)
    gap = ""  # the place for instructions that have no counterpart
    for block in function.blocks:
        for instruction in (block.label, *block.body):
            counterpart = counterparts.get(instruction)
            if counterpart:
                yield instruction, edited.location(counterpart)
                gap = following.get(counterpart) or edited.location(counterpart) or gap
            else:
                yield instruction, gap


def _locate_successors(
    edited: Context, counterparts: dict[Instruction, Instruction], function: Function
) -> dict[Instruction, str]:
    """Return the place of the next instruction in its block, for each one in the edited version of a function."""
    new_labels = (counterparts[block.label] for block in function.blocks if block.label in counterparts)
    places: dict[Instruction, str] = {}
    for block in filter(None, map(edited.block_of, new_labels)):
        code = [instruction for instruction in block.body if not is_debug(edited, instruction)]
        places |= dict(zip([block.label, *code], map(edited.location, code), strict=False))
    return places


def _copy_sources(source: Module, target: Module) -> dict[str, int]:
    """Copy one module's file names and source text into another, under new ids. Return the id of each string."""
    new_ids = {}
    for instruction in source.sources:
        copy = instruction.copy()
        if copy.id:
            copy.id = new_ids[instruction.id] = target.bound
            target.bound += 1
        target.sources.append(copy)
    for copy in target.sources:
        for position in copy.id_positions:
            copy.args[position] = new_ids[copy.args[position]]
    return {each.string(0): each.id for each in target.sources if each.opcode == Op.String}


def _insert_lines(block: Block, locations: dict[Instruction, str], files: dict[str, int]) -> Iterator[Instruction]:
    """Yield the instructions of a block, with an OpLine wherever the place changes."""
    # Nothing may come between a merge instruction and its branch.
    inseparable: Sequence[Instruction] = [block.terminator] if block.merge else []
    current = ""
    for instruction in block.body:
        location = locations[instruction]
        place = _LOCATION.fullmatch(location)
        if place and location != current and instruction not in inseparable:
            current = location
            yield Instruction(Op.Line, 0, 0, [files[place["file"]], int(place["line"]), int(place["column"] or 0)])
        yield instruction
