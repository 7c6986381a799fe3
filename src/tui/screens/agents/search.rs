//! Pane search. The engine holds a terminal's scrollback, so it executes terminal searches.

use super::AgentsScreen;
use crate::base::terminal::SearchQuery;
use crate::ipc::EngineRequest;
use crate::tui::component::context::ScreenContext;

pub(super) struct PaneSearch {
    pub query: SearchQuery,
    /// The row of the current match.
    pub row: Option<usize>,
    /// The current match number and the match count, as text.
    pub match_counter: String,
    is_backward: bool,
}

impl PaneSearch {
    pub(super) fn new(text: &str) -> Self {
        Self {
            query: SearchQuery::new(text),
            row: None,
            match_counter: String::new(),
            is_backward: true,
        }
    }
}

impl AgentsScreen {
    /// Repeats the search on each call, because the pane's content can grow.
    pub(super) fn search_pane(&mut self, is_backward: bool, cx: &mut ScreenContext) {
        let (Some(search), Some(pane), Some(state)) = (
            &mut self.search,
            self.panes.get_mut(&self.selected),
            cx.shared.get_run_state(),
        ) else {
            return;
        };
        search.is_backward = is_backward;
        if pane.terminal.is_some() {
            return cx.send_request(EngineRequest::Search {
                task: state.get_task_id(self.selected),
                query: search.query.clone(),
            });
        }
        pane.update_layout(true, &cx.shared.theme);
        let rows = pane
            .transcript
            .iter_rows_from(0)
            .zip(pane.transcript.get_row_range());
        let matching_rows =
            rows.filter(|(row, _)| !search.query.find_matches(&row.to_string()).is_empty());
        let matching_rows: Vec<usize> = matching_rows.map(|(_, row_number)| row_number).collect();
        self.go_to_match(&matching_rows);
    }

    /// Scrolls to the next of `matching_rows` in the search direction, wrapping around.
    pub(super) fn go_to_match(&mut self, matching_rows: &[usize]) {
        let (Some(search), Some(pane)) = (&mut self.search, self.panes.get_mut(&self.selected))
        else {
            return;
        };
        let height = usize::from(pane.size.height);
        let start_row = search.row.unwrap_or(pane.get_first_row() + height);
        let next_index = if search.is_backward {
            matching_rows.partition_point(|&row| row < start_row)
                + matching_rows.len().saturating_sub(1)
        } else {
            matching_rows.partition_point(|&row| row <= start_row)
        };
        let Some(index) = next_index.checked_rem(matching_rows.len()) else {
            return search.match_counter = "no match".to_owned();
        };
        search.row = Some(matching_rows[index]);
        search.match_counter = format!("{}/{}", index + 1, matching_rows.len());
        pane.scroll_to_row(matching_rows[index].saturating_sub(height / 2));
    }
}
