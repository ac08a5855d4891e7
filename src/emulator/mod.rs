//! Emulated adapters.
