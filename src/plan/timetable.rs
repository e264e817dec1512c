//! Start times that keep at most so many of a context's nodes running at once, and end early.
//!
//! Lanes have no identity here: a context is one resource with a capacity. A pass takes the nodes in some order and
//! starts each at the first time that has room for it, which from the order by rank is HEFT with insertion (Topcuoglu
//! et al., 2002), less its fragmentation. Passes then alternate in direction, each taking the nodes in the order that
//! the last one left them, which closes gaps; and small parts go on from shaken copies of the best order. The effort
//! follows from the part's size alone, so the result is the same on every machine.

use super::ancestry::EXACT_NODES;
use super::part::{Part, Ticks, read_ahead};
use super::paths;
use crate::dag::Adjacency;

/// A start for each node, counted from the beginning or, in a backward pass, from the end.
#[derive(Clone)]
pub(super) struct Timetable {
    pub start: Vec<Ticks>,
    pub length: Ticks,
    backward: bool,
}

impl Timetable {
    /// When each node starts if time runs the other way.
    fn mirrored(&self, part: &Part) -> Self {
        let start = self.start.iter().zip(&part.cost).map(|(start, cost)| self.length - start - cost).collect();
        Self { start, length: self.length, backward: !self.backward }
    }
}

/// The best timetables found, in forward time: one with every node late, and one with every node early.
pub(super) fn search(part: &Part, capacity: &[usize]) -> [Timetable; 2] {
    /// Nodes and edges that the passes over a small part may visit in all.
    const EFFORT: usize = 40_000;
    const MOST_PASSES: usize = 400;
    let rest = (EFFORT / (part.len() + part.preds.edges())).min(MOST_PASSES);
    let mut search = Search { part, capacity, passes: 0, good_enough: good_enough(part, capacity), order: Vec::new() };

    let critical_path = paths::greatest(part.rank.iter().copied());
    let latest: Vec<_> = part.rank.iter().map(|rank| critical_path - rank).collect();
    let mut best = search.descend(&latest, false);
    if best[1].length > search.good_enough && part.len() <= EXACT_NODES {
        let end = paths::longest(&part.preds, 0..part.len(), |node| part.cost[node]);
        let other = search.descend(&end.iter().map(|end| critical_path - end).collect::<Vec<_>>(), true);
        best = std::cmp::min_by_key(best, other, |found| found[1].length);
    }
    let mut rng = fastrand::Rng::with_seed(0);
    let mean_cost = part.cost.iter().sum::<Ticks>() / part.len() as Ticks;
    while best[1].length > search.good_enough && search.passes < rest {
        let (from, spread) = (&best[rng.usize(..2)], mean_cost << rng.u32(..4));
        let mut keys = from.start.clone();
        let links = search.links(from.backward);
        for node in (0..part.len()).map(|at| if from.backward { part.len() - 1 - at } else { at }) {
            keys[node] = links.of(node).map(|other| keys[other] + 1).fold(keys[node] + rng.u64(..=spread), Ticks::max);
        }
        // A tie moves on, which is how the search crosses plateaus.
        best = std::cmp::min_by_key(search.descend(&keys, from.backward), best, |found| found[1].length);
    }
    best.sort_by_key(|table| !table.backward);
    let [late, early] = best;
    [late.mirrored(part), early]
}

/// A length so near to a lower bound that searching on is not worth the time.
fn good_enough(part: &Part, capacity: &[usize]) -> Ticks {
    let mut work = vec![0; capacity.len()];
    part.context.iter().zip(&part.cost).for_each(|(&context, cost)| work[context] += cost);
    let shares = work.iter().zip(capacity).map(|(work, &capacity)| work / capacity as Ticks);
    let bound = paths::greatest(shares.chain(part.rank.iter().copied()));
    bound + bound / 1024
}

struct Search<'a> {
    part: &'a Part,
    capacity: &'a [usize],
    passes: usize,
    good_enough: Ticks,
    order: Vec<(Ticks, usize)>,
}

impl<'a> Search<'a> {
    fn links(&self, backward: bool) -> &'a Adjacency {
        if backward { &self.part.succs } else { &self.part.preds }
    }

    /// Passes to and fro while that helps. Returns the last two, the shorter second.
    fn descend(&mut self, keys: &[Ticks], backward: bool) -> [Timetable; 2] {
        let most_turns = if self.part.len() <= EXACT_NODES { 4 } else { 1 };
        let (mut last, mut turns) = (self.pass(keys, backward), 0);
        loop {
            let next = self.pass(&last.mirrored(self.part).start, !last.backward);
            turns += 1;
            if next.length >= last.length {
                return [next, last];
            }
            if next.length <= self.good_enough || turns == most_turns {
                return [last, next];
            }
            last = next;
        }
    }

    /// Places the nodes in the order of `keys`, which must grow along every edge.
    fn pass(&mut self, keys: &[Ticks], backward: bool) -> Timetable {
        let (part, links) = (self.part, self.links(backward));
        self.passes += 1;
        self.order.clear();
        self.order.extend(keys.iter().copied().zip(0..));
        self.order.sort_unstable();
        let mut loads: Vec<_> = self.capacity.iter().map(|&room| Load { spans: vec![(0, room)] }).collect();
        let mut end = vec![0; part.len()];
        for (at, &(_, node)) in self.order.iter().enumerate() {
            let ready = |node: usize| paths::greatest(links.of(node).map(|other| end[other]));
            read_ahead(&self.order, at, |node| ready(node) + part.cost[node] + part.context[node] as Ticks);
            end[node] = loads[part.context[node]].book(ready(node), part.cost[node]) + part.cost[node];
        }
        let length = paths::greatest(end.iter().copied());
        let start = end.into_iter().zip(&part.cost).map(|(end, cost)| end - cost).collect();
        Timetable { start, length, backward }
    }
}

/// How many more nodes a context has room for, over time.
struct Load {
    /// Each span's start and room. The last has no end, and all the room.
    spans: Vec<(Ticks, usize)>,
}

impl Load {
    /// Past this many spans the oldest count as full, which bounds the cost of a booking.
    const LONGEST: usize = 256;

    /// Takes room for `cost` at the first time from `ready` that has it.
    fn book(&mut self, ready: Ticks, cost: Ticks) -> Ticks {
        let spans = &mut self.spans;
        // Most bookings are near the end.
        let near = spans.len().saturating_sub(16);
        let mut first = if spans[near].0 <= ready {
            near + spans[near + 1..].iter().filter(|span| span.0 <= ready).count()
        } else {
            spans[..near].partition_point(|span| span.0 <= ready) - 1
        };
        let (mut start, mut past) = (ready, first);
        while let Some(&(_, room)) = spans.get(past).filter(|span| span.0 < start + cost) {
            past += 1;
            if room == 0 {
                (first, start) = (past, spans[past].0);
            }
        }
        if spans.get(past).is_none_or(|span| span.0 > start + cost) {
            spans.insert(past, (start + cost, spans[past - 1].1));
        }
        if spans[first].0 < start {
            spans.insert(first + 1, (start, spans[first].1));
            (first, past) = (first + 1, past + 1);
        }
        spans[first..past].iter_mut().for_each(|span| span.1 -= 1);
        for edge in [past, first] {
            if edge > 0 && spans[edge].1 == spans[edge - 1].1 {
                spans.remove(edge);
            }
        }
        if spans.len() > Self::LONGEST {
            spans.drain(1..Self::LONGEST / 2);
            spans[0].1 = 0;
        }
        start
    }
}
