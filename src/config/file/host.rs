//! Reads the `[container]` and `[kubernetes]` tables.

use std::collections::BTreeMap;

use super::{ConfigScope, Setting};
use crate::base::diagnostic::Diagnostic;
use crate::config::host::{ContainerConfig, KubernetesConfig};
use crate::config::keys::{CONTAINER, ENGINES, KUBERNETES};

pub(super) fn apply_container_table(
    setting: Setting,
    container: &mut ContainerConfig,
) -> Result<(), Diagnostic> {
    for entry in setting.parse_table("a [container] table")? {
        match entry.get_declared_name(CONTAINER) {
            "image" => container.image = parse_image(entry)?,
            "engine" => {
                let engines = ENGINES.map(|name| (name, name.to_owned()));
                container.engine = Some(entry.parse_choice(engines)?);
            }
            _ => return Err(entry.create_unknown_key_error(CONTAINER)),
        }
    }
    Ok(())
}

pub(super) fn apply_kubernetes_table(
    setting: Setting,
    scope: ConfigScope,
    cluster: &mut KubernetesConfig,
) -> Result<(), Diagnostic> {
    for entry in setting.parse_table("a [kubernetes] table")? {
        let key = entry.get_declared_name(KUBERNETES);
        let is_user_only = entry
            .find_declaration(KUBERNETES)
            .is_some_and(|key| key.is_user_only);
        if scope == ConfigScope::Repository && is_user_only {
            let message = format!("a repository's config cannot choose the cluster's `{key}`");
            return Err(entry
                .create_key_error(message)
                .with_hint(super::USER_CONFIG_HINT));
        }
        let parse_optional_text = || entry.parse_text().map(|text| Some(text.trim().to_owned()));
        match key {
            "image" => cluster.image = parse_image(entry)?,
            "context" => cluster.context = parse_optional_text()?,
            "namespace" => cluster.namespace = parse_optional_text()?,
            "secret" => cluster.secret = parse_optional_text()?,
            "files" => cluster.files = entry.parse_list(parse_home_path)?,
            "pull_secret" => cluster.pull_secret = parse_optional_text()?,
            "requests" => cluster.requests = parse_string_map(entry)?,
            "limits" => cluster.limits = parse_string_map(entry)?,
            "node_selector" => cluster.node_selector = parse_string_map(entry)?,
            "idle" => cluster.idle_seconds = Some(entry.parse_duration()?.as_secs().max(1)),
            _ => return Err(entry.create_unknown_key_error(KUBERNETES)),
        }
    }
    Ok(())
}

fn parse_image(entry: Setting) -> Result<String, Diagnostic> {
    match entry.parse_text()?.trim() {
        name if name.starts_with('-') || name.contains(char::is_whitespace) => {
            Err(entry.create_expected_error("an image's name"))
        }
        name => Ok(name.to_owned()),
    }
}

/// Parses a path under `~/`. The home directory is the only destination for copied files in a pod.
fn parse_home_path<'a>(entry: Setting<'a>) -> Result<&'a str, Diagnostic> {
    let path = entry.parse_text()?;
    let mut parts = path.strip_prefix("~/").unwrap_or_default().split('/');
    let is_inside = parts.clone().all(|part| part != "..");
    if is_inside && parts.any(|part| !matches!(part, "" | ".")) {
        Ok(path)
    } else {
        Err(entry.create_expected_error("a path inside your home directory, from `~/`"))
    }
}

fn parse_string_map(entry: Setting) -> Result<BTreeMap<String, String>, Diagnostic> {
    let parse_pair = |item: Setting| {
        let value = match item.parse_number() {
            Some(number) => number.to_string(),
            None => item.parse_text()?.trim().to_owned(),
        };
        Ok((item.key.to_owned(), value))
    };
    let items = entry.parse_table(r#"a table such as { cpu = "2", memory = "4Gi" }"#)?;
    items.into_iter().map(parse_pair).collect()
}
