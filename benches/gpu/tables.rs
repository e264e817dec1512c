//! The results as Markdown, with each target and whether it was met.

use std::fmt::{Error, Write};

use crate::Results;
use crate::dags::*;

fn mean<'a>(rows: impl IntoIterator<Item = &'a Row>, ratio: impl Fn(&Row) -> f64) -> f64 {
    let logs: Vec<_> = rows.into_iter().map(|row| ratio(row).ln()).collect();
    (logs.iter().sum::<f64>() / logs.len() as f64).exp()
}

fn worst<'a>(rows: impl IntoIterator<Item = &'a Row>, ratio: impl Fn(&Row) -> f64) -> f64 {
    rows.into_iter().map(ratio).fold(0.0, f64::max)
}

pub fn better_peer(row: &Row) -> f64 {
    row.best(TASKFLOW).min(row.best(STF_GRAPH))
}

enum Target {
    AtLeast(f64),
    AtMost(f64),
}

fn targets(results: &Results) -> Vec<(&'static str, f64, Target)> {
    use Target::{AtLeast, AtMost};
    let (five, chain, all) = (&results.shapes[0][..5], &results.shapes[0][5..6], results.rows());
    let (networks, nasnet) = (&results.networks, results.networks.last());
    let over_stf = |row: &Row| row.best(STF_STREAMS) / row.best(EVENTS);
    let threads_over_stf = |row: &Row| row.best(STF_STREAMS) / row.best(THREADS);
    let over_peers = |row: &Row| better_peer(row) / row.best(GRAPH);
    let best_fixed =
        |row: &Row| [EVENTS, THREADS, GRAPH, OTHER].map(|system| row.best(system)).into_iter().fold(f64::MAX, f64::min);
    let per_batch = |mode: &str, case: &str| results.runs_in_flight[&format!("{mode}, {case}")];
    let over_three =
        |case| ["events", "graph"].map(|mode| per_batch(mode, case) / per_batch(mode, "3 in flight")).into_iter();
    let trips = results.host_tasks.iter().filter(|(what, _)| what.contains("a host task")).map(|(_, us)| *us);
    vec![
        (
            "Events: time over the hand-written loop's, worst of five shapes",
            worst(five, |row| row.best(EVENTS) / row.best(HAND_EVENTS)),
            AtMost(1.05),
        ),
        (
            "Graph: time over the hand-built graph's, worst of five shapes",
            worst(five, |row| row.best(GRAPH) / row.best(HAND_GRAPH)),
            AtMost(1.05),
        ),
        ("Events, one thread: speed over CUDASTF's streams, five shapes", mean(five, over_stf), AtLeast(1.8)),
        (
            "Events, up to 8 threads: speed over CUDASTF's streams, five shapes",
            mean(five, threads_over_stf),
            AtLeast(3.5),
        ),
        (
            "Events, up to 8 threads: speed over CUDASTF's streams, networks",
            mean(networks, threads_over_stf),
            AtLeast(1.9),
        ),
        (
            "Graph: time over the better peer's, worst of all DAGs",
            worst(all.clone(), |row| 1.0 / over_peers(row)),
            AtMost(1.02),
        ),
        ("Graph: speed over the better peer, chain of 256 empty kernels", mean(chain, over_peers), AtLeast(1.25)),
        ("Graph: speed over the better peer, Cholesky", over_peers(&results.cholesky), AtLeast(1.2)),
        ("Graph: speed over the better peer, networks", mean(networks, over_peers), AtLeast(1.06)),
        (
            "Graph: time over the critical path, `nasnetalarge`",
            worst(nasnet, |row| row.best(GRAPH) / row.critical_path_us),
            AtMost(1.2),
        ),
        (
            "Tuned: time over the best fixed choice's, worst of all DAGs",
            worst(all, |row| row.best(TUNED) / best_fixed(row)),
            AtMost(1.05),
        ),
        ("A kernel and a host task, µs, worse mode", trips.fold(0.0, f64::max), AtMost(20.0)),
        (
            "Three in flight: speed over one, worse mode",
            over_three("1 in flight").fold(f64::MAX, f64::min),
            AtLeast(2.3),
        ),
        (
            "Three in flight: speed over the copies alone, worse mode",
            over_three("3 in flight, copies only").fold(f64::MAX, f64::min),
            AtLeast(0.85),
        ),
    ]
}

pub fn markdown(results: &Results) -> Result<String, Error> {
    let mut out = format!("{}\n\n| Measure | Result | Target |\n|---|--:|---|\n", results.device);
    for (what, found, target) in targets(results) {
        let (bound, value, met) = match target {
            Target::AtLeast(least) => ("at least", least, found >= least),
            Target::AtMost(most) => ("at most", most, found <= most),
        };
        writeln!(out, "| {what} | {found:.3} | {bound} {value}{} |", if met { "" } else { ": **missed**" })?;
    }

    writeln!(out, "\n| DAG | Critical path | {} |\n|---|{}", SYSTEMS.join(" | "), "--:|".repeat(SYSTEMS.len() + 1))?;
    for row in results.rows() {
        let times = SYSTEMS.map(|system| format!("{:.0}", row.best(system)));
        writeln!(out, "| {} | {:.0} | {} |", row.name, row.critical_path_us, times.join(" | "))?;
    }

    writeln!(out, "\n| System | Shortest task, µs |\n|---|--:|")?;
    for (system, us) in &results.shortest_task_us {
        writeln!(out, "| {system} | {} |", us.map_or("over 256".into(), |us| format!("{us:.1}")))?;
    }
    for (heading, figures) in [
        ("Host tasks", &results.host_tasks),
        ("Per step of a chain", &results.steps),
        ("Per batch", &results.runs_in_flight),
    ] {
        writeln!(out, "\n| {heading} | µs |\n|---|--:|")?;
        figures.iter().try_for_each(|(what, us)| writeln!(out, "| {what} | {us:.1} |"))?;
    }

    writeln!(out, "\n| Predicted by `sim` over measured | Lowest | Median | Highest |\n|---|--:|--:|--:|")?;
    for system in [EVENTS, GRAPH] {
        let mut ratios: Vec<_> = results.rows().map(|row| row.predicted_us[system] / row.best(system)).collect();
        ratios.sort_by(f64::total_cmp);
        let [lowest, median, highest] = [0, ratios.len() / 2, ratios.len() - 1].map(|at| ratios[at]);
        writeln!(out, "| {system} | {lowest:.2} | {median:.2} | {highest:.2} |")?;
    }
    Ok(out)
}
