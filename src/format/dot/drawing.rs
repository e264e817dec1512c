//! The nodes and edges that a DOT file draws.

use std::borrow::Cow;
use std::collections::HashMap;

use crate::dag::limits::{EDGES, TASKS};
use crate::format::limits;
use crate::format::mistakes::Mistake;

#[derive(Default)]
pub(super) struct Drawing<'a> {
    pub name: Option<Cow<'a, str>>,
    /// In the order first named.
    pub nodes: Vec<Node<'a>>,
    /// Perhaps with repeats.
    pub edges: Vec<(u32, u32)>,
    /// How many edges the file has asked for, which is more than those where a join stands for some.
    pairs: usize,
    /// Outermost subgraphs by label.
    pub clusters: HashMap<Cow<'a, str>, u32>,
    pub invisible_edges: usize,
    pub has_backward_edges: bool,
    pub is_strict: bool,
    /// The first unquoted name with a character that looks like syntax: its place, and that character.
    pub lookalike: Option<(usize, char)>,
}

#[derive(Default)]
pub(super) struct Node<'a> {
    pub id: Cow<'a, str>,
    pub at: usize,
    pub label: Option<Label<'a>>,
    pub is_record: bool,
    /// The file does not name it: it stands for the edges between two large groups.
    pub is_join: bool,
    /// The outermost subgraph that it was first named in.
    pub cluster: Option<u32>,
}

#[derive(Clone)]
pub(super) struct Label<'a> {
    pub text: Cow<'a, str>,
    pub is_html: bool,
}

impl<'a> Drawing<'a> {
    pub fn add(&mut self, node: Node<'a>) -> Result<u32, Mistake> {
        if self.nodes.len() == TASKS {
            return Err(Mistake::new(node.at, limits::too_many("tasks", TASKS)));
        }
        self.nodes.push(node);
        Ok(self.nodes.len() as u32 - 1)
    }

    /// Puts each of `tails` before each of `heads`: by an edge for each pair or, if those are many, through a join.
    pub fn connect(&mut self, tails: &[u32], heads: &[u32], at: usize) -> Result<(), Mistake> {
        const MOST_DIRECT: usize = 10_000;
        let pairs = tails.len().saturating_mul(heads.len());
        self.pairs = self.pairs.saturating_add(pairs);
        if self.pairs > EDGES {
            return Err(Mistake::new(at, limits::too_many("edges", EDGES)));
        }
        if pairs <= MOST_DIRECT.max(4 * (tails.len() + heads.len())) {
            self.edges.extend(tails.iter().flat_map(|&tail| heads.iter().map(move |&head| (tail, head))));
            return Ok(());
        }
        let cluster = self.nodes[tails[0] as usize].cluster;
        let join = self.add(Node { id: "(join)".into(), at, is_join: true, cluster, ..Node::default() })?;
        self.edges.extend(tails.iter().map(|&tail| (tail, join)).chain(heads.iter().map(|&head| (join, head))));
        Ok(())
    }
}
