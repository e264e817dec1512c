//! Puts the nodes on a limited number of lanes, so that they keep to a timetable with few waits.
//!
//! The nodes are taken in the timetable's order. While none has started later than it says, some lane is always free
//! in time for the next, so any such lane will do: the one that needs the fewest waits and is least in the way of the
//! chains that other lanes are in the middle of.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::ancestry::Ancestry;
use super::chains::Chains;
use super::clocks::Clocks;
use super::part::{Part, Ticks, read_ahead};
use super::paths;
use super::timetable::Timetable;
use crate::dag::Adjacency;

pub(super) struct Assignment {
    pub lane: Vec<usize>,
    pub waits: Adjacency,
    /// The earliest end of each node on its lane.
    pub end: Vec<Ticks>,
}

#[derive(Clone, Default)]
struct Lane {
    last: Option<usize>,
    free: Ticks,
    /// When the chains that were last on it are due to go on.
    due: BinaryHeap<Reverse<Ticks>>,
}

/// What matters most when lanes are too few.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Aim {
    FewWaits,
    /// Tasks that crowd one stream crowd its thread, which costs more than the waits that it saves.
    Threads,
    /// In a graph, a wait costs nothing, and each order that the DAG does not have is there for good.
    Concurrency,
}

/// What is known of a part's shape before any lane is chosen.
pub(super) struct Shape<'a> {
    pub part: &'a Part,
    pub ancestry: &'a Ancestry,
    pub chains: &'a Chains,
}

pub(super) fn assign(shape: &Shape, capacity: &[usize], table: &Timetable, aim: Aim) -> Assignment {
    let Shape { part, ancestry, chains } = shape;
    let mut first_lane = vec![0];
    capacity.iter().for_each(|lanes| first_lane.push(first_lane[first_lane.len() - 1] + lanes));
    let mut lanes = vec![Lane::default(); first_lane[capacity.len()]];
    let mut clocks = Clocks::new(part, lanes.len());
    let mut chain_end = vec![0; part.len()];
    for node in (0..part.len()).rev() {
        chain_end[node] = chains.next[node].map_or(table.start[node] + part.cost[node], |next| chain_end[next]);
    }
    let mut order: Vec<_> = table.start.iter().copied().zip(0..).collect();
    order.sort_unstable();
    let mut end = vec![0; part.len()];
    for (at, &(deadline, node)) in order.iter().enumerate() {
        read_ahead(&order, at, |node| {
            let preds = part.preds.of(node).fold(0, |all, pred| all ^ end[pred] ^ clocks.lane(pred) as u64);
            let links = chains.before[node].unwrap_or(0) ^ part.context[node] ^ part.succs.of(node).len();
            preds ^ links as u64 ^ part.cost[node] ^ chain_end[node] ^ chains.next[node].map_or(0, |n| table.start[n])
        });
        if let Some(before) = chains.before[node] {
            lanes[clocks.lane(before)].due.pop();
        }
        let ready = paths::greatest(part.preds.of(node).map(|pred| end[pred]));
        let trouble = |&lane: &usize| {
            let waits = part.preds.of(node).filter(|&pred| !clocks.knows(lane, pred)).count();
            let start = lanes[lane].free.max(ready);
            // In half waits: a chain that is pushed off its lane costs a wait, and one that is interleaved may.
            let in_the_way = match lanes[lane].due.peek() {
                Some(&Reverse(due)) if due < start + part.cost[node] => 2,
                Some(&Reverse(due)) if due < chain_end[node] => 1,
                _ => 0,
            };
            // Costs are guesses, so behind an unrelated node it is safest on the lane that has been idle longest.
            let unrelated = lanes[lane].last.is_some_and(|last| !ancestry.precedes(last, node));
            let risk = if unrelated { lanes[lane].free } else { 0 };
            (if aim == Aim::FewWaits { 0 } else { risk }, 2 * waits + in_the_way, start, risk)
        };
        let own = first_lane[part.context[node]]..first_lane[part.context[node] + 1];
        let lane = own.clone().filter(|&lane| lanes[lane].free <= deadline).min_by_key(trouble).unwrap_or(own.start);
        clocks.place(node, lane);
        end[node] = lanes[lane].free.max(ready) + part.cost[node];
        (lanes[lane].last, lanes[lane].free) = (Some(node), end[node]);
        lanes[lane].due.extend(chains.next[node].map(|next| Reverse(table.start[next])));
    }
    let (lane, waits) = clocks.finish();
    Assignment { lane, waits, end }
}
