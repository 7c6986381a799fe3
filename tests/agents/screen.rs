//! Drives an agent's interactive UI through a terminal emulator.

use std::time::Duration;

use cantata::base::terminal::{Size, TerminalEmulator};
use cantata::infra::agent::{AgentEvent, Driver, TurnExit, TurnRequest};
use cantata::infra::process::PtyInput;
use tokio::time::{sleep, timeout};

use crate::fixture::{RunningTurn, TurnResult};

pub(crate) struct Screen {
    turn: RunningTurn,
    terminal: TerminalEmulator,
    input: PtyInput,
}

impl Screen {
    pub(crate) async fn take_over(driver: Driver, turn: TurnRequest) -> Self {
        let (columns, rows) = turn.terminal_size;
        let mut running_turn = RunningTurn::take_over(driver, turn);
        let extract_input = |event| match event {
            AgentEvent::Terminal(input) => Some(input),
            _ => None,
        };
        Self {
            input: running_turn.wait_for_event(extract_input).await,
            terminal: TerminalEmulator::new(Size { columns, rows }),
            turn: running_turn,
        }
    }

    pub(crate) async fn exit_with_command(mut self, command: &str) -> TurnResult {
        self.submit_line(command).await;
        // A busy UI can interpret the first Enter as a newline, so Enter is repeated.
        let input = self.input.clone();
        let repeat_enter = async {
            loop {
                sleep(Duration::from_secs(5)).await;
                input.send_bytes("\r".into());
            }
        };
        let outcome = tokio::select! {
            outcome = self.turn.wait_for_result() => outcome,
            never = repeat_enter => never,
        };
        let summary = String::new();
        assert_eq!(outcome.exit, TurnExit::Finished { summary });
        outcome
    }

    pub(crate) async fn wait_for_text(&mut self, expected: &str) {
        self.wait_for_screen(|text| text.contains(expected)).await;
    }

    /// Waits until the screen text satisfies `predicate`.
    pub(crate) async fn wait_for_screen(&mut self, predicate: impl Fn(&str) -> bool) {
        loop {
            let view = self.terminal.get_view(0);
            let rows = view.rows.iter();
            let screen_text = String::from_iter(
                rows.flat_map(|row| row.iter().map(|span| span.text.as_str()).chain(["\n"])),
            );
            if predicate(&screen_text) {
                return;
            }
            let event = timeout(Duration::from_secs(120), self.turn.wait_for_event(Some)).await;
            if let AgentEvent::Output(bytes) =
                event.unwrap_or_else(|_| panic!("timed out at this screen:\n{screen_text}"))
            {
                self.input.send_bytes(self.terminal.process_output(&bytes));
            }
        }
    }

    /// Types `line`, and presses Enter only after it is echoed; otherwise Enter would be part of a
    /// paste.
    pub(crate) async fn submit_line(&mut self, line: &str) {
        self.input.send_bytes(line.into());
        self.wait_for_text(line).await;
        sleep(Duration::from_millis(500)).await;
        self.input.send_bytes("\r".into());
    }
}
