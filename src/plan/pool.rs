//! List scheduling onto a limited number of lanes.

use std::cmp::Reverse;

use super::part::Part;

/// Each node's lane, and an order in which to issue the nodes.
pub(super) fn assign(part: &Part, limit: usize) -> (Vec<usize>, Vec<usize>) {
    let mut order: Vec<_> = (0..part.len()).collect();
    order.sort_by_key(|&node| Reverse(part.rank[node]));
    let (mut lane, mut end) = (vec![0; part.len()], vec![0; part.len()]);
    let mut free = vec![0; limit * part.contexts.len()];
    for &node in &order {
        let ready = part.preds.of(node).map(|pred| end[pred]).max().unwrap_or(0);
        let lanes = limit * part.context[node]..limit * (part.context[node] + 1);
        lane[node] = lanes.min_by_key(|&lane| (free[lane].max(ready), Reverse(free[lane]))).unwrap_or_default();
        end[node] = free[lane[node]].max(ready) + part.cost[node];
        free[lane[node]] = end[node];
    }
    order.sort_by_key(|&node| end[node] - part.cost[node]);
    (lane, order)
}
