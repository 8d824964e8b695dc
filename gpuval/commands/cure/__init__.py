"""Finds the passes that make a wrong device right, for `gpuval cure`.

A device is wrong in any of these cases:

- The original crashes the driver, hangs it, loses the device or does not compile.
- It misses a golden or an expectation, by the tolerance in force. By default that includes a large difference from
  another device's golden which Vulkan allows.
- It is further from the reference than both the tolerance and Vulkan allow. `check` only notes this as drift.
- It differs from the reference as Vulkan allows, and `check --reference` calls some pass `fixed`, as for a fused
  multiply that tips `== 0`. `--tolerance vulkan` accepts these.

So the direction matters: a pass that changes only the reference's results is not needed. Nor is `full-precision` on a
device that merely rounds `mediump` to 16 bits; hold it to a golden if you need the bits.

Two things accuse no device. A difference that starts in a sampler, and that no pass removes, is a note. A difference
between devices whose subgroups differ in size, in a shader that can tell, is a doubt.

The search has these steps:

1. Each pass that changes the module gets its ordinary check on the reference. One that fails it is no cure, and gets a
   note. Without `--reference`, the lavapipe of `gpuval setup` stands in. Where the difference is only one that Vulkan
   allows, such as a zero's sign, the note says so, and `--tolerance vulkan` lets the pass be tried.
2. The inputs of all those checks are pooled with others that reach all the code they can. The device runs only plain
   modules on them. Instrumented copies run on the reference, since they are full of the constructs in question.
3. A pass cures if the device is right with it on every input. With only stored values to go by, the outputs that missed
   them must also be right on the generated inputs, so that a pass which hides the fault on one input is no cure.
4. If none cures alone, all are applied together, including those that find work only in what another made, and passes
   are dropped while the rest still cure. Failing that, up to 60 smaller combinations are tried.
5. Each cure is narrowed with the pass's `sites` option until no site can be spared, and checked again. A site stays if
   a visible difference comes back without it, even one that Vulkan allows: over 1/256, or that share of a larger value.
   So a line that ends an overflow of `mediump` also ends its loss of precision. A pass that leaves such a difference is
   dropped if another cure removes it. Sites are dropped in halves, then in quarters, and so on. Narrowing stops early
   if over 24 sites remain in 8 or more pieces that must all stay.

`bake-spec-constants` is tried at each input's own values, since baking others would only hide code. The line has the
values that a case or script gives, or else the defaults.
"""
