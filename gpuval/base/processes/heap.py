"""Keeps the C library from handing freed memory back to the kernel between one Job and the next.

A batch of Jobs allocates and frees some megabytes. By default glibc gives those back each time, and the page faults of
getting them again take a fifth of a check's time in Python.
"""

_BLOCK_BYTES = 16 << 20


def keep_freed_memory() -> None:
    """Let the heap hold up to twice _BLOCK_BYTES of free memory from now on.

    glibc raises its limits by itself once a block of this size has been freed: see M_MMAP_THRESHOLD in mallopt(3).
    The block is never touched, so it takes no memory.
    """
    bytes(_BLOCK_BYTES)
