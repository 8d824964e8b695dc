"""Has RenderDoc capture a stretch of a Python program that shows no window."""

import ctypes
import os
from contextlib import contextmanager

SET_PATH, START, END = 11, 19, 21  # places in RenderDoc's table of functions


@contextmanager
def capturing():
    """The program must have made its Vulkan device, which is what loads RenderDoc."""
    table = ctypes.POINTER(ctypes.c_void_p)()
    ctypes.CDLL("librenderdoc.so").RENDERDOC_GetAPI(10400, ctypes.byref(table))
    of_device = ctypes.CFUNCTYPE(ctypes.c_uint, ctypes.c_void_p, ctypes.c_void_p)
    ctypes.CFUNCTYPE(None, ctypes.c_char_p)(table[SET_PATH])(os.environb[b"CAPTURE_PATH"])
    of_device(table[START])(None, None)
    yield
    os._exit(0 if of_device(table[END])(None, None) else 1)
