//! Decides what the options leave open.

use super::{Mode, Options, Streams, paths};
use crate::dag::model::{Op, TaskDecl};
use crate::dag::{Dag, Graph, limits};

pub(super) fn decide(dag: &Dag, graph: &Graph, asked: Options, _costs: &[f64]) -> Options {
    let mode = match asked.mode {
        _ if asked.debug => Mode::Serial,
        Mode::Auto => Mode::Graph,
        mode => mode,
    };
    let competes = || mode != Mode::Serial && dag.tasks.iter().any(competes_for_sms) && !is_chain(graph);
    Options {
        mode,
        threads: if mode == Mode::Events { asked.threads } else { 1 },
        priorities: Some(asked.priorities.unwrap_or_else(competes)),
        programmatic: Some(asked.programmatic.unwrap_or_else(|| programmatic_wins(dag))),
        ..asked
    }
}

/// A kernel that is launched early sits on its SMs while it waits, which starves others where SMs are scarce.
fn programmatic_wins(dag: &Dag) -> bool {
    !dag.tasks.iter().any(|task| matches!(task.op, Op::Spin(spin) if spin.exclusive))
}

fn competes_for_sms(task: &TaskDecl) -> bool {
    match &task.op {
        Op::Spin(spin) => spin.blocks > 1 || spin.exclusive,
        Op::Launch(_) | Op::Gemm(_) => true,
        Op::Call(call) => !call.host,
        Op::Join | Op::Copy(_) | Op::Fill(..) => false,
    }
}

fn is_chain(graph: &Graph) -> bool {
    let order = graph.order.iter().map(|node| node.index());
    paths::greatest(paths::longest(&graph.preds, order, |node| usize::from(node < graph.tasks))) == graph.tasks
}

/// The most streams in each context.
pub(super) fn stream_limit(dag: &Dag, options: &Options) -> usize {
    const EVENT_STREAMS: usize = 16;
    /// Each stream then costs a library handle and its workspace.
    const STATEFUL_STREAMS: usize = 32;
    match (options.mode, options.streams) {
        (Mode::Serial, _) => 1,
        (_, Streams::AtMost(most)) => most,
        (Mode::Events, Streams::Auto) => EVENT_STREAMS,
        (_, Streams::Auto) if dag.tasks.iter().any(TaskDecl::is_stateful) => STATEFUL_STREAMS,
        _ => usize::MAX,
    }
}

/// Each task's own priority, or else its distance to the end as a share of the critical path.
pub(super) fn priorities(dag: &Dag, graph: &Graph, options: &Options, costs: &[f64]) -> Vec<u8> {
    if options.priorities != Some(true) {
        return dag.tasks.iter().map(|task| task.priority.unwrap_or(0)).collect();
    }
    // The least weight makes a DAG without costs rank by depth.
    let weight = |node: usize| costs[node].max(1e-6);
    let rank = paths::longest(&graph.succs, graph.order.iter().rev().map(|node| node.index()), weight);
    let scale = f64::from(limits::PRIORITY) / paths::greatest(rank.iter().copied());
    dag.tasks.iter().zip(rank).map(|(task, rank)| task.priority.unwrap_or((rank * scale).round() as u8)).collect()
}
