//! Which waits can never end, and the cycles among them.
//!
//! A wait that any of several threads can end is stuck only if all of them are. A process stands between
//! a waiter and its threads, so that the graph stays small where thousands wait for thousands.

use std::collections::VecDeque;

use petgraph::Direction::Incoming;
use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};
use rustc_hash::{FxHashMap, FxHashSet};

pub(super) struct Node {
    /// Nothing but the nodes that it points to can end its wait.
    pub depends_on_holders_alone: bool,
    pub is_thread: bool,
}

/// Each node points to those that can end its wait.
pub(super) type WaitGraph = DiGraph<Node, ()>;

/// For each node, whether it is stuck for good.
pub(super) fn stuck(graph: &WaitGraph) -> Vec<bool> {
    let may_be = |node: NodeIndex| {
        graph[node].depends_on_holders_alone && graph.neighbors(node).next().is_some()
    };
    let mut stuck: Vec<_> = graph.node_indices().map(may_be).collect();
    let mut free: Vec<_> = graph.node_indices().filter(|node| !stuck[node.index()]).collect();
    while let Some(node) = free.pop() {
        let waiters = graph.neighbors_directed(node, Incoming);
        free.extend(waiters.filter(|waiter| std::mem::take(&mut stuck[waiter.index()])));
    }
    stuck
}

/// One cycle of threads for each knot of stuck ones. It starts at the knot's first thread.
pub(super) fn cycles(graph: &WaitGraph, stuck: &[bool]) -> Vec<Vec<usize>> {
    let knots = kosaraju_scc(graph).into_iter().filter(|knot| stuck[knot[0].index()]);
    let mut cycles: Vec<_> = knots.filter_map(|knot| cycle(graph, &knot)).collect();
    cycles.sort();
    cycles
}

/// The shortest way from the first thread back to it, through another thread if the knot has one.
fn cycle(graph: &WaitGraph, knot: &[NodeIndex]) -> Option<Vec<usize>> {
    let members: FxHashSet<_> = knot.iter().copied().collect();
    let threads = || knot.iter().copied().filter(|&node| graph[node].is_thread);
    let (start, needs_another) = (threads().min()?, threads().count() > 1);
    // A step is a node, and whether the way to it has passed another thread.
    let (mut came_from, mut queue) = (FxHashMap::default(), VecDeque::from([(start, false)]));
    while let Some(step @ (node, has_another)) = queue.pop_front() {
        for next in graph.neighbors(node).filter(|next| members.contains(next)) {
            if next == start && has_another == needs_another {
                let back = std::iter::successors(Some(step), |step| came_from.get(step).copied());
                let mut way: Vec<_> =
                    back.map(|step| step.0).filter(|&it| graph[it].is_thread).collect();
                way.reverse();
                return Some(way.into_iter().map(NodeIndex::index).collect());
            }
            let onward = (next, has_another || graph[next].is_thread);
            if next != start && !came_from.contains_key(&onward) {
                came_from.insert(onward, step);
                queue.push_back(onward);
            }
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use petgraph::algo::has_path_connecting;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const NODES: usize = 7;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..ProptestConfig::default() })]

        #[test]
        fn a_wait_is_stuck_if_it_leads_to_nobody_who_can_move_and_then_it_leads_to_a_cycle(
            depends in prop::array::uniform7(prop::bool::weighted(0.9)),
            edges in prop::collection::vec((0..NODES as u32, 0..NODES as u32), 0..14),
        ) {
            let mut graph = WaitGraph::default();
            let nodes = depends.map(|it| graph.add_node(Node { depends_on_holders_alone: it, is_thread: true }));
            edges.iter().for_each(|&(from, to)| _ = graph.add_edge(from.into(), to.into(), ()));
            let (stuck, leads) = (stuck(&graph), |from, to| has_path_connecting(&graph, from, to, None));
            let cycles = cycles(&graph, &stuck);
            let can_move = |node: NodeIndex| !depends[node.index()] || graph.neighbors(node).count() == 0;
            for node in nodes {
                let is_stuck = !nodes.iter().any(|&other| can_move(other) && leads(node, other));
                prop_assert_eq!(stuck[node.index()], is_stuck);
                prop_assert!(!is_stuck || cycles.iter().any(|cycle| leads(node, nodes[cycle[0]])));
            }
            for cycle in &cycles {
                for (&member, &next) in cycle.iter().zip(cycle.iter().cycle().skip(1)) {
                    prop_assert!(stuck[member] && graph.contains_edge(nodes[member], nodes[next]));
                }
            }
        }
    }
}
