//! Renders a plan for `cantata plan`.

use unicode_width::UnicodeWidthStr;

use super::{Graph, Plan, Strategy, Task};
use crate::base::text::{format_count, to_single_line, truncate_to_width};

/// Above these sizes a diagram is harder to read than a list.
const MAX_DRAWN_TASKS: usize = 40;
const MAX_DRAWN_EDGES: usize = 80;
const MAX_ID_COLUMNS: usize = 40;
const MAX_LISTED_PARENTS: usize = 8;

/// Replaces each cell of a label during layout, which counts characters instead of cells.
const FIRST_PLACEHOLDER: char = '\u{E000}';

/// Renders the diagram, the tasks by layer, the phases and the critical path, in lines of at most
/// `columns` cells. The diagram is omitted if it does not fit.
pub fn render_plan(plan: &Plan, graph: &Graph, columns: usize) -> String {
    let ids: Vec<String> = plan
        .tasks
        .iter()
        .map(|task| format_label(task.id.as_str()))
        .collect();
    let blocks = [
        vec![format_title(plan)],
        render_diagram(&ids, graph, columns).unwrap_or_default(),
        render_layers(plan, graph, &ids, columns),
        render_phases(plan, columns),
        render_critical_path(plan, graph, &ids, columns),
    ];
    let join_lines = |lines: &Vec<String>| -> String {
        lines
            .iter()
            .map(|line| truncate_to_width(line.trim_end(), columns) + "\n")
            .collect()
    };
    let blocks: Vec<String> = blocks
        .iter()
        .filter(|lines| !lines.is_empty())
        .map(join_lines)
        .collect();
    blocks.join("\n")
}

fn format_label(id: &str) -> String {
    truncate_to_width(&to_single_line(id), MAX_ID_COLUMNS)
}

fn format_title(plan: &Plan) -> String {
    let name = to_single_line(plan.name.as_deref().unwrap_or("Plan"));
    let task_count_text = format_count(plan.tasks.len(), "task");
    match plan.phases.len() {
        0 => format!("{name}: {task_count_text}"),
        phase_count => format!(
            "{name}: {task_count_text}, {}",
            format_count(phase_count, "phase")
        ),
    }
}

/// Renders the transitive reduction of `graph`.
fn render_diagram(ids: &[String], graph: &Graph, columns: usize) -> Option<Vec<String>> {
    if ids.len() > MAX_DRAWN_TASKS {
        return None;
    }
    let mut edges = Vec::new();
    for (task, mut parents) in graph.compute_transitive_reduction().into_iter().enumerate() {
        parents.sort_unstable();
        edges.extend(parents.into_iter().map(|parent| (parent, task)));
    }
    if edges.is_empty() || edges.len() > MAX_DRAWN_EDGES {
        return None;
    }
    let placeholders: Vec<String> = (FIRST_PLACEHOLDER..)
        .zip(ids)
        .map(|(placeholder, id)| placeholder.to_string().repeat(id.width().max(1)))
        .collect();
    let mut dag = ascii_dag::Graph::new();
    for (task, placeholder) in placeholders.iter().enumerate() {
        dag.add_node(task, placeholder.as_str());
    }
    for (parent, task) in edges {
        dag.add_edge(parent, task, None);
    }
    let rendered = dag
        .compute_layout()
        .render_string(&ascii_dag::RenderOptions::plain());
    let iter_lines = || rendered.trim_end().lines().map(str::trim_end);
    let measure_indent = |line: &str| line.len() - line.trim_start_matches(' ').len();
    let margin = iter_lines()
        .filter(|line| !line.is_empty())
        .map(measure_indent)
        .min()?;
    let lines: Vec<String> = iter_lines()
        .skip_while(|line| line.is_empty())
        .map(|line| {
            format!(
                "  {}",
                substitute_labels(line.get(margin..).unwrap_or_default(), ids)
            )
        })
        .collect();
    lines
        .iter()
        .all(|line| line.width() <= columns)
        .then_some(lines)
}

fn substitute_labels(line: &str, ids: &[String]) -> String {
    let mut labelled = String::new();
    let mut previous = ' ';
    for cell in line.chars() {
        let task = u32::from(cell).checked_sub(FIRST_PLACEHOLDER.into());
        match task.and_then(|task| ids.get(task as usize)) {
            Some(_) if cell == previous => {}
            Some(id) if id.width() == 0 => labelled.push(' '),
            Some(id) => labelled.push_str(id),
            None => labelled.push(cell),
        }
        previous = cell;
    }
    labelled
}

/// Lists each task's parents even when there is a diagram, where overlapping edges are ambiguous.
fn render_layers(plan: &Plan, graph: &Graph, ids: &[String], columns: usize) -> Vec<String> {
    let id_columns = ids.iter().map(|id| id.width()).max().unwrap_or(0);
    let mut lines = Vec::new();
    for (depth, layer) in graph.compute_layers().iter().enumerate() {
        lines.push(format!("Layer {}", depth + 1));
        for &task in layer {
            let padding = " ".repeat(id_columns - ids[task].width());
            lines.push(format!(
                "  {}{padding}  {}",
                ids[task],
                format_caption(&plan.tasks[task])
            ));
            let parents = graph.get_parents(task);
            if !parents.is_empty() {
                let listed = parents.iter().take(MAX_LISTED_PARENTS);
                let mut names: Vec<String> = listed.map(|&parent| ids[parent].clone()).collect();
                if parents.len() > names.len() {
                    names.push(format!("and {} more", parents.len() - names.len()));
                }
                lines.extend(wrap_items("    after", &names, ",", columns));
            }
        }
    }
    lines
}

fn format_caption(task: &Task) -> String {
    let tags = [(task.done, "(done) "), (task.gate, "(gate) ")];
    let tags: String = tags.iter().filter(|tag| tag.0).map(|tag| tag.1).collect();
    tags + &to_single_line(&task.name)
}

fn render_phases(plan: &Plan, columns: usize) -> Vec<String> {
    let mut lines = Vec::new();
    for phase in &plan.phases {
        let mut heading = format!("Phase {}", format_label(&phase.id));
        if !phase.name.is_empty() && phase.name != phase.id {
            heading += &format!(": {}", to_single_line(&phase.name));
        }
        lines.push(heading);
        let tasks: Vec<String> = phase
            .tasks
            .iter()
            .map(|id| format_label(id.as_str()))
            .collect();
        let requires: Vec<String> = phase.requires.iter().map(|id| format_label(id)).collect();
        let prefix = match phase.strategy {
            Strategy::Sequential => "  one at a time:",
            _ => "  tasks:",
        };
        lines.extend(wrap_items(prefix, &tasks, ",", columns));
        lines.extend(wrap_items("  requires:", &requires, ",", columns));
    }
    lines
}

fn render_critical_path(plan: &Plan, graph: &Graph, ids: &[String], columns: usize) -> Vec<String> {
    let path = graph.find_critical_path();
    let names: Vec<String> = path.iter().map(|&task| ids[task].clone()).collect();
    let mut lines = wrap_items("Critical path:", &names, " →", columns);
    let critical_path_hours: f64 = path
        .iter()
        .map(|&task| graph.get_estimated_hours(task))
        .sum();
    let total_hours: f64 = (0..ids.len())
        .map(|task| graph.get_estimated_hours(task))
        .sum();
    if critical_path_hours > 0.0 {
        let round_hours = |hours: f64| (hours * 100.0).round() / 100.0;
        let basis = if plan.tasks.iter().any(|task| task.estimated_hours.is_some()) {
            format!(
                "({} h of work, {} h on the critical path)",
                round_hours(total_hours),
                round_hours(critical_path_hours)
            )
        } else {
            format!(
                "({}, {critical_path_hours} on the critical path)",
                format_count(total_hours as usize, "task")
            )
        };
        let speed_up = format!("up to {:.1}× {basis}", total_hours / critical_path_hours);
        let words: Vec<String> = speed_up.split(' ').map(str::to_owned).collect();
        lines.extend(wrap_items("Speed-up:", &words, "", columns));
    }
    lines
}

/// Wraps `prefix` followed by `items` to `columns` cells. Returns no lines if `items` is empty.
fn wrap_items(prefix: &str, items: &[String], separator: &str, columns: usize) -> Vec<String> {
    let indent = " ".repeat(prefix.len() - prefix.trim_start().len() + 1);
    let mut lines = Vec::new();
    let mut line = prefix.to_owned();
    for (position, item) in items.iter().enumerate() {
        let is_last = position + 1 == items.len();
        let segment = format!(" {item}{}", if is_last { "" } else { separator });
        if line.width() + segment.width() > columns {
            lines.push(std::mem::replace(&mut line, indent.clone()));
        }
        line += &segment;
    }
    lines.extend((!items.is_empty()).then_some(line));
    lines
}
