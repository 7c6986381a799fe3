//! Plain Cargo commands that replace a cargo-hack command, which builds every set of features.

use super::{Call, Expansion, Style};
use crate::infra::detect::ci::catalog::CATALOG;
use crate::infra::detect::ci::lexer::{find_option_values, quote_word};
use crate::infra::detect::ci::providers::list_entries;
use crate::infra::detect::scan::join_path;

/// Expands `call` to its subcommand with default features and with all features, and to `cargo
/// check --no-default-features`.
pub(super) fn expand_feature_sets(call: &Call, arguments: &[String]) -> Option<Expansion> {
    let mut subcommands = arguments
        .iter()
        .map(|argument| argument.trim_end_matches("-all-features"));
    let is_matrix = arguments
        .iter()
        .any(|argument| argument == "--feature-powerset" || argument == "--each-feature")
        || (arguments.first()?.ends_with("all-features") && !arguments[0].starts_with('-'));
    let subcommand =
        subcommands.find(|argument| ["check", "build", "test", "clippy"].contains(argument))?;
    let manifest = join_path(&call.command.directory, "Cargo.toml");
    if !is_matrix || !call.tree.contains_file(&manifest) {
        return None;
    }
    let skipped = find_option_values(arguments, &["--skip", "--exclude-features"]).join(",");
    let is_skipped = |feature: &&str| {
        skipped
            .split([',', ' '])
            .any(|skipped_feature| skipped_feature == *feature)
            || CATALOG.names.nightly_feature.is_match(feature)
    };
    let document = call.tree.get_document(&manifest);
    let features = list_entries(&document["features"]).map(|(name, _)| name.as_str());
    let all_features = match features.partition::<Vec<_>, _>(is_skipped) {
        (skipped, _) if skipped.is_empty() => "--all-features".into(),
        (_, enabled_features) => format!("--features {}", quote_word(&enabled_features.join(","))),
    };
    let mut packages = String::new();
    if arguments
        .iter()
        .any(|argument| argument == "--workspace" || argument == "--all")
    {
        packages += " --workspace";
    }
    for names in [["-p", "--package"], ["--exclude", "--exclude"]] {
        let values = find_option_values(arguments, &names);
        packages.extend(
            values
                .iter()
                .map(|value| format!(" {} {}", names[0], quote_word(value))),
        );
    }
    let forwarded_arguments = arguments.iter().skip_while(|argument| *argument != "--");
    let forwarded_arguments: String = forwarded_arguments
        .map(|argument| format!(" {}", quote_word(argument)))
        .collect();
    let commands = [
        format!("cargo {subcommand}{packages}{forwarded_arguments}"),
        format!("cargo {subcommand}{packages} {all_features}{forwarded_arguments}"),
        format!("cargo check{packages} --no-default-features"),
    ];
    let commands = commands.map(|text| call.command.with_text(text));
    Some(Expansion::new(Style::Replaced, Vec::new(), commands.into()))
}
