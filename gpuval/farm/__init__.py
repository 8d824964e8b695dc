"""The same work over many hosts, on Dask. Only `link`, `certificates` and `roster` load without it."""
