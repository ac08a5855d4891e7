//! What the C library and the tests need. No part of the stable API.

pub use super::fork::{
    ForkTree, dofork_range, dontfork_range, fork_tree_nodes, make_fork_protection_opt_in,
};
pub use super::madvise::{Inherit, fail_madvise, madvise_calls};
