//! The results as Markdown tables.

use std::fmt::{self, Write};

use super::subject::Subject::{self, *};
use super::{EFA, FURTHER, FURTHER_TARGET, MLX5, MTHCA, ROWS, Results, Row, SPREAD};

pub(super) const SPREAD_SUBJECTS: [Subject; 4] =
    [StockSingleThreaded, Raw, Safe, DropInSingleThreaded];
pub(super) const FURTHER_SUBJECTS: [Subject; 4] =
    [StockSingleThreaded, DropInSingleThreaded, Stock, DropIn];
/// libmthca and libefa always lock.
pub(super) const LOCKING_SUBJECTS: [Subject; 4] = [Stock, Raw, Safe, DropIn];

/// Each of our subjects, with the stock one that it is held against.
const PAIRS: [(Subject, Subject); 4] = [
    (Raw, StockSingleThreaded),
    (Safe, StockSingleThreaded),
    (DropInSingleThreaded, StockSingleThreaded),
    (DropIn, Stock),
];

fn target(row: &Row, subject: Subject) -> f64 {
    match subject {
        Raw => row.raw,
        Safe => row.safe,
        _ => row.drop_in,
    }
}

/// A ratio and its target, in bold where the target is missed.
fn judged(ratio: f64, target: f64) -> String {
    let missed = (ratio * 100.0).round() > target * 100.0 + 0.5;
    let mark = if missed { "**" } else { "" };
    format!("{mark}{ratio:.2}{mark} ({target})")
}

/// A table with a line for each row, and a column for each of `columns`.
fn table<C: Copy>(
    out: &mut String,
    caption: &str,
    columns: &[C],
    title: impl Fn(C) -> String,
    cell: impl Fn(&Row, C) -> String,
) -> fmt::Result {
    let titles: Vec<_> = columns.iter().map(|&column| title(column)).collect();
    heading(out, caption, &titles)?;
    for row in &ROWS {
        let cells: Vec<_> = columns.iter().map(|&column| cell(row, column)).collect();
        writeln!(out, "| {} | {} |", row.title, cells.join(" | "))?;
    }
    Ok(())
}

fn heading(out: &mut String, caption: &str, titles: &[String]) -> fmt::Result {
    writeln!(out, "\n{caption}\n\n| | {} |", titles.join(" | "))?;
    writeln!(out, "|---|{}", "--:|".repeat(titles.len()))
}

pub(super) fn render(results: &Results, machine: &str) -> Result<String, fmt::Error> {
    let mut out = format!("Measured on {machine}.\n");
    mlx5(&mut out, results)?;
    further(&mut out, results)?;
    out += &render_instructions(results)?;
    mthca(&mut out, results)?;
    efa(&mut out, results)?;
    scaling(&mut out, results)?;
    set_up(&mut out, results)?;
    Ok(out)
}

fn mlx5(out: &mut String, results: &Results) -> fmt::Result {
    let time = |subject, row: &Row| results.minimum(MLX5, subject, row.name);
    let title = |subject: Subject| subject.title().to_owned();
    let caption = "mlx5: our time over stock's, with the target in brackets. Bold is a miss.";
    table(
        out,
        caption,
        &PAIRS,
        |(ours, _)| title(ours),
        |row, (ours, stock)| judged(time(ours, row) / time(stock, row), target(row, ours)),
    )?;
    table(
        out,
        "mlx5: nanoseconds, minimum / median.",
        &Subject::ALL,
        title,
        |row, subject| {
            format!(
                "{:.1} / {:.1}",
                time(subject, row),
                results.median(MLX5, subject, row.name)
            )
        },
    )
}

pub(super) fn render_instructions(results: &Results) -> Result<String, fmt::Error> {
    let mut out = String::new();
    let title = |subject: Subject| subject.title().to_owned();
    let count = |row: &str, subject| format!("{:.0}", results.instructions(subject, row));
    table(
        &mut out,
        "mlx5: instructions.",
        &Subject::ALL,
        title,
        |row, subject| count(row.name, subject),
    )?;
    for (row, title) in FURTHER {
        let cells = Subject::ALL.map(|subject| {
            if FURTHER_SUBJECTS.contains(&subject) {
                count(row, subject)
            } else {
                String::new()
            }
        });
        writeln!(out, "| {title} | {} |", cells.join(" | "))?;
    }
    Ok(out)
}

fn further(out: &mut String, results: &Results) -> fmt::Result {
    let (pairs, _) = FURTHER_SUBJECTS.as_chunks();
    let titles = pairs
        .iter()
        .flat_map(|[stock, ours]| [format!("{}, ns", stock.title()), ours.title().to_owned()]);
    heading(
        out,
        "mlx5, other calls from C: stock's time, and ours over it.",
        &titles.collect::<Vec<_>>(),
    )?;
    for (row, title) in FURTHER {
        write!(out, "| {title} |")?;
        for pair in pairs {
            let [stock, ours] = pair.map(|subject| results.minimum(MLX5, subject, row));
            write!(
                out,
                " {stock:.1} | {} |",
                judged(ours / stock, FURTHER_TARGET)
            )?;
        }
        writeln!(out)?;
    }
    Ok(())
}

fn mthca(out: &mut String, results: &Results) -> fmt::Result {
    let ours = |model| {
        LOCKING_SUBJECTS[1..]
            .iter()
            .map(move |&subject| (model, subject))
    };
    let columns: Vec<_> = MTHCA.into_iter().flat_map(ours).collect();
    let title = |(model, subject): (&str, Subject)| {
        format!(
            "{}, {}",
            model.trim_start_matches("mthca-"),
            subject.title()
        )
    };
    table(
        out,
        "mthca: our time over stock's.",
        &columns,
        title,
        |row, (model, subject)| {
            let time = |subject| results.minimum(model, subject, row.name);
            judged(time(subject) / time(Stock), 1.0)
        },
    )
}

fn efa(out: &mut String, results: &Results) -> fmt::Result {
    let caption = "EFA: stock's nanoseconds, and our time over that. Requests are sends of SRD, \
                   with 32 bytes inline, and C posts them through `ibv_wr_*`.";
    heading(
        out,
        caption,
        &LOCKING_SUBJECTS.map(|subject| subject.title().to_owned()),
    )?;
    for row in &ROWS {
        let [stock, raw, safe, c] = LOCKING_SUBJECTS.map(|it| results.minimum(EFA, it, row.name));
        let ratios =
            [(raw, 0.6), (safe, 0.6), (c, 0.85)].map(|(ours, target)| judged(ours / stock, target));
        let title = row.title.replace("write", "send").replace("64", "32");
        writeln!(out, "| {title} | {stock:.1} | {} |", ratios.join(" | "))?;
    }
    Ok(())
}

fn scaling(out: &mut String, results: &Results) -> fmt::Result {
    const TARGET: f64 = 1.5;
    let caption = "Polling one CQ, each completion from another QP: nanoseconds.";
    heading(
        out,
        caption,
        &["100 QPs", "1,000 QPs", "ratio"].map(String::from),
    )?;
    for subject in SPREAD_SUBJECTS {
        let [few, many] = SPREAD.map(|row| results.minimum(MLX5, subject, row));
        let ratio = match subject {
            StockSingleThreaded => format!("{:.2}", many / few),
            _ => judged(many / few, TARGET),
        };
        writeln!(
            out,
            "| {} | {few:.1} | {many:.1} | {ratio} |",
            subject.title()
        )?;
    }
    Ok(())
}

fn set_up(out: &mut String, results: &Results) -> fmt::Result {
    const MICROSECOND: f64 = 1e3;
    const KIBIBYTE: f64 = 1024.0;
    heading(
        out,
        "Outside the data path.",
        &[Stock.title(), DropIn.title(), "ratio"].map(String::from),
    )?;
    for (row, title, unit, target) in [
        (
            "open",
            "first device list and open, µs",
            MICROSECOND,
            Some(0.25),
        ),
        (
            "register",
            "`reg_mr` and `dereg_mr` among 30,000, fork tracked, µs",
            MICROSECOND,
            Some(1.0),
        ),
        (
            "qp-heap",
            "heap of a QP, 128 deep, KiB",
            KIBIBYTE,
            Some(1.0),
        ),
        ("qp-total", "the same with mapped rings", KIBIBYTE, None),
        (
            "cq-heap",
            "heap of a CQ, 127 deep, KiB",
            KIBIBYTE,
            Some(1.0),
        ),
        ("cq-total", "the same with its mapped ring", KIBIBYTE, None),
    ] {
        let [stock, ours] =
            [Stock, DropIn].map(|subject| results.minimum(MLX5, subject, row) / unit);
        writeln!(
            out,
            "| {title} | {stock:.1} | {ours:.1} | {} |",
            target.map_or_else(
                || format!("{:.2}", ours / stock),
                |target| judged(ours / stock, target)
            )
        )?;
    }
    Ok(())
}
