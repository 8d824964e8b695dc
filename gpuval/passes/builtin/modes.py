"""Tells the built-in passes which execution modes a module declares. A mode may promise what a rewrite would lose."""

from gpuval.spirv.edit.context import Context


def has_float_mode(ctx: Context, mode: int, width: int) -> bool:
    """Tell whether any entry point declares a mode, such as DenormFlushToZero, for floats of this width."""
    return any(declaration.args[1:] == [mode, width] for declaration in ctx.module.modes)


def has_mode(ctx: Context, entry_function: int, mode: int) -> bool:
    """Tell whether an entry point declares a mode."""
    return any(declaration.args[:2] == [entry_function, mode] for declaration in ctx.module.modes)
