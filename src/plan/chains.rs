//! Streams that order nothing that the DAG does not, with the fewest waits.
//!
//! Each edge of the transitive reduction is either a step along a stream or a wait, and the steps form a matching. So
//! a maximum matching leaves the fewest waits (Kwon et al., "Nimble", NeurIPS 2020). The chains that it gives are then
//! laid end to end wherever the DAG already orders them, which saves streams and changes nothing else.

use std::cmp::Reverse;

use super::ancestry::{Ancestry, EXACT_NODES};
use super::part::Part;
use super::paths;

/// A set of edges, within contexts, in which no node has two predecessors or two successors.
pub(super) struct Chains {
    pub before: Vec<Option<usize>>,
    pub next: Vec<Option<usize>>,
}

impl Chains {
    pub fn new(part: &Part) -> Self {
        const ROUNDS_AT_SCALE: usize = 4;
        let mut this = Self { before: vec![None; part.len()], next: vec![None; part.len()] };
        // Start from the edges that longest paths take, since a step along a stream is quicker than a wait.
        let end = paths::longest(&part.preds, 0..part.len(), |node| part.cost[node]);
        let mut nodes: Vec<_> = (0..part.len()).map(|node| (Reverse(end[node]), node)).collect();
        nodes.sort_unstable();
        for (_, node) in nodes {
            let free = near(part, node).filter(|&succ| this.before[succ].is_none());
            if let Some(succ) = free.min_by_key(|&succ| (Reverse(part.rank[succ]), Reverse(succ))) {
                (this.next[node], this.before[succ]) = (Some(succ), Some(node));
            }
        }
        let rounds = if part.len() <= EXACT_NODES { usize::MAX } else { ROUNDS_AT_SCALE };
        for _ in 0..rounds {
            if !this.augment(part) {
                break;
            }
        }
        this
    }

    /// Grows a search tree from every chain's end at once, and flips one augmenting path in each tree that finds one.
    fn augment(&mut self, part: &Part) -> bool {
        let ends = (0..part.len()).filter(|&node| self.next[node].is_none());
        let mut queue: std::collections::VecDeque<_> = ends.map(|node| (node, node)).collect();
        let (mut reached_from, mut done) = (vec![None; part.len()], vec![false; part.len()]);
        while let Some((node, root)) = queue.pop_front() {
            for succ in near(part, node) {
                if done[root] || reached_from[succ].is_some() {
                    continue;
                }
                reached_from[succ] = Some(node);
                if let Some(rival) = self.before[succ] {
                    queue.push_back((rival, root));
                    continue;
                }
                done[root] = true;
                let mut loose = Some(succ);
                while let Some((succ, node)) = loose.and_then(|succ| Some((succ, reached_from[succ]?))) {
                    self.before[succ] = Some(node);
                    loose = self.next[node].replace(succ);
                }
            }
        }
        done.contains(&true)
    }

    /// Each node's lane, numbered from 0, and the number of lanes in each context.
    pub fn lanes(&self, part: &Part, ancestry: &Ancestry) -> (Vec<usize>, Vec<usize>) {
        let (mut lane, mut counts, mut lanes) = (Vec::with_capacity(part.len()), vec![0; part.contexts.len()], 0);
        let mut open_ends = vec![0u64; part.len().div_ceil(64)];
        for node in 0..part.len() {
            let before = self.before[node].or_else(|| {
                let end = ancestry.ancestors(node, &open_ends).find(|&end| part.context[end] == part.context[node])?;
                open_ends[end / 64] ^= 1 << (end % 64);
                Some(end)
            });
            lane.push(before.map_or(lanes, |before| lane[before]));
            lanes += usize::from(before.is_none());
            counts[part.context[node]] += usize::from(before.is_none());
            open_ends[node / 64] |= u64::from(self.next[node].is_none()) << (node % 64);
        }
        (lane, counts)
    }
}

/// The successors that could follow `node` on its stream.
fn near(part: &Part, node: usize) -> impl Iterator<Item = usize> {
    part.succs.of(node).filter(move |&succ| part.context[succ] == part.context[node])
}
