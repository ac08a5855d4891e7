//! The mlx5 times as an SVG bar chart.

use std::fmt::{self, Write};

use super::subject::Subject;
use super::{MLX5, ROWS, Results};

const BARS: [(Subject, &str); 5] = [
    (Subject::StockSingleThreaded, "#8c8c8c"),
    (Subject::DropInSingleThreaded, "#e69f00"),
    (Subject::Safe, "#56b4e9"),
    (Subject::Raw, "#0072b2"),
    (Subject::Floor, "#d0d0d0"),
];

const WIDTH: usize = 760;
const LABEL_WIDTH: usize = 180;
const LONGEST_BAR: f64 = 520.0;
const BAR_HEIGHT: usize = 12;
const GROUP_HEIGHT: usize = (BARS.len() + 1) * BAR_HEIGHT;
const LEGEND_HEIGHT: usize = 56;

pub(super) fn render(results: &Results) -> Result<String, fmt::Error> {
    let times = ROWS.map(|row| BARS.map(|(subject, _)| results.minimum(MLX5, subject, row.name)));
    let scale = LONGEST_BAR / times.as_flattened().iter().copied().fold(0.0, f64::max);
    let height = LEGEND_HEIGHT + ROWS.len() * GROUP_HEIGHT;

    let mut svg = String::new();
    writeln!(
        svg,
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="12">"#
    )?;
    writeln!(svg, r#"<rect width="100%" height="100%" fill="white"/>"#)?;
    writeln!(
        svg,
        r#"<text x="10" y="18" font-weight="bold">CPU time per operation on mlx5, in nanoseconds</text>"#
    )?;
    for (index, (subject, color)) in BARS.into_iter().enumerate() {
        let corner = (10 + index * WIDTH / BARS.len(), LEGEND_HEIGHT / 2);
        bar(&mut svg, corner, BAR_HEIGHT as f64, color, subject.title())?;
    }
    for (group, (row, times)) in ROWS.iter().zip(times).enumerate() {
        let top = LEGEND_HEIGHT + group * GROUP_HEIGHT;
        writeln!(
            svg,
            r#"<text x="10" y="{}">{}</text>"#,
            top + GROUP_HEIGHT / 2,
            row.title
        )?;
        for (index, ((_, color), time)) in BARS.into_iter().zip(times).enumerate() {
            let corner = (LABEL_WIDTH, top + index * BAR_HEIGHT);
            bar(&mut svg, corner, time * scale, color, &format!("{time:.1}"))?;
        }
    }
    Ok(svg + "</svg>\n")
}

fn bar(
    svg: &mut String,
    (x, y): (usize, usize),
    length: f64,
    color: &str,
    label: &str,
) -> fmt::Result {
    let (height, label_x) = (BAR_HEIGHT - 1, x as f64 + length + 4.0);
    write!(
        svg,
        r#"<rect x="{x}" y="{y}" width="{length:.1}" height="{height}" fill="{color}"/>"#
    )?;
    writeln!(
        svg,
        r#"<text x="{label_x:.1}" y="{}" font-size="11">{label}</text>"#,
        y + height - 1
    )
}
