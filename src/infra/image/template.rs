//! Builds a service's template from the rules in `assets/image`.

use std::sync::LazyLock;

use super::defaults::{IMAGE_DEFAULTS, NativePackages, PATH};
use super::description::{BuildStage, RuntimeStage, VariableMap, resolve_image_path};
use super::version::VersionRequirement;
use crate::infra::detect;
use crate::infra::detect::{ExtensionRules, Fact, ServiceFacts};

pub(super) static IMAGE_RULES: LazyLock<ExtensionRules> = LazyLock::new(|| {
    toml::from_str(include_str!("../../../assets/image/stacks.toml")).expect("the rules are valid")
});

/// A service's description, with a placeholder for the runtime version in its package names.
pub(super) struct ServiceTemplate {
    pub path: String,
    pub manifest: String,
    pub version_requirement: Option<VersionRequirement>,
    /// A requested runtime version that could not be parsed.
    pub unknown_version: Option<Fact<String>>,
    pub build: BuildStage,
    pub runtime: RuntimeStage,
    /// The commands and environment variables that the toolchain needs wherever it is installed.
    pub tools: Vec<String>,
    pub tool_variables: VariableMap,
    pub notes: Vec<String>,
}

impl ServiceTemplate {
    pub(super) fn new(service: &detect::DetectedService, facts: ServiceFacts) -> Self {
        let tools = facts.get_all_values("tools");
        let tool_variables = get_fact_variables(&facts, "toolchain_environment");
        let mut build = BuildStage {
            packages: get_fact_words(&facts, "toolchain"),
            environment: get_fact_variables(&facts, "build_environment"),
            commands: [tools.clone(), facts.get_all_values("commands")].concat(),
            caches: facts.get_all_values("build_caches"),
            artifacts: facts.get_all_values("artifacts"),
        };
        build.environment.extend(tool_variables.clone());
        let mut runtime = build_runtime_stage(service, &facts);
        for package in &service.native_packages {
            // A package without a Wolfi mapping keeps its Debian name.
            let mapping = IMAGE_DEFAULTS.native.get(&package.value).cloned();
            let native = mapping.unwrap_or_else(|| NativePackages {
                build: vec![package.value.clone()],
                runtime: vec![package.value.clone()],
            });
            build.packages.extend(native.build);
            runtime.packages.extend(native.runtime);
        }
        let version_requirement =
            facts
                .get_first_value("versioned")
                .map(|package_pattern| VersionRequirement {
                    package_pattern,
                    default_version: facts.get_first_value("usual_version").unwrap_or_default(),
                    range: facts.get_first_value("version").unwrap_or_default(),
                    accepts_newer: facts.get_first_value("takes_newer").is_some(),
                });
        let has_empty_range = version_requirement
            .as_ref()
            .is_some_and(|requirement| requirement.range.is_empty());
        Self {
            path: service.path.clone(),
            manifest: service.manifest.clone().unwrap_or_default(),
            version_requirement,
            unknown_version: service.runtime_version.clone().filter(|_| has_empty_range),
            build,
            runtime,
            tools,
            tool_variables,
            notes: facts.get_all_values("notes"),
        }
    }
}

fn build_runtime_stage(service: &detect::DetectedService, facts: &ServiceFacts) -> RuntimeStage {
    let start_command = facts.get_first_value("launch").unwrap_or_default();
    let mut runtime = RuntimeStage {
        packages: [
            IMAGE_DEFAULTS.runtime_packages.clone(),
            get_fact_words(facts, "runtime_packages"),
        ]
        .concat(),
        environment: get_fact_variables(facts, "runtime_environment"),
        start: shell_words::split(&start_command).unwrap_or_default(),
        ..RuntimeStage::default()
    };
    if runtime.start.first().is_some_and(|program| program == "sh") {
        runtime.packages.push("busybox".to_owned());
    }
    let program_directories = facts.get_all_values("programs");
    if !program_directories.is_empty() {
        let mut directories: Vec<_> = program_directories
            .iter()
            .map(|program_directory| resolve_image_path(&service.path, program_directory))
            .collect();
        directories.dedup();
        let path = format!("{}:{PATH}", directories.join(":"));
        runtime.environment.insert("PATH".to_owned(), path);
    }
    let port = facts
        .get_first_value("listening")
        .and_then(|value| value.parse().ok());
    if let Some(port) = port.filter(|port: &u16| *port != 0) {
        runtime.ports.push(port);
        let address_variables = [("HOST", "0.0.0.0".to_owned()), ("PORT", port.to_string())];
        let address_variables = address_variables.map(|(name, value)| (name.to_owned(), value));
        runtime.environment.extend(address_variables);
        if let Some(endpoint) = &service.health_endpoint {
            // Wolfi's busybox has no wget.
            runtime.packages.push("wget".to_owned());
            let url = format!("http://127.0.0.1:{port}{}", endpoint.value);
            let health_check = ["wget", "-q", "-O", "/dev/null", &url];
            runtime.health_check = health_check.map(str::to_owned).into();
        }
    }
    runtime
}

fn get_fact_words(facts: &ServiceFacts, fact: &str) -> Vec<String> {
    let values = facts.get_all_values(fact).join(" ");
    values.split_whitespace().map(str::to_owned).collect()
}

fn get_fact_variables(facts: &ServiceFacts, fact: &str) -> VariableMap {
    let values = facts.get_all_values(fact);
    let pairs = values
        .iter()
        .filter_map(|assignment| assignment.split_once('='));
    pairs
        .map(|(name, value)| (name.into(), value.into()))
        .collect()
}
