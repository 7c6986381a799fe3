//! Runs each program in a container of its own, under podman or docker.
//!
//! Sandbox rules become mounts at their host paths, except that the worktree is mounted at the
//! checkout's path. No other host path is visible.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::sandbox::{PathAccess, ROOT_CAPABILITIES, SandboxRules};
use super::{Command, Environment, IsolationBackend, PROXY_VARIABLE, ProcessSpawner};
use crate::base::text::to_single_line;
use crate::config::host::ContainerConfig;

/// Wraps the container engine's client and stops the container on a signal, since a container
/// outlives a killed client. Both engines exit with status 125 on an error of their own.
const PROXY_SCRIPT: &str = r#"
    unset CANTATA_ESCORT
    name=$0 report=$1 engine=$2
    shift
    exec 3<&0
    "$@" <&3 3<&- &
    client=$!
    leave() {
        "$engine" stop -t 1 "$name"
        kill -s KILL $client
        "$engine" rm -f "$name"
        exit 143
    }
    trap 'leave >/dev/null 2>&1' TERM HUP
    wait $client
    status=$?
    [ $status != 125 ] || echo "$engine could not run the container" >"$report"
    exit $status
"#;

pub struct ContainerBackend {
    pub container: ContainerConfig,
    pub rules: SandboxRules,
    /// See [`IsolationBackend::get_error_file`].
    pub error_file: PathBuf,
}

pub const MISSING_IMAGE_HINT: &str =
    "`cantata image --dev` builds the image, or `image` under [container] names one";

/// Whether to pull an image that is not available locally.
#[derive(PartialEq)]
pub enum PullPolicy {
    IfMissing,
    Never,
}

/// Checks that the image exists, pulling it if `pull_policy` allows, and returns the container
/// engine's name. Blocks.
pub fn ensure_image(
    container: &ContainerConfig,
    host: &ProcessSpawner,
    pull_policy: PullPolicy,
) -> Result<String, String> {
    let configured_engine = container.engine.as_deref();
    let engines = configured_engine.map_or(vec!["podman", "docker"], |name| vec![name]);
    let engine = engines
        .iter()
        .find(|name| host.find_program(name).is_some());
    let engine = engine.ok_or_else(|| format!("{} is not installed", engines.join(" or ")))?;
    let run_engine = |subcommand: &[&str]| {
        let command = Command::new(engine, Path::new("/")).args(subcommand);
        let output = host.capture_output(&command.args([&container.image]), b"");
        let output = output.map_err(|error| format!("{engine}: {error}"))?;
        let stderr = to_single_line(&String::from_utf8_lossy(&output.stderr));
        let format_error = || format!("{engine} has no image {} ({stderr})", container.image);
        output
            .status
            .success()
            .then_some(())
            .ok_or_else(format_error)
    };
    match run_engine(&["image", "inspect"]) {
        Err(_)
            if pull_policy == PullPolicy::IfMissing
                && !container.image.starts_with("localhost/") =>
        {
            run_engine(&["pull", "--quiet"])?
        }
        inspect_result => inspect_result?,
    }
    Ok((*engine).to_owned())
}

impl IsolationBackend for ContainerBackend {
    fn wrap_command(
        &self,
        inner: &Command,
        environment: &Environment,
        in_terminal: bool,
    ) -> io::Result<Command> {
        let engine = self.container.engine.as_deref().unwrap_or("podman");
        let name = format!("cantata-{}", uuid::Uuid::new_v4().simple());
        let dir = std::path::absolute(&inner.dir)?;
        let mut outer = Command::new("/bin/sh", &dir)
            .args(["-c", PROXY_SCRIPT, &name])
            .args([&self.error_file])
            .args([Command::new(engine, &dir).resolve_executable(environment)?])
            .args(["run", "--rm", "--interactive", "--init", "--pull=never"])
            .args(["--name", &name, "--label=cantata", "--log-driver=none"])
            .args(["--security-opt=no-new-privileges", "--cap-drop=ALL"])
            // Otherwise SELinux would require relabelling the user's files.
            .args(["--security-opt=label=disable"])
            .args(build_user_options(engine))
            .env(PROXY_VARIABLE, "1");
        if in_terminal {
            outer = outer.args(["--tty", "--detach-keys=", "--env=TERM"]);
        }

        // Values are passed through the client's environment, so that `ps` does not show them.
        outer.env.extend(inner.env.iter().cloned());
        outer.env.extend(self.rules.added_variables.iter().cloned());
        outer.env.extend(self.rules.list_overrides(inner));
        let allowed_names = self.rules.list_allowed_variables();
        let allowed_names = allowed_names.filter(|name| !inner.unset.contains(name));
        let command_names = outer.env.iter().map(|(name, _)| name);
        let names = allowed_names
            .chain(command_names)
            .filter(|name| *name != PROXY_VARIABLE);
        let mut names: Vec<OsString> = names.cloned().collect();
        names.push("HOME".into());
        let env_arguments = names.into_iter().flat_map(|name| ["--env".into(), name]);

        let (mut mounts, mapped_command) = self.rules.resolve_for_command(inner);
        let program = Path::new(&mapped_command.program);
        if mapped_command.program == inner.program && program.is_absolute() && program.is_file() {
            mounts.insert(program.to_owned(), PathAccess::ReadOnly);
        }
        Ok(outer
            .args(env_arguments)
            .args(build_mount_arguments(
                &mounts,
                self.rules.get_path_rules(),
                engine,
            )?)
            .args([
                "--workdir".as_ref(),
                std::path::absolute(&mapped_command.dir)?.as_os_str(),
            ])
            .args(["--entrypoint=/usr/bin/env", &self.container.image, "--"])
            .args([&mapped_command.program])
            .args(&mapped_command.args))
    }

    fn get_path_mappings(&self) -> Vec<(PathBuf, PathBuf)> {
        self.rules.list_path_mappings()
    }

    fn get_error_file(&self) -> Option<&Path> {
        Some(&self.error_file)
    }
}

/// Returns the options that make the user the owner of files created in a mount.
fn build_user_options(engine: &str) -> Vec<String> {
    let uid = nix::unistd::geteuid();
    let gid = nix::unistd::getegid();
    let mut options = vec![format!("--user={uid}:{gid}")];
    if uid.is_root() {
        options.extend(ROOT_CAPABILITIES.map(|name| format!("--cap-add={name}")));
    } else if engine == "podman" {
        options.push("--userns=keep-id".to_owned());
    }
    options
}

/// `path_rules` has the paths as configured, and `mounts` has the canonical paths.
fn build_mount_arguments(
    mounts: &BTreeMap<PathBuf, PathAccess>,
    path_rules: &[(PathBuf, PathAccess)],
    engine: &str,
) -> io::Result<Vec<String>> {
    let find_rule = |path: &Path| {
        let mut ancestors = path.ancestors();
        ancestors.find_map(|ancestor| mounts.get_key_value(ancestor))
    };
    let is_visible = |path: &Path| {
        matches!(
            find_rule(path),
            Some((
                _,
                PathAccess::ReadOnly | PathAccess::Writable | PathAccess::ReplacedBy(_)
            ))
        )
    };
    let mut targets = BTreeMap::new();
    for (path, access) in mounts {
        let format_bind_mount =
            |source: &Path| format!("type=bind,{}", format_csv_field("source", source));
        let mount = match access {
            PathAccess::ReadOnly => format_bind_mount(path) + ",readonly",
            PathAccess::Writable => format_bind_mount(path),
            PathAccess::ReplacedBy(source) => format_bind_mount(source) + ",readonly",
            PathAccess::DivertedTo(source) => format_bind_mount(source),
            PathAccess::Hidden if !path.parent().is_some_and(is_visible) => continue,
            PathAccess::Hidden if !path.is_dir() => format_bind_mount(Path::new("/dev/null")),
            // Without `notmpcopyup`, podman copies the hidden directory's content into the tmpfs.
            _ if engine == "podman" => "type=tmpfs,notmpcopyup".to_owned(),
            PathAccess::Hidden | PathAccess::Temporary => "type=tmpfs".to_owned(),
        };
        targets.insert(path.clone(), mount);
    }

    // The container lacks host symlinks, such as a `~/.claude` that points into the user's
    // dotfiles.
    for (symlink, _) in path_rules {
        let link_target = symlink.canonicalize();
        let directory = symlink.parent().map(Path::canonicalize);
        if let (Ok(link_target), Some(Ok(directory))) = (link_target, directory)
            && link_target != *symlink
            && !is_visible(&directory)
        {
            let map_to_symlink = |(path, mount): (&PathBuf, &String)| {
                let aliased_path = symlink.join(path.strip_prefix(&link_target).ok()?);
                Some((aliased_path.components().collect(), mount.clone()))
            };
            targets.extend(Vec::from_iter(targets.iter().filter_map(map_to_symlink)));
        }
    }

    // Docker would create missing mount points as root, and the user could not delete them.
    for directory in targets.keys().filter_map(|path| path.parent()) {
        if let Some((mount_root, PathAccess::DivertedTo(source))) = find_rule(directory) {
            fs::create_dir_all(
                source.join(directory.strip_prefix(mount_root).unwrap_or(mount_root)),
            )?;
        }
    }
    let format_argument = |(path, mount): (PathBuf, _)| {
        format!("--mount={mount},{}", format_csv_field("target", &path))
    };
    Ok(targets.into_iter().map(format_argument).collect())
}

/// Both engines parse a `--mount` value as a CSV record.
fn format_csv_field(name: &str, path: &Path) -> String {
    let value = path.to_string_lossy().replace('"', "\"\"");
    format!("\"{name}={value}\"")
}
