"""`gpuval cure`: which passes make a wrong device right."""
