//! DOT statements into nodes and edges, in one pass and with no syntax tree, so that memory follows the graph's size.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Range;

use super::drawing::{Drawing, Label, Node};
use super::tokens::{Token, Tokens};
use crate::dag::limits::{EDGES, TASKS};
use crate::format::limits;
use crate::format::mistakes::Mistake;

pub(super) fn drawing(text: &str) -> Result<Drawing<'_>, Mistake> {
    let mut tokens = Tokens::new(text)?;
    let is_strict = tokens.eat("strict")?;
    if tokens.is_at("graph") {
        return Err(Mistake::new(tokens.at, "the edges of a `graph` have no direction; use `digraph` and `->`"));
    }
    tokens.expect("digraph")?;
    let mut drawing = Drawing::default();
    drawing.is_strict = is_strict;
    drawing.name = if tokens.is_at("{") { None } else { Some(tokens.name()?) };
    let mut parser = Parser {
        tokens,
        drawing,
        by_id: HashMap::new(),
        mentions: Vec::new(),
        mentions_kept: 0,
        named: HashMap::new(),
        subgraphs: Vec::new(),
        graphs: 0,
    };
    parser.block(Scope::default(), Style::default())?;
    parser.tokens.eat(";")?;
    parser.drawing.lookalike = parser.tokens.lookalike;
    match parser.tokens.token {
        Token::End => Ok(parser.drawing),
        _ => Err(parser.tokens.unexpected("the end of the file, which holds one graph")),
    }
}

/// The attributes that change the graph's meaning or its names, as far as they have been given.
#[derive(Clone, Copy, Default)]
struct Style {
    is_record: Option<bool>,
    /// The edge only steers the layout.
    invisible: Option<bool>,
    /// The arrow is drawn at the tail.
    backwards: Option<bool>,
}

impl Style {
    fn or(self, inherited: Self) -> Self {
        Self {
            is_record: self.is_record.or(inherited.is_record),
            invisible: self.invisible.or(inherited.invisible),
            backwards: self.backwards.or(inherited.backwards),
        }
    }
}

/// The graph or subgraph that a statement stands in.
#[derive(Clone, Copy, Default)]
struct Scope {
    /// Its number; 0 for the whole graph.
    graph: u32,
    depth: usize,
    /// The number of the outermost subgraph around the statement.
    cluster: Option<u32>,
    style: Style,
}

/// A subgraph with a name. As in Graphviz, that name opens it again, within the same parent.
#[derive(Default)]
struct Subgraph {
    graph: u32,
    /// The defaults that its own `node` and `edge` statements have set.
    style: Style,
    /// Its nodes, sorted, but for those that are only in `mentions` so far.
    members: Vec<u32>,
    mentions: Vec<Range<usize>>,
}

/// What stands on one side of an arrow.
#[derive(Clone)]
enum Group {
    Mentions(Range<usize>),
    Subgraph(usize),
}

struct Parser<'a> {
    tokens: Tokens<'a>,
    drawing: Drawing<'a>,
    by_id: HashMap<Cow<'a, str>, u32>,
    /// The nodes in the order named. The body of a subgraph is a run of these.
    mentions: Vec<u32>,
    /// Named subgraphs refer to so many of them. The rest go when their outermost statement ends.
    mentions_kept: usize,
    /// Indices in `subgraphs`, by the parent's number and the name.
    named: HashMap<(u32, Cow<'a, str>), usize>,
    subgraphs: Vec<Subgraph>,
    /// How many subgraphs have been numbered.
    graphs: u32,
}

impl<'a> Parser<'a> {
    /// `{ statements }`. It takes and gives the defaults that the graph has set for itself.
    fn block(&mut self, outer: Scope, mut own: Style) -> Result<Style, Mistake> {
        if outer.depth == limits::NESTING {
            return Err(Mistake::new(self.tokens.at, limits::too_deep()));
        }
        self.tokens.expect("{")?;
        while !self.tokens.eat("}")? {
            let scope = Scope { style: own.or(outer.style), ..outer };
            if self.tokens.token == Token::End {
                return Err(self.tokens.unexpected("`}`"));
            } else if self.tokens.eat("node")? {
                own.is_record = self.attributes()?.0.is_record.or(own.is_record);
            } else if self.tokens.eat("edge")? {
                own = Style { is_record: None, ..self.attributes()?.0 }.or(own);
            } else if self.tokens.eat("graph")? {
                let label = self.attributes()?.1;
                self.label_cluster(label.map(|label| label.text), scope);
            } else if !self.tokens.eat(";")? {
                self.statement(scope)?;
            }
            if scope.depth == 0 {
                self.mentions.truncate(self.mentions_kept);
            }
        }
        Ok(own)
    }

    /// `key = value`, a node, a subgraph, or a chain of edges between those.
    fn statement(&mut self, scope: Scope) -> Result<(), Mistake> {
        let (at, is_subgraph) = (self.tokens.at, self.is_at_subgraph());
        let mut groups = vec![if is_subgraph {
            self.subgraph(scope)?
        } else {
            let first = self.tokens.name()?;
            if self.tokens.eat("=")? {
                let value = self.tokens.name()?;
                self.label_cluster((first == "label").then_some(value), scope);
                return Ok(());
            }
            self.nodes(first, at, scope)?
        }];
        while self.tokens.eat("->")? {
            let at = self.tokens.at;
            if groups.len() > EDGES {
                return Err(Mistake::new(at, limits::too_many("edges", EDGES)));
            } else if self.is_at_subgraph() {
                groups.push(self.subgraph(scope)?);
            } else {
                let first = self.tokens.name()?;
                groups.push(self.nodes(first, at, scope)?);
            }
        }
        if self.tokens.is_at("--") {
            return Err(Mistake::new(self.tokens.at, "`--` has no direction; use `->`"));
        }
        let (own, label) = self.attributes()?;
        match &groups[..] {
            // A label is not copied to each node of a list: that could take the square of the file's size.
            [Group::Mentions(one)] if one.len() == 1 && !is_subgraph => {
                let node = &mut self.drawing.nodes[self.mentions[one.start] as usize];
                node.label = label.or(node.label.take());
                node.is_record = own.is_record.unwrap_or(node.is_record);
                Ok(())
            }
            _ => self.edges(&groups, own.or(scope.style), at),
        }
    }

    fn is_at_subgraph(&self) -> bool {
        self.tokens.is_at("subgraph") || self.tokens.is_at("{")
    }

    fn subgraph(&mut self, parent: Scope) -> Result<Group, Mistake> {
        let (at, start) = (self.tokens.at, self.mentions.len());
        let name =
            if self.tokens.eat("subgraph")? && !self.tokens.is_at("{") { Some(self.tokens.name()?) } else { None };
        let within =
            |graph| Scope { graph, depth: parent.depth + 1, cluster: parent.cluster.or(Some(graph)), ..parent };
        self.graphs += 1;
        let Some(name) = name else {
            self.block(within(self.graphs), Style::default())?;
            return Ok(Group::Mentions(start..self.mentions.len()));
        };
        let index = *self.named.entry((parent.graph, name)).or_insert(self.subgraphs.len());
        if index == TASKS {
            return Err(Mistake::new(at, limits::too_many("named subgraphs", TASKS)));
        } else if index == self.subgraphs.len() {
            self.subgraphs.push(Subgraph { graph: self.graphs, ..Subgraph::default() });
        }
        let style = self.block(within(self.subgraphs[index].graph), self.subgraphs[index].style)?;
        let (subgraph, body) = (&mut self.subgraphs[index], start..self.mentions.len());
        subgraph.style = style;
        if !body.is_empty() {
            self.mentions_kept = body.end;
            subgraph.mentions.push(body);
        }
        Ok(Group::Subgraph(index))
    }

    /// One node or several with commas between, each perhaps with a port. The first one's name has been read.
    fn nodes(&mut self, mut id: Cow<'a, str>, mut at: usize, scope: Scope) -> Result<Group, Mistake> {
        let start = self.mentions.len();
        loop {
            let index = match self.by_id.get(&id) {
                _ if self.mentions.len() == 2 * EDGES => {
                    return Err(Mistake::new(at, limits::too_many("edges", EDGES)));
                }
                Some(&index) => index,
                None => {
                    let (is_record, cluster) = (scope.style.is_record == Some(true), scope.cluster);
                    let index = self.drawing.add(Node { id: id.clone(), at, is_record, cluster, ..Node::default() })?;
                    *self.by_id.entry(id).or_insert(index)
                }
            };
            self.mentions.push(index);
            while self.tokens.eat(":")? {
                self.tokens.name()?;
            }
            if !self.tokens.eat(",")? {
                return Ok(Group::Mentions(start..self.mentions.len()));
            }
            (at, id) = (self.tokens.at, self.tokens.name()?);
        }
    }

    /// The arrows between each group and the next.
    fn edges(&mut self, groups: &[Group], style: Style, at: usize) -> Result<(), Mistake> {
        if style.invisible == Some(true) {
            self.drawing.invisible_edges += groups.len() - 1;
            return Ok(());
        }
        for sides in groups.windows(2) {
            // Listing a large subgraph for no edge would take time that the limit on edges does not bound.
            if sides.iter().any(|side| self.is_empty(side)) {
                continue;
            }
            let (tails, heads) = (self.members(&sides[0]), self.members(&sides[1]));
            let (tails, heads) = if style.backwards == Some(true) { (heads, tails) } else { (tails, heads) };
            self.drawing.has_backward_edges |= style.backwards == Some(true);
            self.drawing.connect(&tails, &heads, at)?;
        }
        Ok(())
    }

    fn is_empty(&self, group: &Group) -> bool {
        match group {
            Group::Mentions(range) => range.is_empty(),
            &Group::Subgraph(at) => self.subgraphs[at].members.is_empty() && self.subgraphs[at].mentions.is_empty(),
        }
    }

    /// Each once.
    fn members(&mut self, group: &Group) -> Vec<u32> {
        let distinct = |mut nodes: Vec<u32>| {
            nodes.sort();
            nodes.dedup();
            nodes
        };
        match group {
            Group::Mentions(range) => distinct(self.mentions[range.clone()].to_vec()),
            &Group::Subgraph(at) => {
                let Subgraph { members, mentions, .. } = &mut self.subgraphs[at];
                members.extend(mentions.drain(..).flat_map(|body| &self.mentions[body]));
                *members = distinct(std::mem::take(members));
                members.clone()
            }
        }
    }

    /// Any number of `[key = value, ...]`.
    fn attributes(&mut self) -> Result<(Style, Option<Label<'a>>), Mistake> {
        let (mut style, mut label) = (Style::default(), None);
        while self.tokens.eat("[")? {
            while !self.tokens.eat("]")? {
                let key = self.tokens.name()?;
                self.tokens.expect("=")?;
                let is_html = matches!(self.tokens.token, Token::Html(_));
                let value = self.tokens.name()?;
                match &*key {
                    "label" => label = Some(Label { text: value, is_html }),
                    "shape" => style.is_record = Some(value.ends_with("record")),
                    "style" => style.invisible = Some(value.contains("invis")),
                    "dir" => style.backwards = Some(value == "back"),
                    _ => {}
                }
                let _ = self.tokens.eat(",")? || self.tokens.eat(";")?;
            }
        }
        Ok((style, label))
    }

    fn label_cluster(&mut self, label: Option<Cow<'a, str>>, scope: Scope) {
        if let Some(label) = label.filter(|_| scope.depth == 1 && self.drawing.clusters.len() < TASKS) {
            self.drawing.clusters.entry(label).or_insert(scope.graph);
        }
    }
}
