//! Devices, and what they say about themselves.
