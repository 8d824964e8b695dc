#!/usr/bin/env python3
"""A stand-in for a faulty pass: subst.py IN OUT OLD NEW [OLD NEW ...] edits the disassembly."""

import subprocess
import sys

i, o, *e = sys.argv[1:]
t = subprocess.check_output(["spirv-dis", i], text=True)
for a, b in zip(e[::2], e[1::2], strict=True):
    t = t.replace(a, b)
subprocess.run(["spirv-as", "--target-env", "vulkan1.1", "-", "-o", o], input=t, text=True, check=True)
