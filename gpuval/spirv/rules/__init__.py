"""Holds the table of the rules of Vulkan and SPIR-V that bear on a verdict, and of what gpuval does about each.

It has the rules that leave a result undefined, that let it vary, or that ask something of the device, in compute,
vertex and fragment shaders. It leaves out the other stages, vendors' own instructions, and what gpuval never binds:
acceleration structures, sparse images, descriptor heaps, tile images, tensors, and YCbCr samplers.

`table.RULES` is the whole table, `rule.py` says what a row holds, and each other file has the rows of one subject. No
verdict rests on it. A bug report cites it, and `python -m gpuval.spirv.rules WORD...` prints the rows that
hold those words.

Whoever changes what is screened, bounded or checked changes its row too. The tests hold each row to code that exists.
"""
