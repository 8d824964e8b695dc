"""Runs scenarios on devices, judges their outputs, and records the facts in a Ledger.

The code here and in the packages around it uses these words:

- Accusation: Elements of a class that gives `differs`.
- Anchor: An instruction whose running counts as reaching a site.
- Answer, sample: In a golden or a saved result, a *sample* is one stored input, and an *answer* is what one device gave
  for it.
- Candidate: In `cure`, the shader after some passes.
- Cause: One place in a module that can make an undefined value.
- Cure: An element that is wrong in the original and right in the rewrite, by an oracle. For `gpuval cure`, a pass that
  alone makes a device right.
- Fault: What makes a whole run undefined, such as a race or a guard that tripped.
- Finding: The verdict `differs`, `invalid`, `crash` or `timeout`. In a Ledger, confirmed elements that the verdict must
  tell of.
- Flip: A compare coming out the other way because of an epsilon.
- Free: Said of an input that the user did not pin.
- Guard: In an instrumented copy, a check of an index or of a loop's length, which *trips* when it fails. In `decide`, a
  reason for doubt. In a rewrite, new code that runs only where the original is undefined.
- Harness: What builds a dispatch or a draw around a shader that has no test.
- Lane: An invocation's number, and its record in a trace; in a subgroup, its place there.
- Launch: One dispatch or draw of one entry point.
- Leeway: What it takes to explain a difference: nothing, rounding, a liberty, or more than Vulkan allows.
- Member: One named input or output of a shader.
- Observation: What the two modules gave for one scenario on one device, now or in a stored record.
- Origin: An instruction's word offset in its file, by which sites and coverage know it.
- Overrun: A load out of bounds that robust buffer access keeps safe. Only its value is undefined.
- Pin: A value, size or format that the user fixed, in a case or through the API.
- Place: A binding, a location or a built-in, by which a resource is known.
- Point: One combination of a case's sweeps. Among mutants, an instruction whose value can be mutated.
- Record: What one device gave for the inputs of a golden or a saved result. In a trace, one lane's counters.
- Round: All the inputs that are tried on one dispatch or draw.
- Scenario: A workload, with values for its inputs.
- Second look: The thorough run that confirms a difference or a cure.
- Sighting: An observation, with those of its elements that make a finding.
- Staged: A stored input that has been laid out for the shader as it is now, and is ready to run.
- Stand-in: A value put in place of an undefined one, to see which outputs follow it.
- Style: The kinds of number in one generated set of inputs.
- Target: In a draw, a colour attachment. In a Ledger, a number for one site or block in one module and entry point.
- Trial: One input that is run, with what is known of it.
- Use: One step of a Job that runs a shader under test.
- Watched: Said of a rewritten compare whose operands and outcomes a copy records.
- Wide: Said of a bound that nearly any value would meet.
- Workload: A Job but for the values of its inputs and the versions of its modules.
"""
