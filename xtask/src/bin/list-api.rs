//! Prints the public items in a crate's rustdoc JSON. It is a program of its own so that the other
//! tasks needn't build its dependencies.

use anyhow::{Context, Result};

fn main() -> Result<()> {
    let json = std::env::args_os()
        .nth(1)
        .context("usage: list-api RUSTDOC_JSON")?;
    let api = public_api::Builder::from_rustdoc_json(json)
        .omit_blanket_impls(true)
        .build()?;
    // Whether a type is `Send` and `Sync` is part of the promise. These depend on the compiler.
    let unstable = [
        "::Freeze for",
        "::UnsafeUnpin for",
        "::StructuralPartialEq for",
    ];
    for item in api.items().map(ToString::to_string) {
        if !unstable.iter().any(|marker| item.contains(marker)) {
            println!("{item}");
        }
    }
    Ok(())
}
