//! The Chrome trace event format.

use serde_json::{Value, json};

use super::trace::Bar;
use super::{Trace, basis};
use crate::base::escape;

impl Trace {
    /// Chrome trace JSON, which Perfetto opens: a thread for each lane, and a flow arrow for each event edge.
    pub fn to_chrome_json(&self) -> String {
        let basis = basis(self.measured);
        let label = |kind: &str, lane: usize, args: Value| json!({"ph": "M", "name": kind, "pid": 1, "tid": lane + 1, "args": args});
        let process = label("process_name", 0, json!({"name": format!("cudag ({basis} times)")}));
        let lanes = self.lanes.iter().enumerate().flat_map(|(lane, name)| {
            [
                label("thread_name", lane, json!({"name": name})),
                label("thread_sort_index", lane, json!({"sort_index": lane})),
            ]
        });
        let ends = self.ends_without_overlap();
        let slices = self.bars.iter().zip(&ends).map(|(bar, &end)| {
            json!({
                "ph": "X", "name": bar.task, "cat": bar.op, "pid": 1, "tid": bar.lane + 1,
                "ts": start_ns(bar) / 1e3, "dur": (end - start_ns(bar)) / 1e3,
                "args": {"critical": bar.critical, "times": basis},
            })
        });
        // A flow binds to the slice that encloses its time, so both ends lie in the middle of their tasks.
        let flow = |phase: &str, id: usize, at: usize| {
            let bar = &self.bars[at];
            json!({
                "ph": phase, "bp": "e", "name": "event", "cat": "event", "id": id, "pid": 1, "tid": bar.lane + 1,
                "ts": start_ns(bar).midpoint(ends[at]).floor() / 1e3,
            })
        };
        let flows = self.arrows.iter().zip(1..).flat_map(|(&(from, to), id)| [flow("s", id, from), flow("f", id, to)]);
        let events: Vec<_> =
            [process].into_iter().chain(lanes).chain(slices).chain(flows).map(|e| escape(&e.to_string())).collect();
        format!("{{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n{}\n]}}\n", events.join(",\n"))
    }

    /// In whole nanoseconds. Viewers drop a slice that runs into the next on its thread, as rounding can make it.
    fn ends_without_overlap(&self) -> Vec<f64> {
        let mut ends: Vec<_> = self.bars.iter().map(|bar| (bar.end_us * 1e3).round()).collect();
        let mut order: Vec<_> = self.bars.iter().zip(0..).collect();
        order.sort_by(|(a, _), (b, _)| {
            a.lane.cmp(&b.lane).then(a.start_us.total_cmp(&b.start_us)).then(a.end_us.total_cmp(&b.end_us))
        });
        for pair in order.windows(2).filter(|pair| pair[0].0.lane == pair[1].0.lane) {
            let end: &mut f64 = &mut ends[pair[0].1];
            *end = end.min(start_ns(pair[1].0));
        }
        ends
    }
}

fn start_ns(bar: &Bar) -> f64 {
    (bar.start_us * 1e3).round()
}
