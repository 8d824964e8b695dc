"""Keeps what a search for inputs found from one run of gpuval to the next.

No verdict is stored. The facts of a check are stored with a digest of all that each run of either module gave. They are
used only if every run gives the very same bytes again, as they then follow from the same evidence. If one byte differs,
or the driver fails, the check is done in full on the stored inputs. A kernel whose outputs depend on the order of its
atomics is often checked in that way.

A device that has not seen the shader screens the inputs itself, since its own rounding or subgroups may take other
paths. It gets the inputs that it would get as the second device of the run that found them. A search of its own, with
`--no-cache`, may choose a few others.

These are never kept:

- A search that a finding ended, and the facts of a check with a finding, a crash or an error. A red result is always
  worked out afresh.
- Any work during which a driver crashed or hung, even once, or the time ran out, or gpuval's own code was edited.
- Work that was interrupted. An entry is written whole or not at all, so any number of processes may share the folder.

An entry is filed under a digest of all of these, so a change to any one starts a new search:

- both modules after the passes, with the values, ranges and tolerances of their case, and their golden;
- every option that can bear on a result, such as `--seed`, `--budget`, `--finite` and `--tolerance`, but not `--time`
  or `--timeout`;
- the model, limits and driver version of the steering device and the reference, and for the facts of each device under
  test. For a local driver this includes the size and date of its library, and Mesa's `LP_*`, `GALLIUM_*`, `GALLIVM_*`
  and `MESA_VK_*` variables;
- the content of gpuval's own files, and numpy's version.

An entry is plain data in MessagePack, with a checksum. A damaged one is made anew. It holds no Python and no pickle.
Beside inputs it may hold SPIR-V that gpuval made, such as the vertex shader for a fragment shader, which is validated
before a driver gets it.
"""
