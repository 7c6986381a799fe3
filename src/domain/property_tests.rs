//! Property tests of the lower layers' parsers whose output the domain consumes.

use crate::base::diagnostic::Diagnostic;
use crate::base::mutation::check_mutations;
use crate::base::source_file::SourceFile;
use crate::base::terminal;
use crate::config::Config;

fn assert_error_renders_as_plain_text(error: Diagnostic) {
    assert!(!error.render_report(false).contains('\x1b'));
}

#[test]
fn mutated_configs_parse_or_report_errors() {
    let sample = "agent = \"mine\"\njobs = 4\nchecks = [\"make\"]\ncopy = [\".env\"]\nbudget_usd = 2.5\nbudget_tokens = 1000\ntimeout = \"10m\"\n[agents.mine]\ncommand = [\"a\", \"b\"]\n[roles.review]\nagent = \"mine\"\n";
    let parse_config =
        |text: &str| Config::from_sources(Some(&SourceFile::new("config", text)), None);
    parse_config(sample).unwrap();
    check_mutations(&[sample], |text| {
        parse_config(text).map_or_else(assert_error_renders_as_plain_text, drop)
    });
}

#[test]
fn mutated_terminal_output_has_no_escapes() {
    let sample = "a\x1b[1;31mb\x1b[m\r\n\x1b[2A\x1b[5C主\x08\x1b[2K\x1b]0;t\x07\x1b[3;4H\tc\x1b[2b\x1b[1P\x1b[9G\n";
    check_mutations(&[sample], |text| {
        assert!(!terminal::to_plain_text(text.as_bytes()).contains('\x1b'));
    });
}
