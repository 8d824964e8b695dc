"""Writes Jobs as C that needs only a compiler and a Vulkan driver.

The one executor runs each Job against a port that has no driver behind it and only takes notes (`transcript.py`). Each
write, read and call then becomes a statement (`statements.py`). What the executor asks of a device is not answered
here, but becomes a check in the program (`any_device.py`), and `device.c` makes the choices that depend on the device.
"""
