"""The rewriter: a pass says what stands in for an instruction, and this keeps the module valid around it."""
