//! Users' text in HTML, SVG and DOT, where it must stay text.

use crate::base::is_hidden;

/// Control characters, changes of writing direction, and the two others that XML forbids, become U+FFFD.
pub(super) fn visible(text: &str) -> String {
    let hidden = |c: char| is_hidden(c) || matches!(c, '\u{fffe}' | '\u{ffff}');
    text.replace(hidden, "\u{fffd}")
}

/// For the content of an element, or a quoted attribute.
pub(super) fn escape(text: &str) -> String {
    visible(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

/// A light colour for each lane, so that neighbours differ.
pub(super) fn lane_colour(lane: usize) -> &'static str {
    const COLOURS: [&str; 8] = ["#bcd7f5", "#bfe5cf", "#dccff3", "#f5e6ad", "#b8e4e8", "#f3cfe3", "#d9e6b0", "#d5dae1"];
    COLOURS[lane % COLOURS.len()]
}
