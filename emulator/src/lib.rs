//! Emulated RDMA adapters and their kernel driver.

pub mod link;
pub mod transport;
