"""What differs between shader stages: invocations, stage inputs and targets."""
