//! Runs an image build with BuildKit or buildah.

use std::collections::VecDeque;
use std::fs;
use std::path::PathBuf;

use futures::StreamExt;
use serde::Serialize;
use tempfile::TempDir;
use tokio_util::codec::{AnyDelimiterCodec, FramedRead};

use super::error::Error;
use crate::base::text;
use crate::infra::process::{Command, PipedProcess, ProcessSpawner};

/// The number of trailing output lines in the error of a failed build.
const TAIL_LINES: usize = 8;

/// The path of the SBOM inside the image for buildah, which does not support attestations.
const SBOM_IN_IMAGE: &str = "/sbom.spdx.json";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BuilderKind {
    BuildKit,
    Buildah,
}

/// An available builder, and a temporary directory for its input that is removed on drop.
pub struct Builder {
    spawner: ProcessSpawner,
    pub kind: BuilderKind,
    pub has_sbom: bool,
    pub has_provenance: bool,
    temporary_directory: TempDir,
}

/// One image to build.
pub struct BuildTarget {
    pub name: String,
    pub tag: String,
    pub containerfile: String,
    pub ports: Vec<u16>,
}

#[derive(Serialize)]
pub struct BuiltImage {
    pub name: String,
    pub tag: String,
    pub id: String,
    pub ports: Vec<u16>,
}

impl BuilderKind {
    pub fn get_name(self) -> &'static str {
        match self {
            Self::BuildKit => "docker buildx",
            Self::Buildah => "buildah",
        }
    }

    /// Returns whether the builder can generate an SBOM, or an error if it is unavailable.
    fn probe_sbom_support(self, spawner: &ProcessSpawner) -> Result<bool, String> {
        let run_probe = |program: &str, arguments: &[&str]| {
            let command = Command::new(program, "/".as_ref()).args(arguments);
            let output = spawner
                .capture_output(&command, &[])
                .map_err(|error| error.to_string())?;
            let decode = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
            if output.status.success() {
                Ok(decode(&output.stdout))
            } else {
                Err(text::truncate_to_width(
                    &text::to_single_line(&decode(&output.stderr)),
                    200,
                ))
            }
        };
        match self {
            Self::BuildKit => {
                run_probe("docker", &["buildx", "version"])?;
                // Docker's classic store rejects an image that has attestations.
                let driver_status =
                    run_probe("docker", &["info", "--format", "{{json .DriverStatus}}"])?;
                Ok(driver_status.contains("io.containerd.snapshotter"))
            }
            Self::Buildah => Ok(run_probe("buildah", &["build", "--help"])?.contains("--sbom")),
        }
    }
}

impl Builder {
    /// Returns the `requested` builder or, if that is `None`, the first available one.
    pub(super) fn find_available_builder(
        spawner: &ProcessSpawner,
        requested: Option<BuilderKind>,
        should_attest: bool,
    ) -> Result<Self, Error> {
        let mut reasons = Vec::new();
        for kind in requested.map_or(vec![BuilderKind::BuildKit, BuilderKind::Buildah], |kind| {
            vec![kind]
        }) {
            match kind.probe_sbom_support(spawner) {
                Err(reason) => reasons.push(reason),
                Ok(can_attest) => {
                    let directory = TempDir::with_prefix("cantata-image-");
                    let builder = Self {
                        spawner: spawner.clone(),
                        kind,
                        has_sbom: should_attest && can_attest,
                        has_provenance: should_attest
                            && can_attest
                            && kind == BuilderKind::BuildKit,
                        temporary_directory: directory
                            .map_err(Error::map_io_error(std::env::temp_dir()))?,
                    };
                    fs::create_dir(builder.get_context_directory())
                        .map_err(Error::map_io_error(builder.get_context_directory()))?;
                    return Ok(builder);
                }
            }
        }
        Err(Error::NoBuilder(reasons.join("; ")))
    }

    pub(super) fn get_context_directory(&self) -> PathBuf {
        self.temporary_directory.path().join("context")
    }

    /// Builds `target`, and calls `on_line` with each line of output. If `stop` completes first,
    /// terminates the builder and returns `None`.
    pub async fn build_image(
        &self,
        target: BuildTarget,
        options: &[String],
        on_line: impl Fn(&str),
        stop: impl Future<Output = ()>,
    ) -> Result<Option<BuiltImage>, Error> {
        let [file, id_file] =
            ["Containerfile", "id"].map(|name| self.temporary_directory.path().join(name));
        fs::write(&file, &target.containerfile).map_err(Error::map_io_error(&file))?;
        let command = self
            .create_command()?
            .args(["--tag", &target.tag, "--file"]);
        let command = command.args([&*file, "--iidfile".as_ref(), &id_file]);
        let command = command.args(options).args([self.get_context_directory()]);
        let PipedProcess {
            stdin,
            stdout,
            stderr,
            mut process,
        } = self
            .spawner
            .spawn(&command)
            .map_err(Error::map_io_error(&command.program))?;
        drop(stdin);
        let create_codec = || AnyDelimiterCodec::new(b"\n".into(), Vec::new());
        let streams = (
            FramedRead::new(stdout, create_codec()),
            FramedRead::new(stderr, create_codec()),
        );
        let mut lines = futures::stream::select(streams.0, streams.1);
        let mut tail = VecDeque::new();
        let completion = async {
            while let Some(Ok(line)) = lines.next().await {
                let line = text::strip_control_characters(&String::from_utf8_lossy(&line));
                on_line(&line);
                tail.push_back(text::truncate_to_width(&line, 300));
                tail.drain(..tail.len().saturating_sub(TAIL_LINES));
            }
            process.wait().await
        };
        let exit = tokio::select! {
            exit = completion => Some(exit),
            () = stop => None,
        };
        let Some(exit) = exit
            .transpose()
            .map_err(Error::map_io_error(&command.program))?
        else {
            process.terminate_tree().await;
            return Ok(None);
        };
        if !exit.is_success() {
            return Err(Error::Build {
                builder: self.kind.get_name(),
                tag: target.tag,
                exit: exit.to_string(),
                tail: Vec::from(tail).join("\n"),
            });
        }
        let id = fs::read_to_string(&id_file).map_err(Error::map_io_error(&id_file))?;
        Ok(Some(BuiltImage {
            name: target.name,
            tag: target.tag,
            id: id.trim().to_owned(),
            ports: target.ports,
        }))
    }

    fn create_command(&self) -> Result<Command, Error> {
        // Relative paths in the user's builder options are resolved from the current directory.
        let current_directory = std::env::current_dir().map_err(Error::map_io_error("."))?;
        let (program, arguments, attestations): (_, &[&str], &[&str]) = match self.kind {
            BuilderKind::BuildKit => (
                "docker",
                &["buildx", "build", "--load", "--progress=plain"],
                &["--sbom=true", "--provenance=mode=max"],
            ),
            // Use the Docker format, because the OCI format does not support `HEALTHCHECK`.
            BuilderKind::Buildah => (
                "buildah",
                &["build", "--layers", "--force-rm", "--format=docker"],
                &["--sbom=syft-spdx", "--sbom-image-output", SBOM_IN_IMAGE],
            ),
        };
        let attestations = match (self.has_sbom, self.kind) {
            (true, _) => attestations,
            (false, BuilderKind::BuildKit) => &["--provenance=false"],
            (false, BuilderKind::Buildah) => &[],
        };
        Ok(Command::new(program, &current_directory)
            .args(arguments)
            .args(attestations))
    }
}
