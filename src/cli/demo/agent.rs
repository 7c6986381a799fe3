//! Executes the script of one task in a worktree.

use std::fs;
use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use anstyle::{AnsiColor, Style};
use similar::{ChangeTag, TextDiff};

use super::script::{Registry, Script, ScriptStep, TaskScript};
use crate::base::text;

/// The duration of a turn, long enough for the user to follow its output.
const TURN_DURATION: Duration = Duration::from_millis(1400);
const MAX_SHOWN_CHANGES: usize = 6;

const DIM: Style = Style::new().dimmed();
const BOLD: Style = Style::new().bold();
const TOOL: Style = AnsiColor::Cyan.on_default().bold();
const ADDED: Style = AnsiColor::Green.on_default();
const REMOVED: Style = AnsiColor::Red.on_default();

/// Runs one turn of the demo `task` in `directory`, and writes its progress to `writer`.
///
/// A turn can be killed and repeated with any `role`, because its steps are selected from the file
/// contents. A spec or a plan is written to `CANTATA_OUTPUT_FILE`.
pub fn run_turn(
    task: &str,
    role: &str,
    directory: &Path,
    writer: &mut impl Write,
) -> io::Result<()> {
    let output_path = std::env::var("CANTATA_OUTPUT_FILE").ok();
    run_scripted_turn(
        task,
        role,
        directory,
        output_path.as_deref(),
        writer,
        TURN_DURATION,
    )
}

pub(super) fn run_scripted_turn(
    task: &str,
    role: &str,
    directory: &Path,
    output_path: Option<&str>,
    writer: &mut impl Write,
    duration: Duration,
) -> io::Result<()> {
    let script = Script::load_embedded_script()?;
    let task_script = script
        .tasks
        .get(task)
        .filter(|_| output_path.is_some() == matches!(task, "spec" | "plan"));
    let task_script = task_script.ok_or_else(|| {
        let task = text::to_single_line(task);
        let role = text::to_single_line(role);
        io::Error::other(format!(
            "the demo's agent follows a script, which has no `{role}` for the task `{task}`"
        ))
    })?;
    writeln!(writer, "{DIM}Scripted demo agent: no model is used.{DIM:#}")?;
    writeln!(writer, "{BOLD}{task}{BOLD:#} {DIM}({role}){DIM:#}\n")?;

    let mut runner = ScriptRunner {
        directory,
        output_path,
        writer,
        registry: &script.registry,
    };
    let steps = runner.select_steps(task_script, role);
    for step in &steps {
        runner.writer.flush()?;
        std::thread::sleep(duration / steps.len() as u32);
        runner.execute_step(step)?;
    }
    writeln!(
        writer,
        "\n{ADDED}✓{ADDED:#} My turn is over. The checks decide whether it is done."
    )?;
    writer.flush()
}

struct ScriptRunner<'a, W> {
    directory: &'a Path,
    output_path: Option<&'a str>,
    writer: &'a mut W,
    registry: &'a Registry,
}

impl<W: Write> ScriptRunner<'_, W> {
    fn select_steps(&self, task_script: &TaskScript, role: &str) -> Vec<ScriptStep> {
        let create_message_step = |message: &str| ScriptStep::Say(message.to_owned());
        let is_repaired = !task_script.repair.is_empty() && self.is_applied(&task_script.repair);
        let registry = &self.registry.file;
        if self.read_file(registry).contains("<<<<<<<") {
            let edits = task_script
                .implement
                .iter()
                .filter(|step| self.get_step_edit(step).is_some());
            let introduction = [
                create_message_step("Another task changed the same line first."),
                ScriptStep::Read(registry.clone()),
                create_message_step("Each side adds a command, so the line needs both."),
            ];
            introduction
                .into_iter()
                .chain(edits.filter(|step| !self.is_applied([*step])).cloned())
                .collect()
        } else if !is_repaired && !self.is_applied(&task_script.implement) {
            task_script.implement.clone()
        } else if !is_repaired && role == "repair" && !task_script.repair.is_empty() {
            task_script.repair.clone()
        } else {
            vec![create_message_step(
                "I looked again: my change is in place and needs nothing more.",
            )]
        }
    }

    fn is_applied<'s>(&self, steps: impl IntoIterator<Item = &'s ScriptStep>) -> bool {
        let mut edits = steps
            .into_iter()
            .filter_map(|step| self.get_step_edit(step));
        edits.all(|(path, text)| self.read_file(&path) == text)
    }

    /// Returns the path and the new content of the file that `step` changes.
    fn get_step_edit(&self, step: &ScriptStep) -> Option<(String, String)> {
        match step {
            ScriptStep::Say(_) | ScriptStep::Read(_) => None,
            ScriptStep::Write { path, text } => Some((path.clone(), text.clone())),
            ScriptStep::Deliver(document) => {
                Some((self.output_path?.to_owned(), document.get_text().to_owned()))
            }
            ScriptStep::Register(word) => {
                let path = &self.registry.file;
                Some((
                    path.clone(),
                    self.registry.register_word(&self.read_file(path), word),
                ))
            }
        }
    }

    /// Returns the content of `path`, or an empty string if it does not exist.
    fn read_file(&self, path: &str) -> String {
        fs::read_to_string(self.directory.join(path)).unwrap_or_default()
    }

    fn execute_step(&mut self, step: &ScriptStep) -> io::Result<()> {
        match (step, self.get_step_edit(step)) {
            (_, Some((path, text))) => self.write_file(&path, &text),
            (ScriptStep::Read(path), _) => {
                let lines = text::format_count(self.read_file(path).lines().count(), "line");
                writeln!(
                    self.writer,
                    "{TOOL}● Read{TOOL:#} {path} {DIM}{lines}{DIM:#}"
                )
            }
            (ScriptStep::Say(message), _) => writeln!(self.writer, "{message}"),
            _ => Ok(()),
        }
    }

    fn write_file(&mut self, path: &str, text: &str) -> io::Result<()> {
        let previous_text = self.read_file(path);
        let target = self.directory.join(path);
        fs::create_dir_all(target.parent().unwrap_or(self.directory))?;
        // Write atomically, in case the process is killed. The next turn overwrites a leftover
        // file.
        let temporary_path = target.with_extension("draft");
        fs::write(&temporary_path, text)?;
        fs::rename(temporary_path, target)?;

        let verb = if previous_text.is_empty() {
            "Write"
        } else {
            "Edit"
        };
        let display_name = if self.output_path == Some(path) {
            "the document"
        } else {
            path
        };
        writeln!(self.writer, "{TOOL}● {verb}{TOOL:#} {display_name}")?;
        let diff = TextDiff::from_lines(previous_text.as_str(), text);
        let changes: Vec<_> = diff
            .iter_all_changes()
            .filter(|change| change.tag() != ChangeTag::Equal)
            .collect();
        for change in changes.iter().take(MAX_SHOWN_CHANGES) {
            let style = if change.tag() == ChangeTag::Insert {
                ADDED
            } else {
                REMOVED
            };
            let line = text::strip_control_characters(change.value().trim_end());
            writeln!(self.writer, "  {style}{} {line}{style:#}", change.tag())?;
        }
        match changes.len().saturating_sub(MAX_SHOWN_CHANGES) {
            0 => Ok(()),
            omitted_count => writeln!(
                self.writer,
                "  {DIM}… {}{DIM:#}",
                text::format_count(omitted_count, "more line")
            ),
        }
    }
}
