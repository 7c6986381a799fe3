//! `cantata doctor`

use std::fmt::Write;

use serde_json::json;

use crate::base::text::to_single_line;
use crate::cli::error::{CliExit, CliResult};
use crate::cli::output::console::{Console, DIM, get_level_style};
use crate::client::{DoctorStatus, MessageLevel, run_doctor_checks};

pub(crate) async fn execute_command(console: &Console) -> CliResult {
    let findings = run_doctor_checks(&std::env::current_dir()?).await;
    let is_healthy = findings
        .iter()
        .all(|finding| finding.state != DoctorStatus::Problem);
    let text = || {
        let mut output = String::new();
        for finding in &findings {
            let (symbol, level_style) = match finding.state {
                DoctorStatus::Ok => ("✓", get_level_style(MessageLevel::Success)),
                DoctorStatus::Absent => ("–", DIM),
                DoctorStatus::Warning => ("!", get_level_style(MessageLevel::Warning)),
                DoctorStatus::Problem => ("✗", get_level_style(MessageLevel::Error)),
            };
            let remedy = finding
                .remedy
                .as_ref()
                .map(|remedy| format!("{DIM}. {}{DIM:#}", to_single_line(remedy)));
            let name = to_single_line(&finding.name);
            let detail = &finding.detail;
            let _ = writeln!(
                output,
                "{level_style}{symbol}{level_style:#} {name:10}  {detail}{}",
                remedy.unwrap_or_default()
            );
        }
        output
    };
    console.print_result(text, || json!({"ok": is_healthy, "findings": findings}));
    Ok(if is_healthy {
        CliExit::Done
    } else {
        CliExit::Negative
    })
}
