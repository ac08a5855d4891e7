//! The rules of docs/architecture.md that the compiler doesn't enforce, checked on the source text.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

/// The modules of `src/` from the bottom up, a layer to a line. Each may name only earlier ones.
const LAYERS: &str = "
    error id refused
    sys command
    device pd xrc_domain address memory
    level transport slots post poll
    cq srq qp event futures
    emulator discovery cm raw_fd
    serialization doctest internal";

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// The Rust files at or under `path`, other than unit tests.
fn sources(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        _ if path.file_stem().is_some_and(|stem| stem == "tests") => Vec::new(),
        Ok(entries) => entries
            .flat_map(|entry| sources(&entry.unwrap().path()))
            .collect(),
        Err(_) if path.extension().is_some_and(|it| it == "rs") => vec![path.to_owned()],
        Err(_) => Vec::new(),
    }
}

/// A file's text, without its comments and its unit tests.
fn code(file: &Path) -> String {
    let text = fs::read_to_string(file).unwrap();
    let shipped = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let lines = shipped.lines().map(|line| line.split("//").next().unwrap());
    lines.collect::<Vec<_>>().join("\n")
}

fn first_word(text: &str) -> &str {
    let mut words = text
        .trim_start()
        .split(|c: char| !c.is_alphanumeric() && c != '_');
    words.next().unwrap()
}

/// The first segments of what follows a `::`. That is one name, or one for each item in braces.
fn first_segments(path: &str) -> Vec<&str> {
    let mut names = Vec::new();
    let mut depth = 0;
    for (at, character) in path.char_indices() {
        depth += i32::from(character == '{') - i32::from(character == '}');
        match (depth, character) {
            (0, _) if at == 0 => return vec![first_word(path)],
            (0, _) => break,
            (1, '{' | ',') => names.push(first_word(&path[at + 1..])),
            _ => {}
        }
    }
    names.retain(|name| !name.is_empty());
    names
}

/// What `code` names in the crate's root, from a module `depth` levels below it.
fn root_names(code: &str, depth: usize) -> Vec<&str> {
    let prefixes = ["crate::".to_owned(), "super::".repeat(depth)];
    let paths = prefixes.iter().flat_map(|prefix| {
        let starts = code.match_indices(prefix.as_str());
        // A nested module's `super` is its file, and is indented.
        let is_nested = move |at: usize| prefix != "crate::" && code[..at].ends_with("  use ");
        let starts = starts.filter(move |(at, _)| !is_nested(*at));
        starts.map(|(at, prefix)| &code[at + prefix.len()..])
    });
    paths.flat_map(first_segments).collect()
}

#[test]
fn imports_point_down_only() {
    let modules = LAYERS.split_whitespace();
    let rank: HashMap<&str, usize> = modules.zip(0..).collect();
    let library = code(&root().join("src/lib.rs"));
    let mut homes: HashMap<&str, &str> = rank.keys().map(|&name| (name, name)).collect();
    for export in library.split("pub use ").skip(1) {
        let path = export.split(';').next().unwrap();
        let items = first_segments(path.rsplit_once("::").unwrap().1);
        homes.extend(items.into_iter().map(|item| (item, first_word(path))));
    }

    let (mut imports, mut faults) = (0, Vec::new());
    for file in sources(&root().join("src")) {
        let place = file.strip_prefix(root().join("src")).unwrap();
        let module = first_word(place.to_str().unwrap());
        if module == "lib" {
            continue;
        }
        let own = rank.get(module);
        let own = own.unwrap_or_else(|| panic!("give `{module}` its place in LAYERS"));
        let depth = place.iter().count() - usize::from(place.ends_with("mod.rs"));
        for name in root_names(&code(&file), depth) {
            let Some(home) = homes.get(name) else {
                continue;
            };
            imports += 1;
            if rank[home] > *own {
                faults.push(format!("{} uses {name}, from `{home}`", place.display()));
            }
        }
    }
    assert!(imports > 300, "only {imports} imports were recognised");
    assert!(faults.is_empty(), "these point up: {faults:#?}");
}

#[test]
fn every_form_of_import_is_seen() {
    let code = "use crate::{a::{b, c}, D,\n}; use super::super::e; use super::f; crate::g::h()";
    assert_eq!(root_names(code, 2), ["a", "D", "g", "e"]);
}

#[test]
fn only_the_providers_name_a_providers_type() {
    let list = code(&root().join("providers/src/list.rs"));
    let entries = list.lines().filter_map(|line| {
        let entry = line
            .strip_suffix(": inline,")
            .or(line.strip_suffix(": call,"))?;
        Some(entry.split_once("::")?.1)
    });
    let providers: Vec<_> = entries.collect();
    assert!(providers.len() >= 4, "the list has only {providers:?}");

    let is_provider = |name: &&str| providers.contains(name);
    let mut faults = Vec::new();
    for folder in ["src", "capi/src", "cli/src"] {
        for file in sources(&root().join(folder)) {
            // A type is reached through its crate, and a ring of that type through an enum.
            let code = code(&file);
            let paths = code.match_indices("::").filter(|(at, _)| {
                let before = code[..*at]
                    .rsplit(|c: char| !c.is_alphanumeric() && c != '_')
                    .next()
                    .unwrap();
                ["uverbs_providers", "internal"].contains(&before) || before.starts_with("Any")
            });
            let names = paths.flat_map(|(at, _)| first_segments(&code[at + 2..]));
            faults.extend(
                names
                    .filter(is_provider)
                    .map(|name| format!("{} names {name}", file.display())),
            );
        }
    }
    assert!(faults.is_empty(), "use `dispatch!` or a quirk: {faults:#?}");
}
