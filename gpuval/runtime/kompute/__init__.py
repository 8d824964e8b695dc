"""The Kompute back end, and how `gpuval setup --kompute` builds it."""
