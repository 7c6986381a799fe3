//! The linters of golangci-lint that are distributed with Go, for a machine that lacks
//! golangci-lint.

use super::{Call, Expansion, Style};
use crate::infra::detect::scan::join_path;

pub(super) fn expand_linters(call: &Call) -> Expansion {
    let patterns = [
        join_path(&call.command.directory, ".golangci.*"),
        ".golangci.*".into(),
    ];
    let file = patterns
        .iter()
        .find_map(|pattern| call.tree.list_matching_paths(pattern).next());
    let config = file
        .map(|path| call.tree.get_text(path))
        .unwrap_or_default();
    let enables_formatter = config.lines().any(|line| {
        let item = line
            .split('#')
            .next()
            .unwrap_or_default()
            .trim_matches([' ', '-', '"', ',']);
        ["gofmt", "gofumpt", "goimports"].contains(&item)
    });
    let commands = ["go vet ./..."]
        .into_iter()
        .chain(enables_formatter.then_some("gofmt -l ."));
    let commands = commands.map(|text| call.command.with_text(text));
    Expansion::new(Style::Hooks, Vec::new(), commands.collect())
}
