//! DOT statements into nodes and edges, in one pass and with no syntax tree, so that memory follows the graph's size.

use std::borrow::Cow;
use std::collections::HashMap;

use super::tokens::{Token, Tokens};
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
    /// Outermost subgraphs by label.
    pub clusters: HashMap<Cow<'a, str>, u32>,
    pub invisible_edges: usize,
}

pub(super) struct Node<'a> {
    pub id: Cow<'a, str>,
    pub at: usize,
    pub label: Option<Label<'a>>,
    pub is_record: bool,
    /// The outermost subgraph that it was first named in.
    pub cluster: Option<u32>,
}

#[derive(Clone)]
pub(super) struct Label<'a> {
    pub text: Cow<'a, str>,
    pub is_html: bool,
}

impl Drawing<'_> {
    /// Adds an edge from each of `tails` to each of `heads`.
    pub fn connect(&mut self, tails: &[u32], heads: &[u32], at: usize) -> Result<(), Mistake> {
        if tails.len().saturating_mul(heads.len()) > EDGES - self.edges.len() {
            return Err(Mistake::new(at, limits::too_many("edges", EDGES)));
        }
        self.edges.extend(tails.iter().flat_map(|&tail| heads.iter().map(move |&head| (tail, head))));
        Ok(())
    }
}

pub(super) fn drawing(text: &str) -> Result<Drawing<'_>, Mistake> {
    let mut tokens = Tokens::new(text)?;
    tokens.eat("strict")?;
    if tokens.is_at("graph") {
        return Err(Mistake::new(tokens.at, "the edges of a `graph` have no direction; use `digraph` and `->`"));
    }
    tokens.expect("digraph")?;
    let name = if tokens.is_at("{") { None } else { Some(tokens.name()?) };
    let drawing = Drawing { name, ..Drawing::default() };
    let mut parser = Parser { tokens, drawing, by_id: HashMap::new(), mentions: Vec::new(), outermost: 0 };
    parser.block(Style::default(), 0)?;
    parser.tokens.eat(";")?;
    match parser.tokens.token {
        Token::End => Ok(parser.drawing),
        _ => Err(parser.tokens.unexpected("the end of the file, which holds one graph")),
    }
}

/// The attributes that change the graph's meaning or its names, and that later statements inherit.
#[derive(Clone, Copy, Default)]
struct Style {
    is_record: bool,
    /// The edge only steers the layout.
    invisible: bool,
    /// The arrow is drawn at the tail.
    backwards: bool,
}

struct Parser<'a> {
    tokens: Tokens<'a>,
    drawing: Drawing<'a>,
    by_id: HashMap<Cow<'a, str>, u32>,
    /// The nodes named so far in the outermost statement. A subgraph's members are a run of these.
    mentions: Vec<u32>,
    /// How many outermost subgraphs have begun.
    outermost: u32,
}

impl<'a> Parser<'a> {
    fn block(&mut self, mut style: Style, depth: usize) -> Result<(), Mistake> {
        if depth == limits::NESTING {
            return Err(Mistake::new(self.tokens.at, limits::too_deep()));
        }
        self.tokens.expect("{")?;
        self.outermost += u32::from(depth == 1);
        while !self.tokens.eat("}")? {
            if self.tokens.token == Token::End {
                return Err(self.tokens.unexpected("`}`"));
            } else if self.tokens.eat("node")? {
                style.is_record = self.attributes(style)?.0.is_record;
            } else if self.tokens.eat("edge")? {
                style = Style { is_record: style.is_record, ..self.attributes(style)?.0 };
            } else if self.tokens.eat("graph")? {
                let label = self.attributes(style)?.1;
                self.label_cluster(label.map(|label| label.text), depth);
            } else if !self.tokens.eat(";")? {
                self.statement(style, depth)?;
            }
            if depth == 0 {
                self.mentions.clear();
            }
        }
        Ok(())
    }

    /// `key = value`, a node, a subgraph, or a chain of edges between those.
    fn statement(&mut self, style: Style, depth: usize) -> Result<(), Mistake> {
        let (at, mut starts) = (self.tokens.at, vec![self.mentions.len()]);
        let is_subgraph = self.is_at_subgraph();
        if is_subgraph {
            self.subgraph(style, depth)?;
        } else {
            let first = self.tokens.name()?;
            if self.tokens.eat("=")? {
                let value = self.tokens.name()?;
                self.label_cluster((first == "label").then_some(value), depth);
                return Ok(());
            }
            self.nodes(first, at, style, depth)?;
        }
        while self.tokens.eat("->")? {
            starts.push(self.mentions.len());
            let at = self.tokens.at;
            if starts.len() > EDGES {
                return Err(Mistake::new(at, limits::too_many("edges", EDGES)));
            } else if self.is_at_subgraph() {
                self.subgraph(style, depth)?;
            } else {
                let first = self.tokens.name()?;
                self.nodes(first, at, style, depth)?;
            }
        }
        if self.tokens.is_at("--") {
            return Err(Mistake::new(self.tokens.at, "`--` has no direction; use `->`"));
        }
        let (own, label) = self.attributes(style)?;
        if starts.len() > 1 {
            starts.push(self.mentions.len());
            return self.edges(&starts, own, at);
        }
        // A label is not copied to each node of a list: that could take the square of the file's size.
        if let (&[index], false) = (&self.mentions[starts[0]..], is_subgraph) {
            let node = &mut self.drawing.nodes[index as usize];
            node.label = label.or(node.label.take());
            node.is_record = if own.is_record == style.is_record { node.is_record } else { own.is_record };
        }
        Ok(())
    }

    fn is_at_subgraph(&self) -> bool {
        self.tokens.is_at("subgraph") || self.tokens.is_at("{")
    }

    fn subgraph(&mut self, style: Style, depth: usize) -> Result<(), Mistake> {
        if self.tokens.eat("subgraph")? && !self.tokens.is_at("{") {
            self.tokens.name()?;
        }
        self.block(style, depth + 1)
    }

    /// One node or several with commas between, each perhaps with a port. The first one's name has been read.
    fn nodes(&mut self, mut id: Cow<'a, str>, mut at: usize, style: Style, depth: usize) -> Result<(), Mistake> {
        loop {
            let index = match self.by_id.get(&id) {
                _ if self.mentions.len() == EDGES => return Err(Mistake::new(at, limits::too_many("edges", EDGES))),
                Some(&index) => index,
                None if self.by_id.len() == TASKS => return Err(Mistake::new(at, limits::too_many("tasks", TASKS))),
                None => {
                    let (index, cluster) = (self.by_id.len() as u32, (depth > 0).then_some(self.outermost));
                    self.by_id.insert(id.clone(), index);
                    self.drawing.nodes.push(Node { id, at, label: None, is_record: style.is_record, cluster });
                    index
                }
            };
            self.mentions.push(index);
            while self.tokens.eat(":")? {
                self.tokens.name()?;
            }
            if !self.tokens.eat(",")? {
                return Ok(());
            }
            (at, id) = (self.tokens.at, self.tokens.name()?);
        }
    }

    /// `starts` cuts the mentions into the groups that the arrows stand between.
    fn edges(&mut self, starts: &[usize], style: Style, at: usize) -> Result<(), Mistake> {
        if style.invisible {
            self.drawing.invisible_edges += starts.len() - 2;
            return Ok(());
        }
        starts.windows(3).try_for_each(|cuts| {
            let [tails, heads] = [cuts[0]..cuts[1], cuts[1]..cuts[2]].map(|group| {
                let mut nodes = self.mentions[group].to_vec();
                nodes.sort_unstable();
                nodes.dedup();
                nodes
            });
            let (tails, heads) = if style.backwards { (heads, tails) } else { (tails, heads) };
            self.drawing.connect(&tails, &heads, at)
        })
    }

    /// Any number of `[key = value, ...]`.
    fn attributes(&mut self, mut style: Style) -> Result<(Style, Option<Label<'a>>), Mistake> {
        let mut label = None;
        while self.tokens.eat("[")? {
            while !self.tokens.eat("]")? {
                let key = self.tokens.name()?;
                self.tokens.expect("=")?;
                let is_html = matches!(self.tokens.token, Token::Html(_));
                let value = self.tokens.name()?;
                match &*key {
                    "label" => label = Some(Label { text: value, is_html }),
                    "shape" => style.is_record = value.ends_with("record"),
                    "style" => style.invisible = value.contains("invis"),
                    "dir" => style.backwards = value == "back",
                    _ => {}
                }
                let _ = self.tokens.eat(",")? || self.tokens.eat(";")?;
            }
        }
        Ok((style, label))
    }

    fn label_cluster(&mut self, label: Option<Cow<'a, str>>, depth: usize) {
        if let Some(label) = label.filter(|_| depth == 1 && self.drawing.clusters.len() < TASKS) {
            self.drawing.clusters.entry(label).or_insert(self.outermost);
        }
    }
}
