"""What a rewrite costs: both modules timed on the device."""
