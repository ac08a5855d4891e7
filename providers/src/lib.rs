//! Rings and doorbells.
