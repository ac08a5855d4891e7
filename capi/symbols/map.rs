//! Reads the version scripts in this folder.
//!
//! They are the one list of what each library exports. The linker takes them as they are. A note
//! such as `/* refused: NULL */` marks a function that we lack and says what it returns, and the
//! build script writes that function.

/// Each library's name, and its version script.
pub(crate) const LIBRARIES: [(&str, &str); 7] = [
    ("libibverbs", include_str!("libibverbs.map")),
    ("libmlx5", include_str!("libmlx5.map")),
    ("libefa", include_str!("libefa.map")),
    ("libhns", include_str!("libhns.map")),
    ("libionic", include_str!("libionic.map")),
    ("libmana", include_str!("libmana.map")),
    ("libmlx4", include_str!("libmlx4.map")),
];

/// An exported function.
pub(crate) struct Symbol<'a> {
    pub(crate) name: &'a str,
    pub(crate) version: &'a str,
    /// What it always returns, if it is one that we lack.
    pub(crate) refusal: Option<&'a str>,
}

/// The functions that a version script exports.
pub(crate) fn symbols(script: &str) -> impl Iterator<Item = Symbol<'_>> {
    let mut version = "";
    script.lines().filter_map(move |line| {
        version = line.strip_suffix(" {").unwrap_or(version);
        let (name, note) = line.strip_prefix("    ")?.split_once(';')?;
        let refusal = note.strip_prefix(" /* refused: ");
        (name != "*").then(|| Symbol {
            name,
            version,
            refusal: refusal.and_then(|note| note.strip_suffix(" */")),
        })
    })
}
