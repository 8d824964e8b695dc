"""Facts about a module or a function, worked out on demand."""
