//! The comparison as one page, with its style, script and data inside it.

use serde_json::json;

use super::comparison::COLUMNS;
use super::markup::escape;
use super::{Comparison, ModeTimes, Trace, basis};

impl Comparison {
    /// A self-contained HTML page: the verdict, the table, and any [timelines](super::Settings::timelines) on one
    /// scale, with zoom and hover.
    pub fn to_html(&self) -> String {
        let paragraphs =
            |sentences: &[String]| String::from_iter(sentences.iter().map(|s| format!("<p>{}</p>", escape(s))));
        let results = match self.results_agree {
            Some(true) => "agree",
            Some(false) => "differ",
            None => "unknown",
        };
        format!(
            r#"<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{name} · cudag</title>
<style>
{style}</style>
</head>
<body>
<main>
<header><h1>{name}</h1><p>{conditions}</p></header>
<div class="summary">
<section id="verdict" class="card">{verdict}<div id="results" class="{results}">{agreement}</div></section>
<section class="card table">{table}</section>
</div>
{timelines}</main>
</body>
</html>
"#,
            name = escape(self.name.as_deref().unwrap_or("Comparison of modes")),
            style = include_str!("page.css"),
            conditions = escape(&self.conditions()),
            verdict = paragraphs(&self.verdict.sentences),
            agreement = paragraphs(&self.agreement()),
            table = self.table(),
            timelines = self.timelines(),
        )
    }

    fn table(&self) -> String {
        let slowest = self.modes.iter().map(|times| times.wall_us).fold(f64::MIN_POSITIVE, f64::max);
        let rows = self.modes.iter().map(|times| {
            let cells = self.cells(times).map(|cell| format!("<td>{cell}</td>")).concat();
            let class = if times.mode == self.verdict.winner { " class=\"winner\"" } else { "" };
            let share = 100.0 * times.wall_us / slowest;
            format!("<tr{class}>{cells}<td class=\"bar\"><div style=\"width:{share:.1}%\"></div></td></tr>\n")
        });
        let head = COLUMNS.map(|column| format!("<th>{column}</th>")).concat();
        let (basis, rows) = (basis(self.measured), rows.collect::<String>());
        format!("<table>\n<tr>{head}<th class=\"bar\">wall, {basis}</th></tr>\n{rows}</table>")
    }

    fn timelines(&self) -> String {
        let chart = |times: &ModeTimes| {
            let trace = times.trace.as_ref()?;
            let (mode, wall_us, Trace { lanes, bars, arrows, .. }) = (times.mode, times.wall_us, trace);
            Some(json!({"mode": mode, "wall_us": wall_us, "lanes": lanes, "bars": bars, "arrows": arrows}))
        };
        let charts: Vec<_> = self.modes.iter().filter_map(chart).collect();
        if charts.is_empty() {
            return String::new();
        }
        // With no `<` in it, nothing in the data can end the element or open a comment.
        let data = json!({"basis": basis(self.measured), "charts": charts}).to_string();
        let data = crate::base::escape(&data).replace('<', "\\u003c");
        let (frame, script) = (include_str!("timelines.html"), include_str!("page.js"));
        format!("{frame}<script id=\"data\" type=\"application/json\">{data}</script>\n<script>\n{script}</script>\n")
    }
}
