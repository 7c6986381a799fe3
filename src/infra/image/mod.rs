//! Container images: from detection to a description, a Containerfile and a build.
//!
//! `docs/images.md` describes each of them.

mod builder;
mod containerfile;
mod context;
mod defaults;
mod description;
mod error;
mod index;
mod lint;
mod resolve;
mod template;
mod version;

use std::path::{Path, PathBuf};

pub use builder::{BuildTarget, Builder, BuilderKind, BuiltImage};
pub use description::BuildDescription;
pub use error::Error;

use crate::base::source_file::SourceFile;
use crate::config::Config;
use crate::config::agent::AgentKind;
use crate::infra::git::Repo;
use crate::infra::process::{Environment, ProcessSpawner};
use index::PackageIndex;
use lint::DescriptionError;

/// The options of `cantata image`.
pub struct ImageOptions {
    pub directory: PathBuf,
    /// A description file to use instead of detection.
    pub file: Option<PathBuf>,
    pub is_dev: bool,
    pub agents: Vec<String>,
    /// Names or paths; with none, every service.
    pub services: Vec<String>,
    pub base: Option<String>,
    pub repository: Option<String>,
    pub refreshes_index: bool,
    /// Whether to continue, with a note, if the package index cannot be read.
    pub may_skip_index: bool,
}

/// A description, with the data required to validate and build it.
pub struct BuildPlan {
    pub description: BuildDescription,
    /// Warnings to show to the user.
    pub notes: Vec<String>,
    options: ImageOptions,
    spawner: ProcessSpawner,
    /// The directory that contains the sources.
    root: PathBuf,
    source: Option<SourceFile>,
    index: Option<PackageIndex>,
}

impl BuildPlan {
    /// Reads the description or detects one, and fetches the index. The only program that it runs
    /// is git.
    pub async fn new(options: ImageOptions) -> Result<Self, Error> {
        let spawner = ProcessSpawner::new(Environment::from_current_process());
        let directory = options
            .directory
            .canonicalize()
            .ok()
            .filter(|path| path.is_dir());
        let directory = directory.ok_or_else(|| Error::NotDirectory(options.directory.clone()))?;
        let checkout = options
            .is_dev
            .then(|| Repo::discover_repository(spawner.clone(), &directory));
        let root = match checkout {
            Some(Ok(repo)) => repo.get_checkout().to_owned(),
            _ => directory,
        };
        let source = options
            .file
            .as_deref()
            .map(SourceFile::read_file)
            .transpose()?;
        let mut description = match &source {
            Some(source) => BuildDescription::parse_source(source)?,
            None => BuildDescription::default(),
        };
        // Flags and environment variables both override the description file, which may be shared.
        let get_override = |flag: &Option<String>, variable| {
            flag.clone()
                .or(spawner.get_variable(variable).map(str::to_owned))
        };
        let file_error = lint::lint_mirrors(&description);
        file_error.map_or(Ok(()), |lint_error| {
            Err(lint_error.into_error(source.as_ref()))
        })?;
        description.base =
            get_override(&options.base, "CANTATA_IMAGE_BASE").unwrap_or(description.base);
        description.repository = get_override(&options.repository, "CANTATA_IMAGE_REPOSITORY")
            .unwrap_or(description.repository);
        if let Some(DescriptionError { message, hint, .. }) = lint::lint_mirrors(&description) {
            return Err(Error::InvalidValue { message, hint });
        }

        let mut notes = Vec::new();
        let result =
            PackageIndex::load_index(&description.repository, options.refreshes_index, &mut notes);
        let index = match result.await {
            Err(error) if options.may_skip_index => {
                notes.push(format!("package names were not checked: {error}"));
                None
            }
            result => Some(result?),
        };
        if source.is_none() {
            let resolver = resolve::TemplateResolver::from_directory(&root, &mut notes);
            if options.is_dev {
                let agents = select_agents(&options.agents, &root, &spawner, &mut notes)?;
                description.dev =
                    Some(resolver.resolve_dev_image(&agents, index.as_ref(), &mut notes));
            } else {
                description.services = resolver.resolve_services(index.as_ref(), &mut notes)?;
                description.services = select_services(&description, &options.services)?
                    .into_iter()
                    .map(|(_, service)| service.clone())
                    .collect();
            }
        }
        Ok(Self {
            description,
            notes,
            options,
            spawner,
            root,
            source,
            index,
        })
    }

    /// Returns the requested images, or the first lint error in their description.
    pub fn list_targets(&self) -> Result<Vec<BuildTarget>, Error> {
        let description = &self.description;
        let index = self.index.as_ref();
        let fail_on_error = |error: Option<DescriptionError>| match error {
            Some(error) => Err(error.into_error(self.source.as_ref())),
            None => Ok(()),
        };
        fail_on_error(lint::lint_structure(description, self.options.is_dev))?;
        if let Some(dev) = description.dev.as_ref().filter(|_| self.options.is_dev) {
            fail_on_error(lint::lint_dev_image(dev, index))?;
            return Ok(vec![BuildTarget {
                name: "dev".to_owned(),
                tag: crate::config::host::get_dev_image_name(&self.root),
                containerfile: containerfile::render_dev_containerfile(description, dev),
                ports: Vec::new(),
            }]);
        }
        let services = select_services(description, &self.options.services)?;
        let targets = services.into_iter().map(|(service_index, service)| {
            fail_on_error(lint::lint_service(
                service_index,
                service,
                &self.root,
                index,
            ))?;
            Ok(BuildTarget {
                name: service.name.clone(),
                tag: format!("localhost/{}:latest", service.name),
                containerfile: containerfile::render_service_containerfile(description, service),
                ports: service.runtime.ports.clone(),
            })
        });
        targets.collect()
    }

    /// Finds a builder and copies the sources into its context, which is empty for the dev image.
    pub fn prepare_builder(
        &self,
        kind: Option<BuilderKind>,
        should_attest: bool,
    ) -> Result<Builder, Error> {
        let builder = Builder::find_available_builder(&self.spawner, kind, should_attest)?;
        if !self.options.is_dev {
            context::copy_sources(&self.spawner, &self.root, &builder.get_context_directory())?;
        }
        Ok(builder)
    }
}

/// Returns the services whose name or path is in `names`, each with its index in `description`.
fn select_services<'a>(
    description: &'a BuildDescription,
    names: &[String],
) -> Result<Vec<(usize, &'a description::ServiceImage)>, Error> {
    let services = &description.services;
    let is_match = |service: &description::ServiceImage, name: &String| {
        service.name == *name || Path::new(".").join(&service.path) == Path::new(".").join(name)
    };
    let is_unknown = |name: &&String| !services.iter().any(|service| is_match(service, name));
    if let Some(name) = names.iter().find(is_unknown) {
        return Err(Error::NoSuchService {
            name: name.clone(),
            known: services
                .iter()
                .map(|service| service.name.clone())
                .collect(),
        });
    }
    let indexed_services = services.iter().enumerate();
    Ok(indexed_services
        .filter(|(_, service)| names.is_empty() || names.iter().any(|name| is_match(service, name)))
        .collect())
}

/// Returns the agent CLIs to install: `requested`, else those in the config, else the first on the
/// PATH.
fn select_agents(
    requested: &[String],
    checkout: &Path,
    spawner: &ProcessSpawner,
    notes: &mut Vec<String>,
) -> Result<Vec<AgentKind>, Error> {
    let config = Config::load_merged_config(checkout)?;
    let mut built_in_names = AgentKind::BUILT_IN.into_iter().map(AgentKind::get_name);
    let find_installed_agent = || built_in_names.find(|name| spawner.find_program(name).is_some());
    let default_agent = config.agent.as_deref().or_else(find_installed_agent);
    let mut names: Vec<&str> = requested.iter().map(String::as_str).collect();
    if names.is_empty() {
        names.push(default_agent.unwrap_or(AgentKind::Claude.get_name()));
        names.extend(
            config
                .roles
                .values()
                .filter_map(|role| role.agent.as_deref()),
        );
        names.extend(
            config
                .agents
                .values()
                .filter_map(|profile| profile.fallback.as_deref()),
        );
    }
    let mut kinds = Vec::new();
    for name in names {
        let kind = config.agents.get(name).map(|profile| profile.kind);
        match kind.or(AgentKind::find_built_in_agent(name)) {
            None => return Err(Error::NoSuchAgent(name.to_owned())),
            Some(kind) if kinds.contains(&kind) => {}
            Some(kind) if AgentKind::BUILT_IN.contains(&kind) => kinds.push(kind),
            Some(_) => notes.push(format!(
                "the agent `{name}` is your own program, so the image does not install it"
            )),
        }
    }
    Ok(kinds)
}
