"""The same work over many hosts, on Dask. Only `link`, `certificates` and `roster` load without it.

The scheduler listens on the one address that it is given, and takes no wildcard. Each device listens on one more port,
on the interface that leads to the scheduler, and only the scheduler connects to it. No HTTP port is opened.

Workers need no shared disk. A device runs one Job at a time, however many people use it, and their shaders take turns.

Results equal those of a local run on the worker's host, but for times and the commands that they give. Run `gpuval
setup` on each host: its lavapipe steers the inputs, so that a seed gives every device the same ones. A host without it,
or whose `VK_DRIVER_FILES` hides it, steers on the reference or on the device itself. With `--validate`, a farm reports
the layer's messages for each Job, but not objects leaked at the driver's end.
"""
