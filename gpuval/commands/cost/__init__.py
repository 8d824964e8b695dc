"""Measures what a rewrite costs, by timing both modules on the device.

It takes the compared input that ran the most changed code, and repeats its work where the shader cannot see: along an
unused axis of the dispatch, over more pixels or instances, or in more steps. The work grows until the faster module
lasts 2 ms or the slower nears 25 ms. A script, and a shader that uses what an atomic returns, are timed as they are.

The buffers of a timed Job are in device-local memory, and are filled before the first timestamp. That has run only on a
mock of a discrete GPU.
"""
