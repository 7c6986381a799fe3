//! Orderings of a directed graph whose nodes are indices. None of them recurses.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::DfsPostOrder;

/// A directed graph without weights. Node `n` is `NodeIndex::new(n)`.
pub(crate) type IndexGraph = DiGraph<(), ()>;

/// Builds a graph of the nodes `0..node_count` from `(source, target)` pairs.
pub(crate) fn build_graph(
    node_count: usize,
    edges: impl IntoIterator<Item = (usize, usize)>,
) -> IndexGraph {
    let mut graph = IndexGraph::with_capacity(node_count, node_count);
    for _ in 0..node_count {
        graph.add_node(());
    }
    for (source, target) in edges {
        graph.add_edge(NodeIndex::new(source), NodeIndex::new(target), ());
    }
    graph
}

/// Sorts the nodes so that each edge's source precedes its target. Among the ready nodes, the one
/// with the lowest `get_rank` is next, and ties are broken by the lowest index. Nodes that are in a
/// cycle or reachable from one are omitted.
pub(crate) fn sort_nodes_topologically(
    graph: &IndexGraph,
    get_rank: impl Fn(usize) -> usize,
) -> Vec<usize> {
    let mut in_degrees = vec![0_usize; graph.node_count()];
    for edge in graph.raw_edges() {
        in_degrees[edge.target().index()] += 1;
    }
    let mut ready: BinaryHeap<_> = (0..in_degrees.len())
        .filter(|&node| in_degrees[node] == 0)
        .map(|node| Reverse((get_rank(node), node)))
        .collect();
    let mut sorted = Vec::with_capacity(in_degrees.len());
    while let Some(Reverse((_, node))) = ready.pop() {
        sorted.push(node);
        for target in graph.neighbors(NodeIndex::new(node)).map(NodeIndex::index) {
            in_degrees[target] -= 1;
            if in_degrees[target] == 0 {
                ready.push(Reverse((get_rank(target), target)));
            }
        }
    }
    sorted
}

/// Lists the nodes reachable from `roots` in depth-first post-order, so that each edge's target
/// precedes its source. Edges are followed in insertion order, and back edges are ignored.
pub(crate) fn list_post_order(
    graph: &IndexGraph,
    roots: impl IntoIterator<Item = usize>,
) -> Vec<usize> {
    let mut search = DfsPostOrder::empty(graph);
    let mut sorted = Vec::new();
    for root in roots {
        search.move_to(NodeIndex::new(root));
        sorted.extend(std::iter::from_fn(|| search.next(graph)).map(NodeIndex::index));
    }
    sorted
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn topological_sort_prefers_low_rank_and_omits_cycles() {
        let graph = build_graph(6, [(2, 0), (3, 4), (4, 3), (4, 5)]);
        assert_eq!(sort_nodes_topologically(&graph, |_| 0), [1, 2, 0]);
        let rank_one_last = |node| usize::from(node == 1);
        assert_eq!(sort_nodes_topologically(&graph, rank_one_last), [2, 0, 1]);
    }

    #[test]
    fn post_order_follows_insertion_order_and_ignores_back_edges() {
        let graph = build_graph(5, [(0, 2), (0, 1), (2, 0), (2, 3), (1, 3)]);
        assert_eq!(list_post_order(&graph, [0, 1, 4]), [3, 2, 1, 0, 4]);
    }
}
