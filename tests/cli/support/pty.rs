//! Runs the real binary on a PTY, and reads its screen with a terminal emulator.

use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use cantata::base::terminal::{Size, TerminalEmulator, TerminalView};
use cantata::infra::process::{Command, Environment, Process, ProcessSpawner, PtyInput};
use tokio::io::AsyncReadExt;

use crate::support::project::{CANTATA_BINARY, Project};

const TIMEOUT: Duration = Duration::from_secs(40);

pub struct PtySession {
    process: Process,
    input: PtyInput,
    output: Arc<Mutex<(TerminalEmulator, Vec<u8>)>>,
    output_changed: Arc<Condvar>,
    runtime: tokio::runtime::Runtime,
}

impl PtySession {
    /// Runs `command_line` in a shell in the project, with each `cantata` replaced by the binary's
    /// path.
    pub fn spawn_shell(project: &Project, command_line: &str, columns: u16, rows: u16) -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let template = project.create_command("sh");
        let variables = template
            .get_envs()
            .filter_map(|(name, value)| Some((name.to_owned(), value?.to_owned())));
        let spawner = ProcessSpawner::new(Environment::from(variables.collect::<Vec<_>>()));
        let command = Command::from_shell_line(
            &command_line.replace("cantata", CANTATA_BINARY),
            &project.repo,
        )
        .env("LANG", "C.UTF-8");
        let pty = runtime
            .block_on(async { spawner.spawn_in_pty(&command, columns, rows) })
            .unwrap();
        let output = Arc::new(Mutex::new((
            TerminalEmulator::new(Size { columns, rows }),
            Vec::new(),
        )));
        let mut reader = pty.reader;
        let input = pty.input.clone();
        let shared_output = Arc::clone(&output);
        let output_changed = Arc::new(Condvar::new());
        let notifier = Arc::clone(&output_changed);
        runtime.spawn(async move {
            let mut buffer = vec![0; 1 << 16];
            while let Ok(length @ 1..) = reader.read(&mut buffer).await {
                let (terminal, raw_output) = &mut *shared_output.lock().unwrap();
                raw_output.extend(&buffer[..length]);
                input.send_bytes(terminal.process_output(&buffer[..length]));
                notifier.notify_all();
            }
        });
        Self {
            process: pty.process,
            input: pty.input,
            output,
            output_changed,
            runtime,
        }
    }

    /// Runs cantata with `arguments` on a 100×30 terminal. Empty `arguments` open the TUI.
    pub fn spawn_cantata(project: &Project, arguments: &str) -> Self {
        Self::spawn_shell(project, &format!("exec cantata {arguments}"), 100, 30)
    }

    pub fn send_keys(&self, keys: &str) -> &Self {
        self.input.send_bytes(keys.into());
        self
    }

    pub fn resize_terminal(&self, columns: u16, rows: u16) -> &Self {
        self.output
            .lock()
            .unwrap()
            .0
            .resize_screen(Size { columns, rows });
        self.input.set_window_size(columns, rows);
        self
    }

    pub fn get_view(&self) -> TerminalView {
        self.output.lock().unwrap().0.get_view(0)
    }

    pub fn get_screen_text(&self) -> String {
        format_view(&self.get_view())
    }

    /// Returns whether the screen satisfies `predicate` within `timeout`. `predicate` is evaluated
    /// after each read from the PTY.
    pub fn wait_for_view_timeout(
        &self,
        timeout: Duration,
        predicate: impl Fn(&TerminalView) -> bool,
    ) -> bool {
        let wait_result = self.output_changed.wait_timeout_while(
            self.output.lock().unwrap(),
            timeout,
            |(terminal, _)| !predicate(&terminal.get_view(0)),
        );
        !wait_result.unwrap().1.timed_out()
    }

    #[track_caller]
    pub fn wait_for_view(
        &self,
        description: &str,
        predicate: impl Fn(&TerminalView) -> bool,
    ) -> &Self {
        assert!(
            self.wait_for_view_timeout(TIMEOUT, predicate),
            "timed out waiting for: {description}"
        );
        self
    }

    /// Returns all output that the program has written to the terminal.
    pub fn get_raw_output(&self) -> String {
        String::from_utf8_lossy(&self.output.lock().unwrap().1).into_owned()
    }

    #[track_caller]
    pub fn wait_for_text(&self, expected: &str) -> &Self {
        self.wait_for_view(expected, |view| format_view(view).contains(expected))
    }

    #[track_caller]
    pub fn wait_for_text_removal(&self, text: &str) -> &Self {
        self.wait_for_view(&format!("removal of {text}"), |view| {
            !format_view(view).contains(text)
        })
    }

    pub fn get_pid(&self) -> u32 {
        self.process.get_pid()
    }

    /// Waits until the program exits, and returns its exit code.
    pub fn wait_for_exit(&mut self) -> Option<i32> {
        let exit_future = async { tokio::time::timeout(TIMEOUT, self.process.wait()).await };
        self.runtime
            .block_on(exit_future)
            .expect("the program did not exit before the timeout")
            .unwrap()
            .get_code()
    }
}

impl Drop for PtySession {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.get_screen_text());
        }
        self.runtime.block_on(self.process.terminate_tree());
    }
}

pub fn format_view(view: &TerminalView) -> String {
    let spans = view
        .rows
        .iter()
        .flat_map(|row| row.iter().map(|span| span.text.as_str()).chain(["\n"]));
    spans.collect()
}
