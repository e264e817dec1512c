//! Which lane each of a segment's nodes runs on, in what order, and what it waits for.

use std::cmp::Reverse;
use std::rc::Rc;

use super::ancestry::Ancestry;
use super::chains::Chains;
use super::part::Part;
use super::{paths, pool};
use crate::dag::Adjacency;

/// A lane is a stream that has no number yet. All of a lane's nodes are in one context.
pub(super) struct Schedule {
    pub lane: Vec<usize>,
    /// The order of issue: topological, and each lane's own order.
    pub order: Vec<usize>,
    /// For each node, the nodes on other lanes that it waits for.
    pub waits: Adjacency,
}

impl Schedule {
    /// One lane for each context, in the order of the nodes.
    pub fn serial(part: &Part) -> Self {
        Self::with_fewest_waits(part, part.context.clone(), (0..part.len()).collect())
    }

    /// At most `limit` lanes for each context.
    pub fn parallel(part: &Part, ancestry: Ancestry, limit: usize) -> Self {
        if limit == 1 && part.contexts.len() == 1 {
            return Self::serial(part);
        }
        let chains = Chains::new(part);
        let (lane, counts) = chains.lanes(part, &ancestry);
        drop(ancestry);
        if counts.iter().any(|&count| count > limit) {
            let (lane, order) = pool::assign(part, limit.min(128));
            return Self::with_fewest_waits(part, lane, order);
        }
        let end = paths::longest(&part.preds, 0..part.len(), |node| part.cost[node]);
        let mut order: Vec<_> = (0..part.len()).collect();
        order.sort_by_key(|&node| (end[node] - part.cost[node], Reverse(part.rank[node])));
        let waits = Adjacency::build(part.len(), |node, waits| {
            waits.extend(part.preds.of(node).filter(|&pred| lane[pred] != lane[node]));
        });
        Self { lane, order, waits }
    }

    /// Keeps the edges that neither the lanes nor other waits imply, by vector clocks.
    fn with_fewest_waits(part: &Part, lane: Vec<usize>, order: Vec<usize>) -> Self {
        let lanes = lane.iter().max().map_or(0, |last| last + 1);
        // For each lane, the place in `order`, from 1, of its last node that is known to have ended.
        let mut clocks: Vec<Rc<[u32]>> = vec![vec![0; lanes].into(); lanes];
        let (mut place, mut clock_at) = (vec![0; part.len()], vec![None::<Rc<[u32]>>; part.len()]);
        let mut unissued: Vec<_> = (0..part.len()).map(|node| part.succs.of(node).len()).collect();
        let (mut waits, mut preds) = (Vec::new(), Vec::new());
        for (&node, at) in order.iter().zip(1u32..) {
            let clock = &mut clocks[lane[node]];
            preds.extend(part.preds.of(node));
            preds.sort_unstable_by_key(|&pred| Reverse(place[pred]));
            for pred in preds.drain(..) {
                if lane[pred] != lane[node] && clock[lane[pred]] < place[pred] {
                    let ours = Rc::make_mut(clock);
                    let theirs = clock_at[pred].as_deref().unwrap_or_default();
                    ours.iter_mut().zip(theirs).for_each(|(ours, theirs)| *ours = (*ours).max(*theirs));
                    ours[lane[pred]] = place[pred];
                    waits.push((crate::dag::model::TaskId::new(node), crate::dag::model::TaskId::new(pred)));
                }
                unissued[pred] -= 1;
                clock_at[pred].take_if(|_| unissued[pred] == 0);
            }
            (place[node], clock_at[node]) = (at, (unissued[node] > 0).then(|| Rc::clone(clock)));
        }
        Self { lane, order, waits: Adjacency::new(part.len(), waits) }
    }
}
