//! The `uverbs` command.

fn main() {}
