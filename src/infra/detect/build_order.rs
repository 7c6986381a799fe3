//! Sorts services topologically by their dependencies.

use std::collections::HashMap;

use super::profile::DetectedService;
use crate::base::graph::{build_graph, list_post_order};

/// Sorts `services` so that each follows its dependencies, and otherwise keeps the input order.
///
/// Test-only dependencies can form a cycle. Its back edge is ignored.
pub(super) fn sort_by_dependencies(services: Vec<DetectedService>) -> Vec<DetectedService> {
    let paths = services.iter().enumerate().rev();
    let indexes: HashMap<_, _> = paths
        .map(|(index, service)| (&service.path, index))
        .collect();
    let edges = services.iter().enumerate().flat_map(|(index, service)| {
        let dependencies = service
            .depends_on
            .iter()
            .filter_map(|path| indexes.get(&path.value));
        dependencies.map(move |&dependency| (index, dependency))
    });
    let order = list_post_order(&build_graph(services.len(), edges), 0..services.len());
    let mut services: Vec<_> = services.into_iter().map(Some).collect();
    order
        .into_iter()
        .filter_map(|index| services[index].take())
        .collect()
}
