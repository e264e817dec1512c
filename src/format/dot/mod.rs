//! Importing the shape of a Graphviz DOT file: from CUDA, CUDASTF, Taskflow, or written by hand.

mod drawing;
mod names;
mod nested;
mod parse;
mod tokens;

use super::mistakes::{Mistake, Mistakes};
use crate::dag::model::{Op, TaskDecl, TaskId};
use crate::dag::{Dag, Graph, Space, Spin, Subject};

/// DOT says nothing of time, so every task takes this long.
const TASK_US: f64 = 10.0;

/// The result means nothing unless `mistakes` stays empty.
pub(super) fn dag(text: &str, mistakes: &mut Mistakes) -> Result<Dag, Mistake> {
    let mut drawing = parse::drawing(text)?;
    let distinct = |edges: &mut Vec<(u32, u32)>| {
        edges.sort_unstable();
        edges.dedup();
        edges.len()
    };
    let drawn = distinct(&mut drawing.edges);
    let links = nested::link(&mut drawing)?;
    let added = distinct(&mut drawing.edges) - drawn;

    let mut notes = format!(
        "Imported from DOT. Only the shape came across: each node is a {TASK_US} µs spin, with none of its code, \
         data or timing."
    );
    if links.graphs > 0 {
        notes += &format!(
            " Nested graphs ({}) are linked to the nodes that name them, by {added} edges beyond the {drawn} drawn; \
             each runs once, whatever its loop or condition.",
            links.graphs
        );
    }
    if links.repeats > 0 {
        notes += &format!(" Further uses of the same nested graphs ({}) are single tasks.", links.repeats);
    }
    if drawing.invisible_edges > 0 {
        notes += &format!(" Invisible edges ({}) are left out.", drawing.invisible_edges);
    }
    if drawing.is_strict && (drawing.invisible_edges > 0 || drawing.has_backward_edges) {
        notes +=
            " `strict` is not followed: where an edge is drawn again, each drawing keeps its own `style` and `dir`.";
    }
    let joins = drawing.nodes.iter().filter(|node| node.is_join).count();
    if joins > 0 {
        notes += &format!(" Added joins ({joins}) stand for the edges between large groups of nodes.");
    }
    if let Some((at, char)) = drawing.lookalike {
        let (line, code) = (1 + text[..at].matches('\n').count(), u32::from(char));
        notes += &format!(
            " On line {line}, `{char}` (U+{code:04X}) is read as part of a name, as Graphviz reads it; an edge needs \
             `->`, a quote must be a straight `\"`, and any other mark must be ASCII."
        );
    }

    let mut dag = Dag::new();
    // CUDA calls every graph `dot`.
    dag.name = drawing.name.filter(|name| name != "dot").map(String::from);
    dag.description = Some(notes);
    let op = |node: &drawing::Node<'_>| if node.is_join { Op::Join } else { Op::Spin(Spin::new(TASK_US)) };
    let task = |(name, node)| TaskDecl { op: op(node), ..TaskDecl::new(name) };
    dag.tasks = names::distinct(&drawing.nodes).into_iter().zip(&drawing.nodes).map(task).collect();
    let places: Vec<_> = drawing.nodes.iter().map(|node| node.at).collect();
    drop(drawing.nodes);
    for (tail, head) in drawing.edges {
        dag.tasks[head as usize].after.push(TaskId::new(tail as usize));
    }
    for problem in Graph::or_problems(&dag, Space::DEFAULT).err().unwrap_or_default() {
        let at = if let Subject::Task(id) = problem.subject { places[id.index()] } else { 0 };
        // Its notes give each edge's reason, which is here always that it was drawn.
        mistakes.add(at, || problem.headline(&dag));
    }
    Ok(dag)
}
