//! Resolves a repository's service templates into service images or the dev image.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::Path;

use super::defaults::IMAGE_DEFAULTS;
use super::description::{DevImage, ServiceImage};
use super::error::Error;
use super::index::{PackageIndex, parse_version_numbers};
use super::template::{IMAGE_RULES, ServiceTemplate};
use super::version::VERSION_PLACEHOLDER;
use crate::base::text::format_count;
use crate::config::agent::AgentKind;
use crate::config::host::to_dns_label;

pub(super) struct TemplateResolver<'a> {
    root: &'a Path,
    templates: Vec<ServiceTemplate>,
}

impl<'a> TemplateResolver<'a> {
    pub(super) fn from_directory(root: &'a Path, notes: &mut Vec<String>) -> Self {
        let (templates, detection_notes) = IMAGE_RULES.map_services(root, ServiceTemplate::new);
        notes.extend(detection_notes);
        let unknown_versions = templates
            .iter()
            .filter_map(|template| template.unknown_version.as_ref());
        notes.extend(deduplicate(unknown_versions.map(|fact| {
            let file = &fact.source;
            let version = crate::base::text::truncate_to_width(&fact.value, 40);
            format!("{file}: the version `{version}` is not understood, so it is ignored")
        })));
        Self { root, templates }
    }

    /// Returns the services that have a start command or, if none has, the first, for the user to
    /// complete.
    pub(super) fn resolve_services(
        self,
        index: Option<&PackageIndex>,
        notes: &mut Vec<String>,
    ) -> Result<Vec<ServiceImage>, Error> {
        let templates = self.templates.into_iter();
        let (mut runnable, mut skipped): (Vec<_>, Vec<_>) =
            templates.partition(|template| !template.runtime.start.is_empty());
        if runnable.is_empty() && skipped.is_empty() {
            return Err(Error::NoProject(self.root.to_owned()));
        } else if runnable.is_empty() {
            runnable.push(skipped.remove(0));
        }
        if !skipped.is_empty() {
            let paths: Vec<&str> = skipped.iter().map(|template| &*template.manifest).collect();
            let paths = crate::base::text::truncate_to_width(&paths.join(", "), 200);
            let skipped_count = format_count(skipped.len(), "project");
            notes.push(format!(
                "no image for {skipped_count} with nothing to start: {paths}"
            ));
        }
        let project = self.root.file_name().unwrap_or_default().to_string_lossy();
        let mut name_counts = HashMap::<String, usize>::new();
        let mut versions = VersionCache::new(index);
        let services = runnable.into_iter().map(|mut template| {
            let mut name = to_dns_label(&project);
            if template.path != "." {
                name = format!("{name}-{}", to_dns_label(&template.path));
            }
            let use_count = name_counts.entry(name.clone()).or_default();
            *use_count += 1;
            if *use_count > 1 {
                name = format!("{name}.{use_count}");
            }
            notes.extend(template.notes.iter().map(|note| format!("{name}: {note}")));
            let version = versions.get_version(&template);
            for packages in [&mut template.build.packages, &mut template.runtime.packages] {
                *packages = deduplicate(
                    packages
                        .iter()
                        .map(|package| package.replace(VERSION_PLACEHOLDER, &version)),
                );
            }
            ServiceImage {
                name,
                path: template.path,
                build: template.build,
                runtime: template.runtime,
            }
        });
        Ok(services.collect())
    }

    /// Builds the dev image. Two versions of a runtime cannot be installed together, so the newest
    /// is used.
    pub(super) fn resolve_dev_image(
        self,
        agents: &[AgentKind],
        index: Option<&PackageIndex>,
        notes: &mut Vec<String>,
    ) -> DevImage {
        let mut versions = VersionCache::new(index);
        let mut versions_by_family = BTreeMap::<&str, BTreeSet<(Vec<u32>, String)>>::new();
        for template in &self.templates {
            let version = versions.get_version(template);
            let family = versions_by_family
                .entry(get_package_family(template))
                .or_default();
            family.insert((parse_version_numbers(&version), version));
        }
        let get_newest_version =
            |family: &str| Some(versions_by_family.get(family)?.last()?.1.clone());
        for (family, _) in versions_by_family
            .iter()
            .filter(|(_, versions)| versions.len() > 1)
        {
            let package = family.replace(
                VERSION_PLACEHOLDER,
                &get_newest_version(family).unwrap_or_default(),
            );
            notes.push(format!(
                "the services differ in their versions; all get {package}"
            ));
        }
        let mut dev = DevImage {
            packages: IMAGE_DEFAULTS.dev_packages.clone(),
            commands: IMAGE_DEFAULTS.dev_commands.clone(),
            ..DevImage::default()
        };
        for template in &self.templates {
            let version = get_newest_version(get_package_family(template)).unwrap_or_default();
            let packages = template.build.packages.iter();
            dev.packages
                .extend(packages.map(|package| package.replace(VERSION_PLACEHOLDER, &version)));
            dev.commands.extend(template.tools.clone());
            dev.environment.extend(template.tool_variables.clone());
        }
        for kind in agents {
            let agent = &IMAGE_DEFAULTS.agents[kind.get_name()];
            if agent.node {
                let node = &IMAGE_DEFAULTS.node;
                let version = get_newest_version(&node.package_pattern)
                    .unwrap_or_else(|| node.select_version(index));
                dev.packages.extend([
                    node.package_pattern.replace(VERSION_PLACEHOLDER, &version),
                    "npm".to_owned(),
                ]);
            }
            dev.packages.extend(agent.packages.clone());
            dev.commands.push(
                agent
                    .command
                    .replace(VERSION_PLACEHOLDER, kind.get_tested_version()),
            );
        }
        DevImage {
            packages: deduplicate(dev.packages.into_iter()),
            commands: deduplicate(dev.commands.into_iter()),
            ..dev
        }
    }
}

/// Caches the selected version for each range, since the packages of a workspace share their
/// ranges.
struct VersionCache<'a> {
    index: Option<&'a PackageIndex>,
    selected: HashMap<(String, String), String>,
}

impl<'a> VersionCache<'a> {
    fn new(index: Option<&'a PackageIndex>) -> Self {
        let selected = HashMap::new();
        Self { index, selected }
    }

    fn get_version(&mut self, template: &ServiceTemplate) -> String {
        template
            .version_requirement
            .as_ref()
            .map_or_else(String::new, |requirement| {
                let entry = self.selected.entry((
                    requirement.package_pattern.clone(),
                    requirement.range.clone(),
                ));
                entry
                    .or_insert_with(|| requirement.select_version(self.index))
                    .clone()
            })
    }
}

fn get_package_family(template: &ServiceTemplate) -> &str {
    template
        .version_requirement
        .as_ref()
        .map_or("", |requirement| &requirement.package_pattern)
}

fn deduplicate(texts: impl Iterator<Item = String>) -> Vec<String> {
    let mut seen = HashSet::new();
    texts.filter(|text| seen.insert(text.clone())).collect()
}
