//! Computes the areas of the tree and the panes, and selects the tasks for the grid.

use ratatui::layout::{Constraint, Layout, Rect, Size};

use crate::domain::run::TaskStatus;
use crate::tui::component::shared_state::OpenRun;

const MIN_TILE_SIZE: Size = Size::new(44, 7);
const MAX_TILES: usize = 24;
/// Preferred ratio of a tile's columns to its rows.
const TILE_ASPECT_RATIO: u16 = 4;

/// Returns the areas of the tree and of the grid.
pub(super) fn split_body(body: Rect) -> [Rect; 2] {
    let tree_width = (body.width / 5).clamp(26, 40);
    Layout::horizontal([Constraint::Length(tree_width), Constraint::Fill(1)]).areas(body)
}

/// Returns the tasks that need user input, then the failed tasks, then those in progress.
pub(super) fn list_active_tasks(run: &OpenRun) -> Vec<usize> {
    let get_rank = |index: usize| match run.task_states[index] {
        TaskStatus::NeedsYou => Some(0),
        TaskStatus::Failed => Some(1),
        TaskStatus::Working | TaskStatus::Checking | TaskStatus::Paused => Some(2),
        // A task retains its tile between two turns.
        TaskStatus::Waiting if run.state.tasks[index].worktree.locks_files => Some(2),
        _ => None,
    };
    let mut active_tasks: Vec<usize> = (0..run.task_states.len())
        .filter(|&index| get_rank(index).is_some())
        .collect();
    active_tasks.sort_by_key(|&index| get_rank(index));
    active_tasks
}

/// Returns the number of tiles that fit in `area`.
pub(super) fn get_tile_capacity(area: Rect) -> usize {
    let (columns, rows) = get_max_grid_size(area);
    (columns * rows).min(MAX_TILES)
}

/// Divides `area` into `tile_count` tiles in row-major order. Tiles in a partial last row are
/// wider.
pub(super) fn compute_tile_areas(area: Rect, tile_count: usize) -> Vec<Rect> {
    let (max_columns, max_rows) = get_max_grid_size(area);
    let score_column_count = |&column_count: &usize| {
        let rows = tile_count.div_ceil(column_count).max(1);
        (
            rows <= max_rows,
            (area.width / column_count as u16 / TILE_ASPECT_RATIO).min(area.height / rows as u16),
        )
    };
    let column_count = (1..=max_columns.min(tile_count))
        .rev()
        .max_by_key(score_column_count)
        .unwrap_or(1);
    let build_equal_constraints = |part_count: usize| vec![Constraint::Fill(1); part_count];
    let rows =
        Layout::vertical(build_equal_constraints(tile_count.div_ceil(column_count))).split(area);
    let split_row = |(row_index, &row): (usize, &Rect)| {
        Layout::horizontal(build_equal_constraints(
            column_count.min(tile_count - row_index * column_count),
        ))
        .split(row)
        .to_vec()
    };
    rows.iter().enumerate().flat_map(split_row).collect()
}

fn get_max_grid_size(area: Rect) -> (usize, usize) {
    let count_tiles = |extent: u16, tile_extent: u16| usize::from(extent / tile_extent).max(1);
    (
        count_tiles(area.width, MIN_TILE_SIZE.width),
        count_tiles(area.height, MIN_TILE_SIZE.height),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tiles_cover_grid_without_overlap_at_minimum_size() {
        for (width, height) in [(80, 21), (120, 37), (160, 45), (250, 67)] {
            let [_, grid] = split_body(Rect::new(0, 2, width, height));
            for count in 1..=get_tile_capacity(grid) {
                let tiles = compute_tile_areas(grid, count);
                assert_eq!(tiles.len(), count);
                assert_eq!(
                    tiles.iter().map(|tile| tile.area()).sum::<u32>(),
                    grid.area()
                );
                for (index, tile) in tiles.iter().enumerate() {
                    assert!(
                        tile.width >= MIN_TILE_SIZE.width && tile.height >= MIN_TILE_SIZE.height
                    );
                    assert!(tiles[..index].iter().all(|other| !other.intersects(*tile)));
                }
            }
        }
    }

    #[test]
    fn tile_capacity_scales_with_terminal_size() {
        let get_capacity =
            |width, height| get_tile_capacity(split_body(Rect::new(0, 2, width, height))[1]);
        assert_eq!(
            (get_capacity(80, 21), get_capacity(250, 67)),
            (3, MAX_TILES)
        );
    }
}
