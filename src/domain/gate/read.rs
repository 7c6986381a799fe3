//! Reads a custom or built-in protocol.

use std::collections::HashSet;

use serde::Deserialize;
use toml::Spanned;

use super::write_policy::get_glob_matcher;
use super::{ChecklistItem, GateProtocol, ItemCondition, ProtocolStage, StageScope};
use crate::base::diagnostic::{Diagnostic, find_nearest_match};
use crate::base::source_file::SourceFile;

/// The directory of a repository's protocols, each named `NAME.toml`.
pub const PROTOCOL_DIRECTORY: &str = ".cantata/protocols";
pub const BUILT_IN: [(&str, &str); 3] = [
    (
        "quick",
        include_str!("../../../assets/protocols/quick.toml"),
    ),
    (
        "standard",
        include_str!("../../../assets/protocols/standard.toml"),
    ),
    ("spir", include_str!("../../../assets/protocols/spir.toml")),
];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    extends: Option<Spanned<String>>,
    about: Option<String>,
    #[serde(default)]
    stages: Vec<Spanned<StageEntry>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct StageEntry {
    id: String,
    scope: Option<StageScope>,
    may_change: Option<Vec<String>>,
    work: Option<String>,
    #[serde(default)]
    items: Vec<Spanned<ChecklistItem>>,
}

/// Reads the protocol `name` from `custom_source`, or the built-in protocol if that is `None`.
pub fn read_protocol(
    name: &str,
    custom_source: Option<&SourceFile>,
) -> Result<GateProtocol, Diagnostic> {
    let protocol = match custom_source {
        Some(source) => parse_protocol(source)?,
        None => load_built_in_protocol(name).map_err(|(message, hint)| {
            Diagnostic::new(format!("{PROTOCOL_DIRECTORY}/{name}.toml"), message).with_hint(hint)
        })?,
    };
    Ok(GateProtocol {
        name: name.to_owned(),
        ..protocol
    })
}

fn load_built_in_protocol(name: &str) -> Result<GateProtocol, (String, String)> {
    let Some((_, text)) = BUILT_IN
        .iter()
        .find(|(built_in_name, _)| built_in_name.eq_ignore_ascii_case(name))
    else {
        let hint = match find_nearest_match(name, BUILT_IN.map(|(name, _)| name)) {
            Some(suggestion) => format!("did you mean `{suggestion}`?"),
            None => "the built-in ones are quick, standard and spir".to_owned(),
        };
        return Err((format!("there is no protocol `{name}`"), hint));
    };
    Ok(parse_protocol(&SourceFile::new(name, text)).expect("the built-in protocols are valid"))
}

/// Parses `source`. A stage with an inherited id modifies that stage, and an item with an inherited
/// id replaces that item.
fn parse_protocol(source: &SourceFile) -> Result<GateProtocol, Diagnostic> {
    let file: File = toml::from_str(&source.text).map_err(|error| {
        source.create_error_at(error.span().unwrap_or_default(), error.message())
    })?;
    let mut protocol = match &file.extends {
        Some(base) => load_built_in_protocol(base.get_ref()).map_err(|(message, hint)| {
            source.create_error_at(base.span(), message).with_hint(hint)
        })?,
        None => GateProtocol::default(),
    };
    protocol.about = file.about.unwrap_or(protocol.about);
    for entry in file.stages {
        let span = entry.span();
        merge_stage(&mut protocol, entry.into_inner(), source).map_err(|error| {
            error.unwrap_or_else(|message| source.create_error_at(span, message))
        })?;
    }
    protocol.stages.sort_by_key(|stage| stage.scope);
    if protocol.stages.is_empty() {
        return Err(source
            .create_error("the protocol has no stage")
            .with_hint("add [[stages]], or extends = \"standard\""));
    }
    if protocol.has_scope(StageScope::Spec) != protocol.has_scope(StageScope::Plan) {
        let error =
            source.create_error("the protocol has a stage for only one of the spec and the plan");
        return Err(error.with_hint("add one for the other, or extends = \"standard\""));
    }
    Ok(protocol)
}

/// Merges `entry` into `protocol`. The error is either an item's diagnostic or a message about the
/// stage.
fn merge_stage(
    protocol: &mut GateProtocol,
    entry: StageEntry,
    source: &SourceFile,
) -> Result<(), Result<Diagnostic, String>> {
    let existing_index = protocol
        .stages
        .iter()
        .position(|stage| stage.id == entry.id);
    let index = match (existing_index, entry.scope) {
        (Some(index), _) => index,
        (None, Some(scope)) if is_valid_id(&entry.id) => {
            let default_paths = match scope {
                StageScope::Spec => vec!["spec".into()],
                StageScope::Plan => vec!["spec".into(), "plan".into()],
                _ => vec!["code".into()],
            };
            protocol.stages.push(ProtocolStage {
                id: entry.id,
                scope,
                may_change: default_paths,
                work: None,
                items: Vec::new(),
            });
            protocol.stages.len() - 1
        }
        (None, Some(_)) => return Err(Err(format_invalid_id(&entry.id))),
        (None, None) => {
            return Err(Err(format!(
                "the new stage `{}` needs a `scope`: spec, plan, phase, run or accept",
                entry.id
            )));
        }
    };
    let stage = &mut protocol.stages[index];
    stage.scope = entry.scope.unwrap_or(stage.scope);
    stage.may_change = entry
        .may_change
        .unwrap_or(std::mem::take(&mut stage.may_change));
    stage.work = entry.work.or(stage.work.take());
    check_globs(&stage.may_change).map_err(Err)?;
    if stage.work.is_some() && !matches!(stage.scope, StageScope::Phase | StageScope::Run) {
        return Err(Err(
            "only a stage of the scope `phase` or `run` can have `work`".to_owned(),
        ));
    }
    let mut seen_ids = HashSet::new();
    for item in entry.items {
        let span = item.span();
        let item = item.into_inner();
        let uniqueness_result = if seen_ids.insert(item.id.clone()) {
            Ok(())
        } else {
            Err(format!("duplicate item `{}`", item.id))
        };
        uniqueness_result
            .and_then(|()| check_item(&item, stage.scope))
            .map_err(|message| Ok(source.create_error_at(span, message)))?;
        // New items are inserted before the last approval, so that the user sees them before
        // approving.
        let last_approval_index = stage
            .items
            .iter()
            .rposition(|item| item.condition == ItemCondition::Approval)
            .filter(|_| existing_index.is_some());
        match stage
            .items
            .iter()
            .position(|existing| existing.id == item.id)
        {
            Some(item_index) => stage.items[item_index] = item,
            None => stage
                .items
                .insert(last_approval_index.unwrap_or(stage.items.len()), item),
        }
    }
    Ok(())
}

fn check_item(item: &ChecklistItem, scope: StageScope) -> Result<(), String> {
    let missing_key = match item.condition {
        ItemCondition::Files if item.files.is_empty() => "files",
        ItemCondition::Command
            if item
                .command
                .as_ref()
                .is_none_or(|line| line.trim().is_empty()) =>
        {
            "command"
        }
        _ => "",
    };
    match () {
        () if !is_valid_id(&item.id) => Err(format_invalid_id(&item.id)),
        () if !missing_key.is_empty() => Err(format!("the item `{}` needs `{missing_key}`", item.id)),
        () if scope == StageScope::Accept && !matches!(item.condition, ItemCondition::Checks | ItemCondition::Approval) => {
            Err("an accept has only `checks` and `approval`; put this item in a stage of the scope `run`".to_owned())
        }
        () => check_globs(&item.files),
    }
}

fn check_globs(globs: &[String]) -> Result<(), String> {
    globs.iter().try_for_each(|glob| {
        get_glob_matcher(glob)
            .map(drop)
            .map_err(|error| error.to_string())
    })
}

fn is_valid_id(id: &str) -> bool {
    !id.is_empty() && id.chars().all(|c| c.is_alphanumeric() || "-_".contains(c))
}

fn format_invalid_id(id: &str) -> String {
    format!("the id `{id}` must be made of letters, digits, `-` and `_`")
}
