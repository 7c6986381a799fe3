//! Renders a description as a Containerfile. Commands use the JSON form, which builders do not
//! expand.

use std::collections::BTreeSet;

use super::defaults::PATH;
use super::description::{
    BuildDescription, DevImage, SOURCE_DIRECTORY, ServiceImage, VariableMap, resolve_image_path,
};
use crate::base::id;

const USER: &str = "65532:65532";
const PACKAGE_CACHE: &str = "/var/cache/packages";

/// The directory in which the final image's file system is assembled. apk is not installed in it.
const SYSTEM_ROOT: &str = "/system";

/// The commands that run after the packages are installed in `SYSTEM_ROOT`.
const FINALIZE_SYSTEM_COMMANDS: [&str; 5] = [
    "cd /system",
    "for apk in sbin/apk usr/sbin/apk usr/bin/apk; do if [ -f $apk ]; then echo 'a runtime package depends on apk-tools' >&2; exit 1; fi; done",
    "rm -rf dev/* && mkdir -p home/nonroot && chown 65532:65532 home/nonroot",
    "echo nonroot:x:65532:65532::/home/nonroot:/sbin/nologin >> etc/passwd",
    "echo nonroot:x:65532: >> etc/group",
];

/// Renders three stages: the build, the runtime packages, and a `scratch` image that copies both.
pub(super) fn render_service_containerfile(
    description: &BuildDescription,
    service: &ServiceImage,
) -> String {
    let ServiceImage { build, runtime, .. } = service;
    let directory = resolve_image_path(&service.path, ".");
    let mut lines = vec![format!("FROM {} AS build", description.base)];
    lines.push("USER 0:0".to_owned());
    lines.extend(render_package_install(description, &[], &build.packages));
    lines.extend(render_environment(&[("HOME", "/root")], &build.environment));
    lines.extend([
        format!("COPY . {SOURCE_DIRECTORY}"),
        format!("WORKDIR {directory}"),
    ]);
    let caches: BTreeSet<_> = build
        .caches
        .iter()
        .map(|cache| resolve_image_path(&service.path, cache))
        .collect();
    let mounts = render_cache_mounts(&service.name, &Vec::from_iter(caches));
    lines.extend(
        build
            .commands
            .iter()
            .map(|command| render_shell_command(&mounts, command)),
    );

    lines.push(format!("\nFROM {} AS system", description.base));
    lines.push("USER 0:0".to_owned());
    let system_root_options = [
        "--root",
        SYSTEM_ROOT,
        "--initdb",
        "--keys-dir",
        "/etc/apk/keys",
    ];
    lines.extend(render_package_install(
        description,
        &system_root_options,
        &runtime.packages,
    ));
    lines.push(render_shell_command(
        "",
        &FINALIZE_SYSTEM_COMMANDS.join(" && "),
    ));

    lines.push("\nFROM scratch".to_owned());
    lines.push(format!("COPY --from=system {SYSTEM_ROOT}/ /"));
    lines.extend(build.artifacts.iter().map(|artifact| {
        let path = resolve_image_path(&service.path, artifact);
        format!(
            "COPY --from=build --chown={USER} {}",
            render_json_array(&[&path, &path])
        )
    }));
    let defaults = [("HOME", "/home/nonroot"), ("PATH", PATH)];
    lines.extend(render_environment(&defaults, &runtime.environment));
    lines.extend([format!("WORKDIR {directory}"), format!("USER {USER}")]);
    lines.extend(runtime.ports.iter().map(|port| format!("EXPOSE {port}")));
    if !runtime.health_check.is_empty() {
        let health_check = render_json_array(&runtime.health_check);
        lines.push(format!(
            "HEALTHCHECK --timeout=5s --start-period=30s CMD {health_check}"
        ));
    }
    lines.push(format!("CMD {}\n", render_json_array(&runtime.start)));
    lines.join("\n")
}

/// Renders a single stage that works with any user id and home directory.
pub(super) fn render_dev_containerfile(description: &BuildDescription, dev: &DevImage) -> String {
    let mut lines = vec![format!("FROM {}", description.base), "USER 0:0".to_owned()];
    lines.extend(render_package_install(description, &[], &dev.packages));
    lines.extend(render_environment(&[("PATH", PATH)], &dev.environment));
    let mount = render_cache_mounts("dev", &["/root/.npm"]);
    lines.extend(
        dev.commands
            .iter()
            .map(|command| render_shell_command(&mount, command)),
    );
    lines.push(render_shell_command(
        "",
        "mkdir -p /root && chmod 755 /root",
    ));
    lines.push("ENTRYPOINT []\nCMD [\"/bin/sh\"]\n".to_owned());
    lines.join("\n")
}

/// Installs `packages` only from `description.repository`, ignoring the base image's repositories.
fn render_package_install(
    description: &BuildDescription,
    options: &[&str],
    packages: &[String],
) -> Option<String> {
    let repository = description.repository.trim_end_matches('/');
    let mut arguments = vec!["apk", "add", "--update-cache", "--cache-dir", PACKAGE_CACHE];
    arguments.extend([
        "--repositories-file",
        "/dev/null",
        "--repository",
        repository,
    ]);
    arguments.extend(options);
    arguments.extend(packages.iter().map(String::as_str));
    let mount = render_cache_mounts(repository, &[PACKAGE_CACHE]);
    (!packages.is_empty()).then(|| format!("RUN {mount}{}", render_json_array(&arguments)))
}

/// Renders cache mounts for `directories`, shared only between builds with the same `owner`. Only
/// the last mount is locked: buildah 1.28 releases no other lock, and would deadlock at the next
/// command.
fn render_cache_mounts(owner: &str, directories: &[impl AsRef<str>]) -> String {
    let render_mount = |(index, directory): (usize, &str)| {
        let id = &id::compute_sha256(format!("{owner} {directory}").as_bytes())[..16];
        let sharing_option = if index + 1 == directories.len() {
            ",sharing=locked"
        } else {
            ""
        };
        format!("--mount=type=cache,id=cantata-{id},target={directory}{sharing_option} \\\n    ")
    };
    directories
        .iter()
        .map(AsRef::as_ref)
        .enumerate()
        .map(render_mount)
        .collect()
}

fn render_shell_command(mounts: &str, line: &str) -> String {
    format!(
        "RUN {mounts}{}",
        render_json_array(&["/bin/sh", "-ec", line])
    )
}

fn render_environment(defaults: &[(&str, &str)], overrides: &VariableMap) -> Vec<String> {
    let defaults = defaults
        .iter()
        .copied()
        .filter(|(name, _)| !overrides.contains_key(*name));
    let variables = defaults.chain(overrides.iter().map(|(name, value)| (&**name, &**value)));
    let render_variable = |(name, value): (&str, &str)| {
        let value = value
            .replace('\\', r"\\")
            .replace('"', "\\\"")
            .replace('$', r"\$");
        format!("ENV {name}=\"{value}\"")
    };
    variables.map(render_variable).collect()
}

/// Renders `elements` as a one-line JSON array, with `<<` escaped so that it cannot start a
/// here-document.
fn render_json_array(elements: &[impl AsRef<str>]) -> String {
    let quoted = elements
        .iter()
        .map(|element| serde_json::Value::from(element.as_ref()).to_string());
    let quoted: Vec<String> = quoted.collect();
    format!("[{}]", quoted.join(", ").replace("<<", r"\u003c\u003c"))
}
