//! Renders the graph edges that intersect the viewport.

use std::sync::LazyLock;

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;

use super::layout::{EdgeBundle, EdgeEndpoint, GraphLayout, MERGE_WIDTH};
use crate::tui::style::theme::Theme;

/// Box-drawing glyphs, indexed by a cell's segment weights as base-3 digits: up, right, down, left.
static GLYPHS: LazyLock<Vec<char>> = LazyLock::new(|| {
    " ╴╸╷╮┑╻┒┓╶─╾╭┬┭┎┰┱╺╼━┍┮┯┏┲┳╵╯┙│┤┥╽┧┪╰┴┵├┼┽┟╁╅┕┶┷┝┾┿┢╆╈╹┚┛╿┦┩┃┨┫┖┸┹┞╀╃┠╂╉┗┺┻┡╄╇┣╊╋"
        .chars()
        .collect()
});
const UP: usize = 0;
const RIGHT: usize = 1;
const DOWN: usize = 2;
const LEFT: usize = 3;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum EdgeStyle {
    #[default]
    Plain,
    Critical,
    Selected,
}

#[derive(Clone, Copy, Default)]
struct Cell {
    weights: [u8; 4],
    styles: [EdgeStyle; 4],
    /// Whether the edges in this cell are connected. Otherwise they cross.
    is_junction: bool,
    is_arrow: bool,
}

/// The edge cells of one viewport of a layout.
pub(super) struct EdgeRenderer<'a> {
    layout: &'a GraphLayout,
    origin: (i32, i32),
    area: Rect,
    cells: Vec<Cell>,
}

impl<'a> EdgeRenderer<'a> {
    /// Computes all visible edges, with heavy lines along `critical_path` and highlighted lines for
    /// `selected`.
    pub(super) fn new(
        layout: &'a GraphLayout,
        origin: (i32, i32),
        area: Rect,
        critical_path: &[usize],
        selected: usize,
    ) -> Self {
        let cells = vec![Cell::default(); area.area() as usize];
        let mut renderer = Self {
            layout,
            origin,
            area,
            cells,
        };
        let columns = &layout.columns;
        let nodes = &layout.nodes;
        let first_column = columns.partition_point(|column| column.x <= origin.0);
        let last_column =
            columns.partition_point(|column| column.x < origin.0 + i32::from(area.width));
        for (index, column) in columns
            .iter()
            .enumerate()
            .take(last_column + 1)
            .skip(first_column)
        {
            let spans_column =
                |pair: &&[usize]| nodes[pair[0]].column < index && index <= nodes[pair[1]].column;
            let critical_edge = critical_path.windows(2).find(spans_column);
            let is_input_of_selected = |net| {
                nodes[selected]
                    .parents
                    .iter()
                    .any(|&parent| nodes[parent].net == net)
            };
            for bundle in &column.bundles {
                let net = Some(bundle.net);
                renderer.draw_bundle(index, bundle, None, None, EdgeStyle::Plain);
                if let Some(&[from, to]) = critical_edge.filter(|pair| nodes[pair[0]].net == net) {
                    renderer.draw_bundle(index, bundle, Some(from), Some(to), EdgeStyle::Critical);
                }
                if index > nodes[selected].column && nodes[selected].net == net {
                    renderer.draw_bundle(index, bundle, Some(selected), None, EdgeStyle::Selected);
                } else if index <= nodes[selected].column && is_input_of_selected(net) {
                    renderer.draw_bundle(index, bundle, None, Some(selected), EdgeStyle::Selected);
                }
            }
        }
        renderer
    }

    pub(super) fn render_edges(&self, buffer: &mut Buffer, theme: &Theme) {
        let styles = ["edge", "edge.critical", "edge.selected"].map(|role| theme.get_style(role));
        for (cell, position) in self.cells.iter().zip(self.area.positions()) {
            let Cell {
                mut weights,
                styles: edge_styles,
                ..
            } = *cell;
            if weights == [0; 4] {
                continue;
            }
            if !cell.is_junction && !weights.contains(&0) {
                let hidden_direction = if edge_styles[LEFT] > edge_styles[UP] {
                    UP
                } else {
                    RIGHT
                };
                weights[hidden_direction] = 0;
                weights[hidden_direction + 2] = 0;
            }
            let glyph = if cell.is_arrow {
                '►'
            } else {
                GLYPHS[weights
                    .iter()
                    .fold(0, |sum, &weight| 3 * sum + usize::from(weight))]
            };
            let style = edge_styles.into_iter().max().unwrap_or_default();
            buffer[position]
                .set_char(glyph)
                .set_style(styles[style as usize]);
        }
    }

    /// Draws the part of `bundle` between the tasks `from` and `to`. `None` matches every endpoint.
    fn draw_bundle(
        &mut self,
        column: usize,
        bundle: &EdgeBundle,
        from: Option<usize>,
        to: Option<usize>,
        style: EdgeStyle,
    ) {
        let layout = self.layout;
        let matches_endpoint =
            |endpoint: &EdgeEndpoint, task_filter: Option<usize>, column: usize| {
                task_filter.is_none_or(|task| {
                    endpoint.task == (layout.nodes[task].column == column).then_some(task)
                })
            };
        // A straight bundle has no vertical segment, and may cross that of another bundle.
        let (first_row, last_row) = bundle.get_row_span();
        let mut top = i32::MAX;
        let mut bottom = i32::MIN;
        let mut connect_row = |renderer: &mut Self, y: i32| {
            top = top.min(y);
            bottom = bottom.max(y);
            renderer.update_cell(bundle.x, y, |cell| cell.is_junction |= first_row < last_row);
        };
        for endpoint in bundle
            .from
            .iter()
            .filter(|endpoint| matches_endpoint(endpoint, from, column - 1))
        {
            let label_width = endpoint.task.map_or(0, |task| layout.nodes[task].width);
            self.draw_horizontal_line(
                layout.columns[column - 1].x + label_width - 1,
                bundle.x,
                endpoint.y,
                style,
            );
            connect_row(self, endpoint.y);
        }
        let x = layout.columns[column].x;
        for endpoint in bundle
            .to
            .iter()
            .filter(|endpoint| matches_endpoint(endpoint, to, column))
        {
            connect_row(self, endpoint.y);
            let Some(task) = endpoint.task else {
                self.draw_horizontal_line(bundle.x, x - 1, endpoint.y, style);
                continue;
            };
            let y = layout.nodes[task].y;
            self.draw_horizontal_line(bundle.x, x - MERGE_WIDTH, endpoint.y, style);
            self.draw_vertical_line(x - MERGE_WIDTH, endpoint.y.min(y), endpoint.y.max(y), style);
            self.draw_horizontal_line(x - MERGE_WIDTH, x - 1, y, style);
            self.update_cell(x - MERGE_WIDTH, y, |cell| cell.is_junction = true);
            self.update_cell(x - 1, y, |cell| cell.is_arrow = true);
        }
        self.draw_vertical_line(bundle.x, top, bottom, style);
    }

    fn draw_horizontal_line(&mut self, left: i32, right: i32, y: i32, style: EdgeStyle) {
        if (0..i32::from(self.area.height)).contains(&(y - self.origin.1)) {
            for x in
                left.max(self.origin.0 - 1)..right.min(self.origin.0 + i32::from(self.area.width))
            {
                self.set_cell_segment(x, y, RIGHT, style);
                self.set_cell_segment(x + 1, y, LEFT, style);
            }
        }
    }

    fn draw_vertical_line(&mut self, x: i32, top: i32, bottom: i32, style: EdgeStyle) {
        for y in top.max(self.origin.1 - 1)..bottom.min(self.origin.1 + i32::from(self.area.height))
        {
            self.set_cell_segment(x, y, DOWN, style);
            self.set_cell_segment(x, y + 1, UP, style);
        }
    }

    fn set_cell_segment(&mut self, x: i32, y: i32, direction: usize, style: EdgeStyle) {
        self.update_cell(x, y, |cell| {
            cell.weights[direction] =
                cell.weights[direction].max(1 + u8::from(style == EdgeStyle::Critical));
            cell.styles[direction] = cell.styles[direction].max(style);
        });
    }

    fn update_cell(&mut self, x: i32, y: i32, update: impl FnOnce(&mut Cell)) {
        let x = x - self.origin.0;
        let y = y - self.origin.1;
        let width = i32::from(self.area.width);
        if (0..width).contains(&x) && (0..i32::from(self.area.height)).contains(&y) {
            update(&mut self.cells[(y * width + x) as usize]);
        }
    }
}
