//! Plain-text tables, and JSON for scripts.

use std::io::{self, Write};

use serde_json::Value;

/// Prints rows in aligned columns, each line after `indent`.
pub(crate) fn print(out: &mut impl Write, indent: &str, rows: &[Vec<String>]) -> io::Result<()> {
    let width = |column: usize| {
        let cells = rows.iter().filter_map(|row| row.get(column));
        cells.map(|cell| cell.chars().count()).max().unwrap_or(0)
    };
    for row in rows {
        let cells = row.iter().enumerate();
        let padded = cells.map(|(column, cell)| format!("{cell:0$}  ", width(column)));
        writeln!(out, "{indent}{}", padded.collect::<String>().trim_end())?;
    }
    Ok(())
}

/// A value as a table shows it.
pub(crate) fn cell(value: &Value) -> String {
    match value {
        Value::Null => "-".to_owned(),
        Value::String(text) => text.clone(),
        Value::Array(items) if items.is_empty() => "none".to_owned(),
        Value::Array(items) => items.iter().map(cell).collect::<Vec<_>>().join(" "),
        other => other.to_string(),
    }
}

pub(crate) fn print_json(out: &mut impl Write, items: Vec<Value>) -> io::Result<()> {
    writeln!(out, "{:#}", Value::Array(items))
}
