"""The instrumented copy of `audit`, which tells each place that can be undefined from all the others."""
