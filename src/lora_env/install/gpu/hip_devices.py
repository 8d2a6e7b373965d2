"""Print the architecture of each device that the HIP library of AMD's Windows driver finds, in its order.

`hip.driver_devices` runs this file as a script.
"""

from __future__ import annotations

import contextlib
import ctypes
import re

_LIBRARIES = ("amdhip64_7.dll", "amdhip64_6.dll", "amdhip64.dll")


def print_devices(hip: ctypes.CDLL) -> None:
    count = ctypes.c_int()
    hip.hipGetDeviceCount(ctypes.byref(count))
    for index in range(count.value):
        # The layout of hipDeviceProp_t differs between releases, so its bytes are searched for the name.
        properties = ctypes.create_string_buffer(8192)
        hip.hipGetDeviceProperties(properties, index)
        arch = re.search(rb"gfx[0-9a-f]+", properties.raw)
        print("device:", arch[0].decode() if arch else "")


if __name__ == "__main__":
    for library in _LIBRARIES:
        with contextlib.suppress(OSError):
            print_devices(ctypes.CDLL(library))
            break
