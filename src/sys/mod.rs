//! System calls, and the one seam that leads to a device.
