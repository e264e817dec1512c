//! Small random DAGs, and plain answers about them that owe nothing to the planner.

use std::collections::HashMap;

use cudag::inspect::Step;
use cudag::{ContextSpec, Dag};
use petgraph::graph::UnGraph;

/// At most 128 tasks in topological order, each named by its number.
pub struct Shape {
    preds: Vec<Vec<usize>>,
    costs: Vec<f64>,
}

impl Shape {
    pub fn random(seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (len, reach, degree, kind) = (rng.usize(1..70), rng.usize(2..40), rng.usize(1..5), rng.u8(..4));
        let mut preds = |task: usize| {
            let count = rng.usize(..=degree).min(task);
            (0..count).map(|_| rng.usize(task.saturating_sub(reach)..task)).collect()
        };
        let preds = (0..len).map(&mut preds).collect();
        let cost = |_| match kind {
            0 => 10.0,
            1 => f64::from(rng.u8(..20)),
            2 => (5.0 * rng.f64()).exp(),
            _ => 0.0,
        };
        Self { preds, costs: (0..len).map(cost).collect() }
    }

    /// With `mixed`, some tasks are uncapturable and some in another context.
    pub fn dag(&self, mixed: bool) -> Dag {
        let (mut dag, mut ids) = (Dag::new(), Vec::new());
        let side = dag.context("side", ContextSpec::green(0, 8));
        for (at, (preds, &cost)) in self.preds.iter().zip(&self.costs).enumerate() {
            let task = dag.task(at.to_string()).spin(cost).after(preds.iter().map(|&pred| ids[pred]));
            let task = if mixed && at % 3 == 1 { task.context(side) } else { task };
            ids.push(if mixed && at % 11 == 5 { task.uncapturable() } else { task }.id());
        }
        dag
    }

    /// For each task, the set of those that must end before it starts.
    pub fn ancestors(&self) -> Vec<u128> {
        let mut sets: Vec<u128> = Vec::new();
        for preds in &self.preds {
            sets.push(preds.iter().map(|&pred| sets[pred] | 1 << pred).fold(0, |a, b| a | b));
        }
        sets
    }

    /// For each task, the set of those that the steps make end before it starts.
    pub fn ordered_by<'a>(&self, steps: impl Iterator<Item = Step<&'a str>>) -> Vec<u128> {
        let (mut streams, mut events) = (HashMap::<_, u128>::new(), HashMap::new());
        let mut sets = vec![None; self.preds.len()];
        for step in steps {
            match step {
                Step::Launch { stream, task } => {
                    let (task, ended): (usize, _) = (task.parse().unwrap(), streams.entry(stream).or_default());
                    assert_eq!(sets[task].replace(*ended), None, "{task} is launched twice");
                    *ended |= 1 << task;
                }
                Step::Record { stream, event } => _ = events.insert(event, *streams.entry(stream).or_default()),
                Step::Wait { stream, event } => *streams.entry(stream).or_default() |= events[&event],
                _ => panic!("{step:?} is unknown"),
            }
        }
        sets.into_iter().map(|set| set.expect("a task is never launched")).collect()
    }

    pub fn is_enforced_by<'a>(&self, steps: impl Iterator<Item = Step<&'a str>>) -> bool {
        self.ancestors().into_iter().zip(self.ordered_by(steps)).all(|(needed, ordered)| needed & !ordered == 0)
    }

    /// The edges of the transitive reduction, less a maximum matching of them.
    pub fn fewest_waits(&self) -> usize {
        let (ancestors, mut edges) = (self.ancestors(), Vec::new());
        for (task, preds) in self.preds.iter().enumerate() {
            let implied = preds.iter().fold(0, |set, &pred| set | ancestors[pred]);
            let direct = (0..task).filter(|pred| (ancestors[task] & !implied) >> pred & 1 == 1);
            edges.extend(direct.map(|pred| (2 * pred as u32, 2 * task as u32 + 1)));
        }
        edges.len() - petgraph::algo::maximum_matching(&UnGraph::<(), ()>::from_edges(&edges)).len()
    }

    /// The makespan of HEFT with insertion.
    pub fn heft(&self, streams: usize) -> f64 {
        let mut rank = self.costs.clone();
        for (task, preds) in self.preds.iter().enumerate().rev() {
            preds.iter().for_each(|&pred| rank[pred] = rank[pred].max(self.costs[pred] + rank[task]));
        }
        let mut order: Vec<_> = (0..rank.len()).collect();
        order.sort_by(|&a, &b| rank[b].total_cmp(&rank[a]));
        let (mut busy, mut end) = (vec![Vec::<(f64, f64)>::new(); streams], vec![0.0; rank.len()]);
        for task in order {
            let (ready, cost) = (self.preds[task].iter().map(|&pred| end[pred]).fold(0.0, f64::max), self.costs[task]);
            let past = |at: f64, &(from, to): &(f64, f64)| if at + cost <= from { at } else { at.max(to) };
            let starts = busy.iter_mut().map(|spans| (spans.iter().fold(ready, past), spans));
            let (start, spans) = starts.min_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
            end[task] = start + cost;
            spans.insert(spans.partition_point(|span| span.1 <= start), (start, end[task]));
        }
        end.into_iter().fold(0.0, f64::max)
    }
}
