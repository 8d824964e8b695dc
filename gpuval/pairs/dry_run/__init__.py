"""The dry run: both modules are run on the host, with fingerprints for numbers, to learn whether they compute alike."""
