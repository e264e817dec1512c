//! The waits that a choice of lanes needs, by vector clocks.
//!
//! An edge gets a wait only if no other way through the lanes and the waits leads along it. What is left is the
//! transitive reduction of the edges and the lanes together, so no wait can be taken out.

use std::cmp::Reverse;
use std::rc::Rc;

use super::part::Part;
use crate::dag::Adjacency;
use crate::dag::model::TaskId;

pub(super) struct Clocks<'a> {
    part: &'a Part,
    /// For each lane, the place of the last node of each other lane that it knows to have ended.
    known: Vec<Rc<[u32]>>,
    nodes: Vec<Placed>,
    placed: u32,
    waits: Vec<(TaskId, TaskId)>,
    scratch: Vec<usize>,
}

#[derive(Clone, Default)]
struct Placed {
    lane: usize,
    /// In the order of placing, from 1.
    place: u32,
    /// What its lane knew, kept for as long as it has successors to place.
    known: Option<Rc<[u32]>>,
    successors: u32,
}

impl<'a> Clocks<'a> {
    pub fn new(part: &'a Part, lanes: usize) -> Self {
        let (known, nodes) = (vec![vec![0; lanes].into(); lanes], vec![Placed::default(); part.len()]);
        Self { part, known, nodes, placed: 0, waits: Vec::new(), scratch: Vec::new() }
    }

    pub fn lane(&self, node: usize) -> usize {
        self.nodes[node].lane
    }

    /// Whether the next node on `lane` is sure to start after `node` has ended.
    pub fn knows(&self, lane: usize, node: usize) -> bool {
        let node = &self.nodes[node];
        node.lane == lane || self.known[lane][node.lane] >= node.place
    }

    /// Puts `node` next on `lane`. Its predecessors have all been placed.
    pub fn place(&mut self, node: usize, lane: usize) {
        let mut preds = std::mem::take(&mut self.scratch);
        preds.extend(self.part.preds.of(node));
        // Latest first: only a later one can imply an earlier one.
        preds.sort_unstable_by_key(|&pred| Reverse(self.nodes[pred].place));
        for pred in preds.drain(..) {
            let must_wait = !self.knows(lane, pred);
            let theirs = &mut self.nodes[pred];
            if must_wait {
                let ours = Rc::make_mut(&mut self.known[lane]);
                let pairs = ours.iter_mut().zip(theirs.known.as_deref().unwrap_or_default());
                pairs.for_each(|(ours, theirs)| *ours = (*ours).max(*theirs));
                ours[theirs.lane] = theirs.place;
                self.waits.push((TaskId::new(node), TaskId::new(pred)));
            }
            theirs.successors -= 1;
            theirs.known.take_if(|_| theirs.successors == 0);
        }
        self.scratch = preds;
        self.placed += 1;
        let successors = self.part.succs.of(node).len() as u32;
        let known = (successors > 0).then(|| Rc::clone(&self.known[lane]));
        self.nodes[node] = Placed { lane, place: self.placed, known, successors };
    }

    /// Each node's lane, and the nodes that it waits for.
    pub fn finish(self) -> (Vec<usize>, Adjacency) {
        (self.nodes.iter().map(|node| node.lane).collect(), Adjacency::new(self.part.len(), self.waits))
    }
}
