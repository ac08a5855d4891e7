//! What carries packets between devices.
