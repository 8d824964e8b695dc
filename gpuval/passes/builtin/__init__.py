"""The passes that ship with gpuval, a file each."""
