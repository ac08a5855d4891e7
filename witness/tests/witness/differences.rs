//! The known differences, read from the manual so that none can go undocumented.

const MANUAL: &str = include_str!("../../../docs/witnesses.md");

/// The first cells of the table rows whose second cell names `model`.
pub(crate) fn excused(model: &str) -> Vec<&'static str> {
    let model = format!("`{model}`");
    let rows = MANUAL
        .lines()
        .filter_map(|line| line.strip_prefix("| `")?.split_once("` | "));
    rows.filter(|(_, rest)| {
        rest.split('|')
            .next()
            .is_some_and(|models| models.contains(&model))
    })
    .map(|(name, _)| name)
    .collect()
}
