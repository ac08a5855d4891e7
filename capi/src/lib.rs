//! A drop-in `libibverbs.so.1`.
