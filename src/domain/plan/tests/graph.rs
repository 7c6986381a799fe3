use super::*;

fn list_parents(plan: &Plan) -> Vec<Vec<usize>> {
    let graph = Graph::new(plan).unwrap();
    (0..plan.tasks.len())
        .map(|task| graph.get_parents(task).to_vec())
        .collect()
}

#[test]
fn phases_add_only_declared_edges() {
    let mut plan = build_plan(vec![vec![]; 4]);
    plan.strategy = Strategy::PhasedParallel;
    plan.phases = vec![
        build_phase("first", [0, 1], &[]),
        build_phase("empty", [], &["first"]),
        build_phase("last", [2], &["empty"]),
        build_phase("free", [3], &[]),
    ];
    assert_eq!(list_parents(&plan), [vec![], vec![], vec![0, 1], vec![]]);
}

#[test]
fn dependencies_override_sequential_order() {
    let mut plan = build_plan([vec![3], vec![], vec![], vec![2]]);
    plan.phases = vec![Phase {
        strategy: Strategy::Sequential,
        ..build_phase("p", [0, 2, 1], &[])
    }];
    assert_eq!(
        Graph::new(&plan).unwrap().compute_layers(),
        [[2], [3], [0], [1]]
    );

    plan.phases.clear();
    plan.strategy = Strategy::Sequential;
    assert_eq!(
        Graph::new(&plan).unwrap().compute_layers(),
        [[1], [2], [3], [0]]
    );
}

#[test]
fn priority_follows_longest_remaining_path() {
    let mut plan = build_plan([vec![], vec![], vec![1], vec![], vec![]]);
    plan.tasks[0].estimated_hours = Some(3.0);
    plan.tasks[1].estimated_hours = Some(1.0);
    plan.tasks[3].done = true;
    let graph = Graph::new(&plan).unwrap();
    assert_eq!(graph.get_priority_order(), [1, 0, 2, 4, 3]);
    assert_eq!(
        (graph.find_critical_path(), graph.get_remaining_hours(1)),
        (vec![1, 2], 4.0)
    );
}

#[test]
fn largest_plans_do_not_overflow_stack() {
    let mut chain = build_plan((0..MAX_TASKS).map(|task| Vec::from_iter(task.checked_sub(1))));
    let graph = Graph::new(&chain).unwrap();
    assert_eq!(graph.find_critical_path().len(), MAX_TASKS);
    assert_eq!(graph.list_ancestors(MAX_TASKS - 1).len(), MAX_TASKS - 1);
    chain.tasks[0]
        .dependencies
        .push(make_task_id(MAX_TASKS - 1));
    assert!(
        Graph::new(&chain)
            .unwrap_err()
            .to_string()
            .contains("(9989 others)")
    );

    let mut wide = build_plan(vec![vec![]; MAX_TASKS]);
    wide.phases = vec![
        build_phase("a", 0..5000, &[]),
        build_phase("b", 5000..MAX_TASKS, &["a"]),
    ];
    let graph = Graph::new(&wide).unwrap();
    assert_eq!(
        (graph.get_children(0).len(), graph.compute_layers().len()),
        (5000, 2)
    );
    assert!(std::ptr::eq(
        graph.get_parents(5000),
        graph.get_parents(5001)
    ));
}

#[test]
fn graph_preserves_all_declared_constraints() {
    let mut random = fastrand::Rng::with_seed(5);
    for _ in 0..500 {
        let plan = generate_plan(&mut random);
        let graph = Graph::new(&plan).unwrap();
        let get_index = |id| graph.get_index(id).unwrap();
        let layers = graph.compute_layers();
        let get_depth = |task| {
            layers
                .iter()
                .position(|layer| layer.contains(&task))
                .unwrap()
        };
        for (task, definition) in plan.tasks.iter().enumerate() {
            let parents = graph.get_parents(task);
            assert!(
                definition
                    .dependencies
                    .iter()
                    .all(|id| parents.contains(&get_index(id)))
            );
            assert_eq!(
                get_depth(task),
                parents
                    .iter()
                    .map(|&parent| get_depth(parent) + 1)
                    .max()
                    .unwrap_or(0)
            );
            for other in 0..plan.tasks.len() {
                assert_eq!(
                    parents.contains(&other),
                    graph.get_children(other).contains(&task)
                );
                assert_eq!(
                    graph.list_ancestors(task).contains(&other),
                    graph.list_descendants(other).contains(&task)
                );
            }
        }
        for phase in &plan.phases {
            let required_phases = plan
                .phases
                .iter()
                .filter(|other| phase.requires.contains(&other.id));
            for prerequisite in required_phases.flat_map(|other| &other.tasks) {
                assert!(phase.tasks.iter().all(|id| {
                    graph
                        .get_parents(get_index(id))
                        .contains(&get_index(prerequisite))
                }));
            }
            if phase.strategy == Strategy::Sequential {
                let mut members: Vec<usize> = phase.tasks.iter().map(get_index).collect();
                members.sort_by_key(|&task| get_depth(task));
                assert!(
                    members
                        .windows(2)
                        .all(|pair| graph.get_parents(pair[1]).contains(&pair[0]))
                );
            }
        }
        assert!(plan.strategy != Strategy::Sequential || layers.len() == plan.tasks.len());
        let critical_path_hours: f64 = graph
            .find_critical_path()
            .iter()
            .map(|&task| graph.get_estimated_hours(task))
            .sum();
        assert_eq!(
            critical_path_hours,
            graph.get_remaining_hours(graph.get_priority_order()[0])
        );
    }
}

#[test]
fn back_edge_is_reported_as_cycle() {
    let mut random = fastrand::Rng::with_seed(6);
    for _ in 0..500 {
        let mut plan = generate_plan(&mut random);
        plan.strategy = Strategy::Parallel;
        for phase in &mut plan.phases {
            phase.strategy = Strategy::Parallel;
        }
        let task = random.usize(..plan.tasks.len());
        let Some(descendant) = random.choice(Graph::new(&plan).unwrap().list_descendants(task))
        else {
            continue;
        };
        plan.tasks[task].dependencies.push(make_task_id(descendant));
        let Err(PlanError::Cycle { path, .. }) = Graph::new(&plan) else {
            panic!("{plan:?}")
        };
        assert_eq!(path.first(), path.last());
        assert!(
            path.windows(2)
                .any(|pair| pair == [format!("t{task}"), format!("t{descendant}")])
        );
    }
}

#[test]
fn transitive_reduction_keeps_only_unimplied_parents() {
    let mut random = fastrand::Rng::with_seed(9);
    for _ in 0..200 {
        let graph = Graph::new(&generate_plan(&mut random)).unwrap();
        for (task, mut actual) in graph.compute_transitive_reduction().into_iter().enumerate() {
            let parents = graph.get_parents(task);
            let implied =
                Vec::from_iter(parents.iter().flat_map(|&task| graph.list_ancestors(task)));
            let mut expected = parents.to_vec();
            expected.retain(|parent| !implied.contains(parent));
            actual.sort_unstable();
            assert_eq!(actual, expected);
        }
    }
}
