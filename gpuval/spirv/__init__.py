"""SPIR-V as data: binary, IR, context, analyses, types, constants, reflection."""
