//! Comparisons of the modes, traces and pictures.
//!
//! [`compare`] runs a DAG in every mode and gives a [`Comparison`], which prints as a table and a [`Verdict`] and makes
//! an HTML page. A [`Trace`] is one run, predicted or measured, as an SVG timeline or a Chrome trace. [`dot`] draws a
//! plan for Graphviz.

mod agreement;
mod chrome;
mod comparison;
mod graphviz;
mod html;
mod markup;
mod measure;
mod svg;
mod trace;
mod verdict;

pub use agreement::Difference;
pub use comparison::{Comparison, ModeTimes};
pub use graphviz::dot;
pub use measure::{Settings, Stopwatch, compare};
pub use trace::Trace;
pub use verdict::Verdict;

/// The word that goes with every time.
fn basis(measured: bool) -> &'static str {
    if measured { "measured" } else { "predicted" }
}

/// "1 task", or "3 tasks".
fn tasks(count: usize) -> String {
    format!("{count} task{}", if count == 1 { "" } else { "s" })
}

#[cfg(doctest)]
#[doc = include_str!("../../docs/command-line.md")]
struct Manual;
