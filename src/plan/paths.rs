//! Longest paths.

use std::ops::Add;

use crate::dag::Adjacency;

/// For each node, the heaviest path that ends with it. `order` visits each node after all of its `links`.
///
/// With predecessors that is the node's earliest end; with successors, its distance to the end, or rank.
pub(super) fn longest<T: Copy + Default + PartialOrd + Add<Output = T>>(
    links: &Adjacency,
    order: impl Iterator<Item = usize>,
    weight: impl Fn(usize) -> T,
) -> Vec<T> {
    let mut length = vec![T::default(); links.len()];
    for node in order {
        length[node] = greatest(links.of(node).map(|other| length[other])) + weight(node);
    }
    length
}

/// The greatest of `values`, or zero.
pub(super) fn greatest<T: Default + PartialOrd>(values: impl IntoIterator<Item = T>) -> T {
    values.into_iter().fold(T::default(), |most, value| if value > most { value } else { most })
}

/// A cost that makes paths without any still count by their number of nodes.
pub(super) fn never_zero(cost_us: f64) -> f64 {
    cost_us.max(1e-9)
}
