//! Finds the project directories and the workspaces that they belong to.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use globset::{GlobBuilder, GlobSet};

use super::facts::{Project, is_auxiliary_path, is_under_directory};
use super::profile::Fact;
use super::rules::RULES;
use super::scan::{FileTree, get_file_name, get_parent_directory, get_relative_path, join_path};

/// The maximum depth of a project inside another project that does not list it as a member.
const MAX_NESTED_DEPTH: usize = 2;
/// The maximum number of files counted to determine a project's language.
const MAX_COUNTED_FILES: usize = 20_000;

/// Returns the projects in `tree`, outermost first, and within a directory largest first.
pub(super) fn find_projects(tree: &FileTree) -> Vec<Project<'_>> {
    let mut projects: Vec<Project> = Vec::new();
    let mut member_sets: Vec<Members> = Vec::new();
    let mut projects_by_directory: HashMap<&str, Vec<usize>> = HashMap::new();
    for ((_, directory), manifests) in find_manifests(tree) {
        let mut enclosing_projects = Vec::new();
        let mut ancestor = directory;
        while ancestor != "." {
            ancestor = get_parent_directory(ancestor);
            enclosing_projects.extend(
                projects_by_directory
                    .get(ancestor)
                    .into_iter()
                    .flatten()
                    .copied(),
            );
        }
        let mut candidates = Vec::new();
        for (ecosystem_index, (_, manifest)) in manifests {
            let ecosystem = &RULES.stacks[ecosystem_index];
            let list_same_ecosystem = || {
                enclosing_projects
                    .iter()
                    .filter(|&&index| std::ptr::eq(projects[index].ecosystem, ecosystem))
            };
            let workspace_index = list_same_ecosystem()
                .copied()
                .find(|&index| member_sets[index].contains(directory));
            let nearest = enclosing_projects
                .iter()
                .map(|&index| &projects[index])
                .find(|project| !project.ecosystem.fallback);
            let is_too_deep = nearest.is_some_and(|project| {
                get_relative_path(project.directory, directory)
                    .split('/')
                    .count()
                    > MAX_NESTED_DEPTH
            });
            let is_part_of_enclosing =
                !ecosystem.allows_nesting && list_same_ecosystem().next().is_some();
            if workspace_index.is_none()
                && (is_auxiliary_path(manifest) || is_too_deep || is_part_of_enclosing)
            {
                continue;
            }
            let mut project = Project {
                tree,
                ecosystem,
                directory,
                manifest,
                workspace: workspace_index.map(|index| {
                    projects[index]
                        .workspace
                        .unwrap_or(projects[index].directory)
                }),
                has_members: false,
                language: None,
                extension: Vec::new(),
                fact_cache: Default::default(),
            };
            // Parse the manifest now, so that an invalid one is reported in the notes.
            tree.get_document(manifest);
            let is_standalone = workspace_index.is_some()
                || nearest.is_none()
                || has_any_fact(&project, &["test", "framework", "members"]);
            if is_standalone && project.get_first_fact("ignored").is_none() {
                let source_count = count_sources(&mut project);
                if source_count == 0 && workspace_index.is_none() && nearest.is_some() {
                    continue;
                }
                candidates.push((source_count, project, workspace_index));
            }
        }
        candidates.sort_by_key(|(source_count, project, _)| {
            let is_server = RULES.is_server(project.get_first_fact("framework").as_ref());
            (
                project.ecosystem.fallback,
                *source_count == 0,
                !is_server,
                Reverse(*source_count),
            )
        });
        for (rank, (source_count, project, workspace_index)) in candidates.into_iter().enumerate() {
            let is_secondary = rank > 0 || (source_count == 0 && directory != ".");
            let has_no_commands = !has_any_fact(&project, &["test", "build", "members"]);
            if (rank > 0 && (project.ecosystem.fallback || source_count == 0))
                || (is_secondary && has_no_commands && workspace_index.is_none())
            {
                continue;
            }
            if let Some(workspace_index) = workspace_index {
                projects[workspace_index].has_members = true;
                projects[workspace_index].fact_cache.take();
            }
            projects_by_directory
                .entry(directory)
                .or_default()
                .push(projects.len());
            member_sets.push(Members::from_project(&project));
            projects.push(project);
        }
    }
    projects
}

/// Maps a depth and directory, then an ecosystem index, to the best manifest's rank and path.
type Manifests<'a> = BTreeMap<(usize, &'a str), BTreeMap<usize, (usize, &'a str)>>;

fn find_manifests(tree: &FileTree) -> Manifests<'_> {
    let mut manifests = Manifests::new();
    for file in tree.list_files_under(".") {
        let file_name = get_file_name(file);
        for (index, ecosystem) in RULES.stacks.iter().enumerate() {
            if let Some(rank) = ecosystem.get_manifest_rank(file_name)
                && !is_under_directory(file, &RULES.excluded_directories)
                && (!ecosystem.fallback || file == file_name)
            {
                let ecosystems = manifests
                    .entry((file.matches('/').count(), get_parent_directory(file)))
                    .or_default();
                let best = ecosystems.entry(index).or_insert((rank, file));
                *best = (rank, file).min(*best);
            }
        }
    }
    manifests
}

fn has_any_fact(project: &Project, facts: &[&str]) -> bool {
    facts
        .iter()
        .any(|fact| project.get_first_fact(fact).is_some())
}

/// Sets the language of `project`, and returns its number of source files.
fn count_sources(project: &mut Project) -> usize {
    let mut counts = BTreeMap::new();
    let sources = project
        .tree
        .list_files_under(project.directory)
        .filter_map(|file| {
            let (stem, extension) = get_file_name(file).rsplit_once('.')?;
            let language = project.ecosystem.languages.get(extension)?;
            let is_incidental = stem.starts_with('.')
                || [".d", ".config", ".min"]
                    .iter()
                    .any(|suffix| stem.ends_with(suffix));
            (!is_incidental).then_some((language, file))
        });
    for (language, file) in sources
        .take(MAX_COUNTED_FILES)
        .filter(|(_, file)| !is_under_directory(file, &RULES.excluded_directories))
    {
        counts.entry(language).or_insert((0, file)).0 += 1;
    }
    let most_frequent = counts.iter().max_by_key(|(_, (count, _))| *count);
    project.language = most_frequent.map(|(&language, (_, file))| {
        Fact::new(language.clone(), &join_path(project.directory, file))
    });
    counts.values().map(|(count, _)| count).sum()
}

/// The globs that select a workspace's member directories.
struct Members {
    included: GlobSet,
    excluded: GlobSet,
}

impl Members {
    fn from_project(project: &Project) -> Self {
        let patterns = project.get_all_facts("members");
        let build_glob_set = |is_excluded: bool| {
            let patterns = patterns
                .iter()
                .filter(|pattern| pattern.value.starts_with('!') == is_excluded);
            let globs = patterns.filter_map(|pattern| {
                let path = pattern.value.trim_start_matches('!');
                let path = join_path(&globset::escape(project.directory), path);
                let glob = GlobBuilder::new(&path).literal_separator(true).build();
                glob.map_err(|error| {
                    project
                        .tree
                        .add_note(format!("{}: {error}", pattern.source))
                })
                .ok()
            });
            GlobSet::new(globs.collect::<Vec<_>>()).unwrap_or_default()
        };
        Self {
            included: build_glob_set(false),
            excluded: build_glob_set(true),
        }
    }

    fn contains(&self, directory: &str) -> bool {
        self.included.is_match(directory) && !self.excluded.is_match(directory)
    }
}
