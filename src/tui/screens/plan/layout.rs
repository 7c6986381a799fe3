//! Layered layout of the task graph. Each layer is a column, from left to right.
//!
//! Tasks with the same set of children share a *net*: one branching edge. Between two columns a row
//! belongs to at most one net, so nets may cross, but merge only at the arrow of a common dependent
//! task. A net that continues past a column keeps its row, called a *lane*.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};

use crate::domain::plan::Graph;

/// The number of cells before a task in which its incoming edges merge into an arrow.
pub(super) const MERGE_WIDTH: i32 = 2;
/// Maximum task count at which tasks are separated by a blank row.
const MAX_SPACED_TASKS: usize = 30;
const MAX_SPACED_TRACKS: usize = 6;

#[derive(Default)]
pub(super) struct GraphLayout {
    pub nodes: Vec<LayoutNode>,
    /// The columns, each with its tasks ordered from top to bottom.
    pub columns: Vec<Column>,
    pub width: i32,
    pub height: i32,
}

#[derive(Clone, Default)]
pub(super) struct LayoutNode {
    pub x: i32,
    pub y: i32,
    pub width: i32,
    pub column: usize,
    /// The id of the outgoing net.
    pub net: Option<usize>,
    /// The direct dependencies after transitive reduction.
    pub parents: Vec<usize>,
    pub children: Vec<usize>,
}

#[derive(Default)]
pub(super) struct Column {
    pub x: i32,
    pub tasks: Vec<usize>,
    /// The edges from the previous column.
    pub bundles: Vec<EdgeBundle>,
}

/// The part of a net between two columns. Every `from` endpoint connects to every `to` endpoint.
#[derive(Default)]
pub(super) struct EdgeBundle {
    pub net: usize,
    /// The x coordinate of the vertical segment.
    pub x: i32,
    pub from: Vec<EdgeEndpoint>,
    pub to: Vec<EdgeEndpoint>,
}

#[derive(Clone, Copy)]
pub(super) struct EdgeEndpoint {
    pub y: i32,
    /// `None` for a lane.
    pub task: Option<usize>,
}

impl GraphLayout {
    /// `widths` holds the label width of each task in cells. Edges between critical tasks have
    /// priority for straight routing.
    pub(super) fn new(graph: &Graph, widths: &[usize], is_critical: &[bool]) -> Self {
        let layers = graph.compute_layers();
        let mut layout = Self {
            nodes: build_nodes(graph, &layers, widths),
            ..Self::default()
        };
        let last_columns = layout.assign_nets();
        for tasks in layers {
            layout.add_column(tasks, &last_columns, is_critical);
        }
        layout.normalize_rows();
        layout
    }

    /// Assigns a net to each task, and returns the last column of each net.
    fn assign_nets(&mut self) -> Vec<usize> {
        let mut nets = HashMap::new();
        let mut last_columns = Vec::new();
        for task in 0..self.nodes.len() {
            let children = self.nodes[task].children.clone();
            let last_column = children.iter().map(|&child| self.nodes[child].column).max();
            self.nodes[task].net = last_column.map(|last_column| {
                *nets.entry(children).or_insert_with(|| {
                    last_columns.push(last_column);
                    last_columns.len() - 1
                })
            });
        }
        last_columns
    }

    /// Returns the nets that leave the last column, from its tasks and its lanes.
    fn collect_outgoing_bundles(&self) -> BTreeMap<usize, EdgeBundle> {
        let mut bundles = BTreeMap::<usize, EdgeBundle>::new();
        let Some(column) = self.columns.last() else {
            return bundles;
        };
        let lanes = column.bundles.iter().flat_map(|bundle| {
            let lanes = bundle.to.iter().filter(|endpoint| endpoint.task.is_none());
            lanes.map(|endpoint| (bundle.net, *endpoint))
        });
        let tasks = column.tasks.iter().filter_map(|&task| {
            let node = &self.nodes[task];
            let task = Some(task);
            Some((node.net?, EdgeEndpoint { y: node.y, task }))
        });
        for (net, endpoint) in lanes.chain(tasks) {
            let bundle = bundles.entry(net).or_default();
            bundle.net = net;
            bundle.from.push(endpoint);
        }
        bundles
    }

    fn add_column(&mut self, mut tasks: Vec<usize>, last_columns: &[usize], is_critical: &[bool]) {
        let mut bundles = self.collect_outgoing_bundles();
        let mut row_allocator = RowAllocator {
            row_nets: HashMap::new(),
            allocated_rows: HashSet::new(),
            gap: i32::from(self.nodes.len() <= MAX_SPACED_TASKS),
        };
        for (&net, bundle) in &mut bundles {
            row_allocator
                .row_nets
                .extend(bundle.from.iter().map(|endpoint| (endpoint.y, net)));
            if last_columns[net] > self.columns.len() {
                let y = bundle.from[0].y;
                bundle.to.push(EdgeEndpoint { y, task: None });
                row_allocator.allocated_rows.insert(y);
            }
        }
        if self.columns.is_empty() {
            tasks.sort_by_key(|&task| {
                self.nodes[task]
                    .children
                    .first()
                    .copied()
                    .unwrap_or(usize::MAX)
            });
            for (index, &task) in (0..).zip(&tasks) {
                self.nodes[task].y = (index - tasks.len() as i32 / 2) * (1 + row_allocator.gap);
            }
        } else {
            tasks
                .sort_by_key(|&task| (!is_critical[task], Reverse(self.nodes[task].parents.len())));
            for &task in &tasks {
                self.position_task(task, &mut bundles, &mut row_allocator, is_critical);
            }
            tasks.sort_by_key(|&task| self.nodes[task].y);
        }
        let mut bundles = Vec::from_iter(bundles.into_values());
        let x = if bundles.is_empty() {
            0
        } else {
            assign_tracks(&mut bundles, self.width + 1) + MERGE_WIDTH
        };
        for &task in &tasks {
            self.nodes[task].x = x;
            self.width = self.width.max(x + self.nodes[task].width);
        }
        self.columns.push(Column { x, tasks, bundles });
    }

    /// Allocates one row per incoming net of `task`, and positions its label on one of those rows.
    fn position_task(
        &mut self,
        task: usize,
        bundles: &mut BTreeMap<usize, EdgeBundle>,
        row_allocator: &mut RowAllocator,
        is_critical: &[bool],
    ) {
        let mut parents = self.nodes[task].parents.clone();
        parents.sort_by_key(|&parent| {
            (
                !(is_critical[task] && is_critical[parent]),
                Reverse(self.nodes[parent].column),
            )
        });
        let mut seen_nets = HashSet::new();
        let mut ports: Vec<(i32, usize)> = (parents.iter())
            .filter_map(|&parent| {
                let net = self.nodes[parent]
                    .net
                    .filter(|net| seen_nets.insert(*net))?;
                let endpoints = &bundles[&net].from;
                let critical_endpoint = endpoints
                    .iter()
                    .find(|endpoint| is_critical[parent] && endpoint.task == Some(parent));
                Some((
                    critical_endpoint
                        .unwrap_or(&endpoints[endpoints.len() / 2])
                        .y,
                    net,
                ))
            })
            .collect();
        let primary_port = ports[0];
        ports.sort_unstable();
        let label_offset = ports.partition_point(|port| *port < primary_port) as i32;
        let top = row_allocator.allocate_rows(&ports, primary_port.0 - label_offset);
        self.nodes[task].y = top + label_offset;
        for (y, (_, net)) in (top..).zip(ports) {
            let task = Some(task);
            bundles
                .entry(net)
                .or_default()
                .to
                .push(EdgeEndpoint { y, task });
        }
    }

    fn normalize_rows(&mut self) {
        let bundles = self
            .columns
            .iter_mut()
            .flat_map(|column| &mut column.bundles);
        let endpoints = bundles.flat_map(|bundle| bundle.from.iter_mut().chain(&mut bundle.to));
        let nodes = self.nodes.iter_mut().map(|node| &mut node.y);
        let rows: Vec<&mut i32> = endpoints
            .map(|endpoint| &mut endpoint.y)
            .chain(nodes)
            .collect();
        let top = rows.iter().map(|y| **y).min().unwrap_or_default();
        for y in rows {
            *y -= top;
            self.height = self.height.max(*y + 1);
        }
    }
}

impl EdgeBundle {
    /// Returns the first and the last row of the bundle.
    pub(super) fn get_row_span(&self) -> (i32, i32) {
        let rows = self.from.iter().chain(&self.to).map(|endpoint| endpoint.y);
        rows.fold((i32::MAX, i32::MIN), |(top, bottom), y| {
            (top.min(y), bottom.max(y))
        })
    }
}

/// Tracks the allocated rows of one column.
struct RowAllocator {
    /// The incoming net of each row.
    row_nets: HashMap<i32, usize>,
    allocated_rows: HashSet<i32>,
    gap: i32,
}

impl RowAllocator {
    /// Allocates consecutive rows for `ports`, as close to `preferred_row` as possible, and returns
    /// the first row.
    fn allocate_rows(&mut self, ports: &[(i32, usize)], preferred_row: i32) -> i32 {
        let is_available = |top: &i32| {
            (*top..).zip(ports).all(|(y, (_, net))| {
                !self.allocated_rows.contains(&y)
                    && self.row_nets.get(&y).is_none_or(|owner| owner == net)
            })
        };
        let direction = if preferred_row > 0 { -1 } else { 1 };
        let mut candidates = (0..).flat_map(|distance| {
            [
                preferred_row + distance * direction,
                preferred_row - distance * direction,
            ]
        });
        let top = candidates.find(is_available).unwrap_or(preferred_row);
        self.allocated_rows
            .extend(top - self.gap..top + ports.len() as i32 + self.gap);
        top
    }
}

/// Assigns an x coordinate, starting at `left`, to each bundle's vertical segment. Returns the
/// first unused x coordinate.
fn assign_tracks(bundles: &mut [EdgeBundle], left: i32) -> i32 {
    bundles.sort_by_cached_key(EdgeBundle::get_row_span);
    let mut track_bottoms: Vec<i32> = Vec::new();
    for bundle in bundles.iter_mut() {
        let (top, bottom) = bundle.get_row_span();
        if top < bottom {
            let free_track = track_bottoms
                .iter()
                .position(|&track_bottom| track_bottom < top);
            let track = free_track.unwrap_or(track_bottoms.len());
            track_bottoms.resize(track_bottoms.len().max(track + 1), bottom);
            track_bottoms[track] = bottom;
            bundle.x = track as i32;
        }
    }
    let track_spacing = if track_bottoms.len() <= MAX_SPACED_TRACKS {
        2
    } else {
        1
    };
    for bundle in bundles {
        bundle.x = left + bundle.x * track_spacing;
    }
    left + (track_bottoms.len() as i32 - 1).max(0) * track_spacing + 2
}

/// Returns one node per task, with its column and its transitively reduced edges.
fn build_nodes(graph: &Graph, layers: &[Vec<usize>], widths: &[usize]) -> Vec<LayoutNode> {
    let mut nodes = vec![LayoutNode::default(); widths.len()];
    let mut reduced_parents = graph.compute_transitive_reduction();
    for (column, tasks) in layers.iter().enumerate() {
        for &task in tasks {
            nodes[task].column = column;
            nodes[task].width = widths[task] as i32;
            for &parent in &reduced_parents[task] {
                nodes[parent].children.push(task);
            }
            nodes[task].parents = std::mem::take(&mut reduced_parents[task]);
        }
    }
    nodes
}
