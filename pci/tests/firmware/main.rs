//! The firmware, under a driver that is just enough to make queues.
