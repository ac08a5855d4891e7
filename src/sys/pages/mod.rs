//! The process's pages: mapping them, and hiding them from forked children.

mod claims;
mod dontfork;
mod fork_tree;
mod heap;
mod madvise;
mod mapping;
pub(crate) mod maps;
mod range_map;
mod rings;

pub(crate) use claims::Claims;
pub(crate) use dontfork::DontFork;
pub use dontfork::fork_tree_nodes;
pub use fork_tree::ForkTree;
pub(crate) use heap::Heap;
pub use madvise::Inherit;
pub(crate) use mapping::Mapping;
pub(crate) use rings::RingPages;
