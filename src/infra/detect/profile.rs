//! The data types of a detection result.

use serde::Serialize;

use super::ci::Plan;

/// The `source` of a fact that an LLM supplied.
pub const MODEL: &str = "model";

/// A value, and its source file or [`MODEL`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Fact<T> {
    pub value: T,
    pub source: String,
}

impl<T> Fact<T> {
    pub fn new(value: T, source: &str) -> Self {
        let source = source.to_owned();
        Self { value, source }
    }
}

/// The detected services and checks of a repository.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RepoProfile {
    /// In build order: each service follows its dependencies.
    pub services: Vec<DetectedService>,
    /// The monorepo tool that manages the packages.
    pub monorepo: Option<Fact<String>>,
    /// What CI requires or, without CI, what the repository's own scripts and tools check.
    pub plan: Plan,
    /// Warnings about files that could not be read or parsed.
    pub notes: Vec<String>,
}

/// An application, a library, or the root of a workspace.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DetectedService {
    /// Its directory in the repository; `.` for the root.
    pub path: String,
    /// The file that makes the directory a service.
    pub manifest: Option<String>,
    pub name: Option<Fact<String>>,
    /// The path of the service whose workspace lists this one.
    pub workspace: Option<String>,
    /// Whether its test command also tests the members of its workspace.
    pub tests_members: bool,
    pub language: Option<Fact<String>>,
    pub build_system: Option<Fact<String>>,
    pub framework: Option<Fact<String>>,
    pub port: Option<Fact<u16>>,
    /// The runtime or toolchain, such as `node` or `jvm`.
    pub runtime: Option<Fact<String>>,
    pub runtime_version: Option<Fact<String>>,
    pub entry_point: Option<Fact<String>>,
    /// Debian packages that the service requires.
    pub native_packages: Vec<Fact<String>>,
    /// Names of environment variables, never their values.
    pub environment: Vec<Fact<String>>,
    pub health_endpoint: Option<Fact<String>>,
    /// Directories to preserve between builds, relative to `path`.
    pub caches: Vec<Fact<String>>,
    /// The paths of its direct dependencies among the services.
    pub depends_on: Vec<Fact<String>>,
    pub commands: ServiceCommands,
    /// Commands for its own scripts and configured tools, which apply in the absence of CI.
    pub local_checks: Vec<Fact<String>>,
}

/// Shell commands that run in the service's own directory.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ServiceCommands {
    pub install: Option<Fact<String>>,
    pub build: Option<Fact<String>>,
    pub test: Option<Fact<String>>,
    pub lint: Option<Fact<String>>,
    pub typecheck: Option<Fact<String>>,
}

impl DetectedService {
    pub fn has_runtime(&self, runtime: &str) -> bool {
        self.runtime
            .as_ref()
            .is_some_and(|fact| fact.value == runtime)
    }

    pub fn is_javascript(&self) -> bool {
        self.has_runtime("node") || self.has_runtime("bun")
    }

    /// Whether `path` is this service's directory or a descendant of it.
    pub fn contains_path(&self, path: &str) -> bool {
        self.path == "." || std::path::Path::new(path).starts_with(&self.path)
    }

    /// Whether this service is a member of `workspace`. Runtimes are compared too, because one
    /// directory can contain workspaces of two ecosystems.
    pub fn is_member_of(&self, workspace: &DetectedService) -> bool {
        let runtimes =
            [self, workspace].map(|service| service.runtime.as_ref().map(|fact| &fact.value));
        self.workspace.as_ref() == Some(&workspace.path) && runtimes[0] == runtimes[1]
    }
}

impl RepoProfile {
    /// Returns the services with the main one first: the root, else the most likely application.
    pub fn list_services_main_first(&self) -> Vec<&DetectedService> {
        let mut services: Vec<_> = self.services.iter().collect();
        let main = (0..services.len()).min_by_key(|&index| {
            let service = services[index];
            (
                service.language.is_none(),
                service.path != ".",
                service.workspace.is_some(),
                service.path != "." && service.port.is_none(),
                service.path != "." && service.commands.test.is_none(),
            )
        });
        if let Some(main) = main {
            services[..=main].rotate_right(1);
        }
        services
    }
}
