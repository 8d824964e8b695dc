"""The dry run: both modules are run on the host, with fingerprints for numbers, to learn whether they compute alike.

An optimiser rewrites every line of a large shader, and no search observes every value in it. So where a module was
rewritten throughout and something is left, gpuval asks whether the two modules compute alike there. It runs both on the
host, for 8,192 made-up invocations, with a hash in the place of each number. Each compare gets its outcome by chance,
so the invocations take paths that no input was found for. A loop makes three trips, in which its counter stands for any
trip.

If all outputs and all writes agree, then a block that ran, a value that reached an output, and a goal that the search
left untried are no doubt. The result still lists those lines, and a note says that the driver was not tested on them.
If anything disagrees, nothing is excused, and nothing is accused either. Modules that agree also have the same
undefined outputs, so a value that both leave undefined does not accuse the rewrite.

- Floats must be computed by the same operations. With `--tolerance vulkan` they may also be rearranged by algebra, and
  constants folded.
- The inputs must have observed at least half of each module's values. In a shader too slow to mutate them all, it is
  enough that those ran.
- It is not used on the emulated phone, or for a module with float controls, cooperative matrices, pointers as values,
  an array of over 256 elements in a variable, or an instruction that gpuval does not know.
"""
