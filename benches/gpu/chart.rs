//! The chart of `docs/performance.md`: cudag's speed over its peers', for each kind of DAG.

use std::fmt::{Error, Write};

use crate::Results;
use crate::dags::*;
use crate::tables::better_peer;

const LABELS: f64 = 190.0;
const PANEL: f64 = 330.0;
const TOP: f64 = 64.0;
const ROW: f64 = 34.0;

/// A bar's name, its colour and its length.
type Series = (&'static str, &'static str, fn(&Row) -> f64);

pub fn svg(results: &Results) -> Result<String, Error> {
    let rows: Vec<_> = results.shapes[0].iter().chain([&results.cholesky]).chain(&results.networks).collect();
    let events: [Series; 2] = [
        ("one thread", "#8fb8de", |row| row.best(STF_STREAMS) / row.best(EVENTS)),
        ("up to 8 threads", "#1f5fa8", |row| row.best(STF_STREAMS) / row.best(THREADS)),
    ];
    let graph: [Series; 2] = [
        ("default", "#9ccc9c", |row| better_peer(row) / row.best(GRAPH)),
        ("tuned", "#2b7a3d", |row| better_peer(row) / row.best(TUNED)),
    ];
    let panels = [("Events: speed over CUDASTF's streams", events), ("Graph: speed over Taskflow or CUDASTF", graph)];
    let (width, bottom) = (LABELS + 2.0 * PANEL, TOP + ROW * rows.len() as f64);
    let mut out = format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{}" font-family="sans-serif" font-size="12">"#,
        bottom + 26.0
    );
    writeln!(out, "\n<rect width=\"100%\" height=\"100%\" fill=\"white\"/>")?;
    for (at, row) in rows.iter().enumerate() {
        let (name, y) = (row.name.replace('&', "&amp;").replace('<', "&lt;"), TOP + ROW * at as f64 + 17.0);
        writeln!(out, r#"<text x="{}" y="{y}" text-anchor="end">{name}</text>"#, LABELS - 10.0)?;
    }
    for (panel, (title, series)) in panels.into_iter().enumerate() {
        let left = LABELS + PANEL * panel as f64;
        let longest = rows.iter().flat_map(|row| series.map(|(.., speed)| speed(row))).fold(1.0, f64::max);
        let unit = (PANEL - 70.0) / longest;
        writeln!(out, r#"<text x="{left}" y="22" font-size="13" font-weight="bold">{title}</text>"#)?;
        for (bar, (name, colour, speed)) in series.into_iter().enumerate() {
            let key = left + 110.0 * bar as f64;
            writeln!(out, r#"<rect x="{key}" y="34" width="12" height="12" fill="{colour}"/>"#)?;
            writeln!(out, r#"<text x="{}" y="44">{name}</text>"#, key + 17.0)?;
            for (at, row) in rows.iter().enumerate() {
                let (speed, y) = (speed(row), TOP + ROW * at as f64 + 13.0 * bar as f64);
                writeln!(out, r#"<rect x="{left}" y="{y}" width="{:.1}" height="12" fill="{colour}"/>"#, speed * unit)?;
                let x = left + speed.max(1.0) * unit + 5.0;
                writeln!(out, r#"<text x="{x:.1}" y="{}" font-size="11">{speed:.2}</text>"#, y + 10.0)?;
            }
        }
        let tie = left + unit;
        writeln!(out, r#"<path d="M{tie:.1} {}V{bottom}" stroke="black" stroke-dasharray="3"/>"#, TOP - 6.0)?;
        writeln!(out, r#"<text x="{tie:.1}" y="{}" text-anchor="middle">the same speed</text>"#, bottom + 14.0)?;
    }
    Ok(out + "</svg>\n")
}
