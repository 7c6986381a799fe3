//! Converts sandbox rules to a profile for macOS's `sandbox-exec`, where the last matching rule
//! takes precedence.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;

use super::{PathAccess, SandboxRules};
use crate::infra::process::Command;

const PROGRAM: &str = "/usr/bin/sandbox-exec";
pub(super) const UNAVAILABLE_HINT: &str =
    "It comes with macOS, but cannot be used from inside another sandbox";

const PROFILE_HEADER: &str = r#"(version 1)
(allow default)
(deny file-write* appleevent-send lsopen job-creation signal process-info*)
(allow signal process-info* (target same-sandbox))
(allow file-write* (subpath "/dev") (subpath "/private/var/folders"))
(deny network-outbound (regex #"^/private/tmp/(com\.apple\.launchd\.|tmux-|cantata-)"))
"#;

pub(super) fn wrap_command(inner: Command, rules: &SandboxRules) -> Command {
    let (paths, mut inner) = rules.resolve_for_command(&inner);
    inner.env.extend(rules.list_overrides(&inner));
    let outer = Command {
        program: PROGRAM.into(),
        args: build_arguments(&paths),
        ..inner.clone()
    };
    outer.args([inner.program]).args(inner.args)
}

/// Paths are passed as parameters, so that none is ever read as part of the profile.
pub(super) fn build_arguments(path_rules: &BTreeMap<PathBuf, PathAccess>) -> Vec<OsString> {
    let mut arguments = Vec::new();
    let mut profile = PROFILE_HEADER.to_owned();
    for (index, (path, access)) in path_rules.iter().enumerate() {
        let mut parameter = OsString::from(format!("-DP{index}="));
        parameter.push(path);
        arguments.push(parameter);
        // A hidden directory's metadata remains readable, which path resolution through it
        // requires.
        let actions: &[&str] = match access {
            PathAccess::Hidden => &["deny file-read-data file-write* network-outbound"],
            PathAccess::Writable | PathAccess::Temporary => &["allow file-read-data file-write*"],
            PathAccess::ReadOnly | PathAccess::ReplacedBy(_) | PathAccess::DivertedTo(_) => {
                &["allow file-read-data network-outbound", "deny file-write*"]
            }
        };
        for action in actions {
            profile += &format!("({action} (subpath (param \"P{index}\")))\n");
        }
    }
    arguments.extend(["-p".into(), profile.into()]);
    arguments
}
