//! Verifies on small crates that each rule reports a violation, regardless of the path's syntax.

use crate::parser::parse_crate;
use crate::rules::find_violations;

/// Asserts that the crate with the root file `source` has a violation that contains `expected`.
#[track_caller]
fn assert_violation(source: &str, expected: &str) {
    let violations = find_violations(&parse_crate(&|_| source.to_owned()));
    let is_reported = violations.iter().any(|message| message.contains(expected));
    assert!(
        is_reported,
        "no {expected:?} in {violations:#?} for {source}"
    );
}

#[track_caller]
fn assert_no_violation(source: &str) {
    let violations = find_violations(&parse_crate(&|_| source.to_owned()));
    assert!(violations.is_empty(), "{violations:#?} for {source}");
}

#[test]
fn unlisted_top_level_module_is_rejected() {
    assert_violation("mod utilities {}", "utilities is not in GROUP_IMPORTS");
}

#[test]
fn infra_cannot_import_domain_by_any_path_form() {
    for code in [
        "use crate::domain::Plan;",
        "use super::super::domain::Plan;",
        "use self::super::super::domain::Plan as Other;",
        "use crate::{base::{text, id}, domain::{self, Plan}};",
        "use crate::domain::*;",
        "use crate as root; fn read(plan: root::domain::Plan) {}",
        "use crate::*; fn read(plan: domain::Plan) {}",
        "fn read() { let plan = Plan { ..crate::domain::create_plan() }; }",
        "fn read() { assert!(super::super::domain::is_valid()); }",
        "mod inner { use super::super::super::domain::Plan; }",
        "#[cfg(test)] mod tests { fn helper() {} } use crate::domain::Plan;",
        "struct Repo { #[cfg(test)] count: u8, plan: crate::domain::Plan }",
        "const QUOTE: char = '\"'; use crate::domain::Plan; const TEXT: &str = \"\";",
    ] {
        let source = format!("mod domain {{}} mod infra {{ mod git {{ {code} }} }}");
        assert_violation(&source, "uses crate::domain");
        assert_violation(&source, "infra may import only");
    }
}

#[test]
fn comments_literals_and_test_items_are_ignored() {
    for code in [
        "// crate::domain::Plan\n",
        "/* crate::domain::Plan */",
        r#"const TEXT: &str = "\" crate::domain::Plan";"#,
        r##"const TEXT: &str = r#"" crate::domain::Plan"#;"##,
        "#[cfg(test)] mod tests { use crate::domain::Plan; }",
        "#[cfg(test)] use crate::domain::{Plan, Task};",
        "#[cfg(test)] fn convert<A, B>(plan: crate::domain::Plan) {}",
    ] {
        assert_no_violation(&format!("mod domain {{}} mod infra {{ {code} }}"));
    }
}

#[test]
fn modules_in_separate_files_are_checked() {
    let modules = parse_crate(&|module_path| {
        String::from(match module_path {
            "crate" => "pub mod base; #[cfg(test)] mod fuzz;",
            "crate::base" => "mod text;",
            "crate::base::text" => "use super::super::config::Config;",
            _ => panic!("unexpected module {module_path}"),
        })
    });
    assert_eq!(
        Vec::from_iter(find_violations(&modules)),
        ["crate::base::text uses crate::config::Config: base may import only []"]
    );
}

#[test]
fn frontends_cannot_import_git_agents_or_engine() {
    for group in ["cli", "tui"] {
        for module in ["infra::git", "infra::agent", "infra::process", "engine"] {
            let source = format!("mod {group} {{ use crate::{module}::Item; }}");
            assert_violation(&source, &format!("{group} may import only"));
        }
        assert_no_violation(&format!("mod {group} {{ use crate::client::Item; }}"));
    }
}

#[test]
fn sibling_import_outside_allow_list_is_rejected() {
    let source = "mod infra { mod git { use super::agent::Driver; } }";
    assert_violation(source, "infra::git may import only");
    assert_no_violation("mod infra { mod git { use super::process::Command; } }");
}

#[test]
fn domain_cannot_perform_io() {
    for (code, expected) in [
        ("use std::{collections::BTreeMap, fs};", "std::fs"),
        (
            "use std::time; fn read() { time::Instant::now(); }",
            "std::time::Instant",
        ),
        ("use std::time::*;", "std::time::Instant"),
        ("fn wait() { tokio::spawn(async {}); }", "tokio"),
        ("use crate::base::fs::write_file;", "crate::base::fs"),
    ] {
        let source = format!("mod domain {{ {code} }}");
        assert_violation(&source, &format!("domain may not use {expected}"));
    }
    assert_no_violation("mod domain { use std::time::Duration; }");
}

#[test]
fn engine_cannot_write_to_terminal() {
    assert_violation(
        "mod engine { fn log() { println!(); } }",
        "engine may not use println",
    );
    assert_violation(
        "mod engine { use ratatui::Frame; }",
        "engine may not use ratatui",
    );
}

#[test]
fn only_process_module_starts_processes() {
    for code in [
        "use std::{fs, process::{Child, Command}};",
        "use std::process::*;",
        "use tokio::process as spawning; fn start() { spawning::Command::new(); }",
        "fn start() { nix::unistd::execvp(); }",
    ] {
        assert_violation(&format!("mod client {{ {code} }}"), "may start a process");
        assert_no_violation(&format!("mod infra {{ mod process {{ {code} }} }}"));
    }
}

#[test]
fn command_cannot_import_another_command() {
    let create_source = |code: &str| {
        format!(
            "mod cli {{ mod commands {{
                pub use status::Report;
                pub struct Context;
                mod status {{ pub struct Report; }}
                mod run {{ {code} }}
            }} }}"
        )
    };
    for code in ["use super::status::Report;", "use super::Report;"] {
        assert_violation(
            &create_source(code),
            "command run may not import command status",
        );
    }
    assert_no_violation(&create_source("use super::Context;"));
}

#[test]
fn cycle_between_groups_is_rejected() {
    assert_violation(
        "mod cli { use crate::tui::App; } mod tui { use crate::cli::Arguments; }",
        r#"import cycle in crate between {"cli", "tui"}"#,
    );
}

#[test]
fn cycle_between_siblings_is_rejected_even_through_reexports() {
    let create_source = |code: &str| {
        format!(
            "mod engine {{
                pub use actor::*;
                mod actor {{ pub struct Message; use super::steps::Step; }}
                mod steps {{ mod turn {{ use crate::engine::panes::Pane; }} }}
                mod panes {{ {code} }}
            }}"
        )
    };
    for code in [
        "use super::actor::Message;",
        "use crate::engine::Message;",
        "use super::*; fn send(message: Message) {}",
    ] {
        let expected = r#"import cycle in crate::engine between {"actor", "panes", "steps"}"#;
        assert_violation(&create_source(code), expected);
    }
    assert_no_violation(&create_source(""));
}
