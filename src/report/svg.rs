//! The timeline as a picture that needs no other program.

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::markup::{escape, lane_colour};
use super::{Trace, basis};

const TOP: f64 = 62.0;
const MARGIN: f64 = 16.0;
const LANE: f64 = 30.0;
const BAR: f64 = 20.0;
/// The width of a character of the monospaced labels.
const CHARACTER: f64 = 6.7;
const STYLE: &str = "text{font:11px ui-monospace,Menlo,Consolas,monospace;fill:#1c2530;pointer-events:none}\
                     .title{font:600 14px system-ui,sans-serif}.note{font:12px system-ui,sans-serif;fill:#5b6673}\
                     .tick{fill:#5b6673;text-anchor:middle}.grid{stroke:#e3e7ec}\
                     .task{stroke:#6b7785;stroke-width:.5}.critical{fill:#ffb38a;stroke:#d9480f;stroke-width:1.2}\
                     .arrow{fill:none;stroke:#37424f;stroke-opacity:.55;marker-end:url(#head);pointer-events:none}";

impl Trace {
    /// An SVG timeline: a lane for each stream, an arrow for each event edge, and the critical path in orange.
    pub fn to_svg(&self) -> String {
        const LONGEST_LABEL: usize = 32;
        let label_width = self.lanes.iter().map(|lane| lane.width()).max().unwrap_or(0).min(LONGEST_LABEL);
        let left = 2.0 * MARGIN + CHARACTER * label_width as f64;
        let plot = (self.bars.len() as f64 * 3.0).clamp(960.0, 6000.0);
        let (width, bottom) = (left + plot + 3.0 * MARGIN, TOP + LANE * self.lanes.len() as f64);
        let (height, length_us) = (bottom + 2.0 * MARGIN, self.length_us());
        let axis_us = length_us.max(1.0);
        let x = |us: f64| left + plot * us / axis_us;
        let y = |lane: usize| TOP + LANE * (lane as f64 + 0.5);

        let mut svg = format!(
            r##"<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0}" height="{height:.0}" viewBox="0 0 {width:.0} {height:.0}">
<style>{STYLE}</style>
<marker id="head" viewBox="0 0 8 8" refX="7" refY="4" markerWidth="6" markerHeight="6" orient="auto"><path d="M0 0 8 4 0 8z" fill="#37424f"/></marker>
<rect width="100%" height="100%" fill="#fff"/>
<text class="title" x="{MARGIN}" y="26">{} in {length_us:.1} µs ({})</text>
<text class="note" x="{MARGIN}" y="45">Orange: the critical path. Arrows: events. Point at a task for its name and times.</text>
"##,
            super::tasks(self.bars.len()),
            basis(self.measured),
        );
        let step = tick_step(axis_us * 120.0 / plot);
        for us in (0..).map(|tick| f64::from(tick) * step).take_while(|&us| us <= axis_us) {
            let (x, below, decimals) = (x(us), bottom + MARGIN, (-step.log10()).ceil().max(0.0) as usize);
            svg += &format!("<path class=\"grid\" d=\"M{x:.1} {TOP}V{bottom}\"/>");
            svg += &format!("<text class=\"tick\" x=\"{x:.1}\" y=\"{below}\">{us:.decimals$} µs</text>\n");
        }
        for (lane, label) in self.lanes.iter().enumerate() {
            svg += &format!("<text x=\"{MARGIN}\" y=\"{}\">{}</text>\n", y(lane) + 4.0, fit(label, LONGEST_LABEL));
        }
        for bar in &self.bars {
            let (start, middle, width) = (x(bar.start_us), y(bar.lane), (x(bar.end_us) - x(bar.start_us)).max(1.0));
            svg += &format!(
                "<rect class=\"task{}\" x=\"{start:.1}\" y=\"{}\" width=\"{width:.1}\" height=\"{BAR}\" rx=\"2\" \
                 fill=\"{}\"><title>{}\n{}, {:.1} to {:.1} µs</title></rect>\n",
                if bar.critical { " critical" } else { "" },
                middle - BAR / 2.0,
                lane_colour(bar.lane),
                escape(&bar.task),
                bar.op,
                bar.start_us,
                bar.end_us,
            );
            let room = ((width - 8.0) / CHARACTER) as usize;
            if room >= bar.task.width().clamp(1, 4) {
                svg +=
                    &format!("<text x=\"{:.1}\" y=\"{}\">{}</text>\n", start + 5.0, middle + 4.0, fit(&bar.task, room));
            }
        }
        for &(from, to) in &self.arrows {
            let (from, to) = (&self.bars[from], &self.bars[to]);
            let edge = if from.lane < to.lane { BAR / 2.0 } else { -BAR / 2.0 };
            let (x1, y1, x2, y2) = (x(from.end_us), y(from.lane), x(to.start_us), y(to.lane) - edge);
            svg += &format!("<path class=\"arrow\" d=\"M{x1:.1} {y1}L{x2:.1} {y2}\"/>\n");
        }
        svg + "</svg>\n"
    }
}

/// The first of 1, 2 or 5 times a power of ten that is at least `least`.
fn tick_step(least: f64) -> f64 {
    let power = 10f64.powf(least.log10().floor());
    [1.0, 2.0, 5.0].into_iter().map(|digit| digit * power).find(|&step| step >= least).unwrap_or(10.0 * power)
}

/// Escaped, and cut to `room` columns.
fn fit(text: &str, room: usize) -> String {
    if text.width() <= room {
        return escape(text);
    }
    let mut used = 0;
    let fits = |c: &char| {
        used += c.width().unwrap_or(1);
        used < room
    };
    escape(&text.chars().take_while(fits).collect::<String>()) + "…"
}
