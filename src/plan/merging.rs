//! Asks for the launches to rewrite, and says which tasks must not share one.
//!
//! A merged launch waits for all that any of its tasks does. That is harmless behind work that ends by itself. But a
//! host task, an outside event, a library's call or a kernel that polls memory may be waiting for one of the others, so
//! tasks are merged only where the same such *blockers* come before them.

use std::collections::HashMap;

use super::flows::Flows;
use super::{Mode, Options, segments};
use crate::base::h100;
use crate::dag::model::TaskId;
use crate::dag::{Dag, FlowOp, Graph};
use crate::rewrite::launches::{Catalog, Inputs, Launches};

/// Also gives the graph in which each launch is one node, if any has several tasks. `options` have been decided.
pub(super) fn launches(
    dag: &Dag,
    graph: &Graph,
    options: &Options,
    costs: &[f64],
    catalog: &Catalog,
    flows: &Flows,
) -> (Launches, Option<Graph>) {
    if !options.rewrite
        || options.mode == Mode::Serial
        || !dag.task_ids().any(|task| catalog.understood(task).is_some())
    {
        return (Launches::default(), None);
    }
    let launch_us = match options.mode {
        Mode::Graph => h100::GRAPH_KERNEL_NODE,
        _ => h100::HOST_LAUNCH / (options.threads as f64).powf(h100::HOST_THREAD_GAIN),
    };
    Launches::choose(&Inputs {
        classes: &classes(dag, graph, options.mode, catalog, flows),
        may_be_gated: &|task| {
            let body = graph.nesting.body_of(task).filter(|&body| flows.is_conditional(Some(body)));
            body.and_then(|body| dag[body.flow].op.as_flow()).is_some_and(FlowOp::is_loop)
        },
        early: options.programmatic == Some(true),
        overlapping_runs: options.in_flight > 1,
        recipe: options.recipe,
        dag,
        graph,
        catalog,
        costs,
        launch_us,
    })
}

/// A number for each node, which two share only if they are in one segment and behind the same blockers.
fn classes(dag: &Dag, graph: &Graph, mode: Mode, catalog: &Catalog, flows: &Flows) -> Vec<usize> {
    /// Nodes and edges visited, past which the remaining blockers are not told apart, and nothing behind them merges.
    const EXACT_WORK: usize = 1 << 25;
    let segments = segments::split(dag, graph, mode, flows).members;
    let (mut class, mut classes) = (vec![0; graph.len()], segments.len());
    for (segment, members) in segments.iter().enumerate() {
        members.iter().for_each(|node| class[node.index()] = segment);
    }
    let in_company = Vec::from_iter(segments.into_iter().filter(|members| members.len() > 1).flatten());
    if in_company.is_empty() {
        return class;
    }
    let blocks = |&task: &TaskId| {
        let is_opaque = dag[task].is_foreign() && catalog.understood(task).is_none();
        is_opaque || dag[task].op.as_flow().is_some() || dag[task].outside_waits().next().is_some()
    };
    let blockers: Vec<_> = dag.task_ids().filter(blocks).collect();
    let told_apart = blockers.len().min(64 * (EXACT_WORK / (graph.len() + graph.preds.edges())));
    let (exact, rest) = blockers.split_at(told_apart);
    for (batch, is_exact) in exact.chunks(64).map(|batch| (batch, true)).chain([(rest, false)]) {
        let mut behind = vec![0u64; graph.len()];
        batch.iter().enumerate().for_each(|(bit, blocker)| behind[blocker.index()] = 1 << (bit % 64));
        for node in graph.nodes() {
            behind[node] |= graph.preds.of(node).fold(0, |set, pred| set | behind[pred]);
        }
        let mut numbers = HashMap::new();
        for node in in_company.iter().map(|node| node.index()).filter(|&node| behind[node] != 0) {
            let (fresh, set) = (classes + numbers.len(), if is_exact { behind[node] } else { node as u64 });
            class[node] = *numbers.entry((class[node], set)).or_insert(fresh);
        }
        classes += numbers.len();
    }
    class
}
