"""Keeps what a search for inputs found from one run of gpuval to the next. docs/cache.md says what is kept, and why."""
