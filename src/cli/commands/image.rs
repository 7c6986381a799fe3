//! `cantata image`. It needs no engine, and writes nothing into the project.

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use serde_json::json;

use crate::base::text::{format_count, strip_control_characters};
use crate::cli::error::{CliExit, CliResult};
use crate::cli::output::console::Console;
use crate::cli::ui::progress::wait_for_termination_signal;
use crate::infra::image::{BuildPlan, BuildTarget, BuilderKind, Error, ImageOptions};
use crate::ipc::{ErrorCode, UserError};

#[derive(Args)]
pub(crate) struct ImageArgs {
    /// The project's directory
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// Print the build description, to edit and pass back with --from; builds nothing
    #[arg(long, conflicts_with = "containerfile")]
    describe: bool,
    /// Print the Containerfile; builds nothing
    #[arg(long)]
    containerfile: bool,
    /// Use this description in place of detection
    #[arg(long, value_name = "FILE")]
    from: Option<PathBuf>,
    /// The image that agents work in: the toolchains, git and the agent's CLI
    #[arg(long)]
    dev: bool,
    /// The agent whose CLI --dev installs; by default those of the config
    #[arg(long, value_name = "NAME", requires = "dev", conflicts_with = "from")]
    agent: Vec<String>,
    /// Only this service, by its name or its directory
    #[arg(long, value_name = "NAME", conflicts_with = "dev")]
    service: Vec<String>,
    /// The image's tag
    #[arg(long, short)]
    tag: Option<String>,
    /// An image in place of Wolfi's base [env: CANTATA_IMAGE_BASE]
    #[arg(long, value_name = "IMAGE")]
    base: Option<String>,
    /// A mirror of Wolfi's packages and their index [env: CANTATA_IMAGE_REPOSITORY]
    #[arg(long, value_name = "URL")]
    repository: Option<String>,
    /// Download the package index, even if its cached copy is fresh
    #[arg(long)]
    refresh_index: bool,
    /// By default, the first of these that works
    #[arg(long, value_enum, ignore_case = true)]
    builder: Option<BuilderName>,
    /// Generate no SBOM or provenance, so that no scanner image is pulled
    #[arg(long)]
    no_attestations: bool,
    /// More options for the builder
    #[arg(last = true, value_name = "BUILDER_OPTION")]
    options: Vec<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum BuilderName {
    #[value(alias = "buildkit", alias = "buildx")]
    Docker,
    Buildah,
}

impl ImageArgs {
    pub(crate) async fn execute_command(self, console: &Console) -> CliResult {
        let plan = BuildPlan::new(ImageOptions {
            directory: self.dir.clone(),
            file: self.from.clone(),
            is_dev: self.dev,
            agents: self.agent.clone(),
            services: self.service.clone(),
            base: self.base.clone(),
            repository: self.repository.clone(),
            refreshes_index: self.refresh_index,
            may_skip_index: self.describe || self.containerfile,
        })
        .await?;
        for text in &plan.notes {
            print_note(console, text);
        }
        if self.describe {
            // Print the description even if it has lint errors, because the user fixes them by
            // editing it.
            match plan.list_targets() {
                Err(Error::InvalidValue { message, .. }) => print_note(console, &message),
                result => drop(result?),
            }
            let text = || serde_json::to_string_pretty(&plan.description).unwrap_or_default();
            console.print_result(
                || strip_control_characters(&text()),
                || json!(plan.description),
            );
            return Ok(CliExit::Done);
        }
        let mut targets = plan.list_targets()?;
        if let Some(tag) = &self.tag {
            require_single_target(&mut targets, "--tag")?.tag = tag.clone();
        }
        if self.containerfile {
            let BuildTarget { containerfile, .. } =
                require_single_target(&mut targets, "--containerfile")?;
            let json = || json!({"containerfile": containerfile, "notes": plan.notes});
            console.print_result(|| strip_control_characters(containerfile), json);
            return Ok(CliExit::Done);
        }
        self.build_images(&plan, targets, console).await
    }

    async fn build_images(
        &self,
        plan: &BuildPlan,
        targets: Vec<BuildTarget>,
        console: &Console,
    ) -> CliResult {
        let builder_kind = self.builder.map(|name| match name {
            BuilderName::Docker => BuilderKind::BuildKit,
            BuilderName::Buildah => BuilderKind::Buildah,
        });
        let builder = plan.prepare_builder(builder_kind, !self.no_attestations)?;
        let name = builder.kind.get_name();
        let mut images = Vec::new();
        let mut termination_signal = std::pin::pin!(wait_for_termination_signal());
        for target in targets {
            console.print_progress(&strip_control_characters(&format!(
                "Building {} with {name}",
                target.tag
            )));
            let print_line = |line: &str| console.print_progress(line);
            match builder
                .build_image(target, &self.options, print_line, &mut termination_signal)
                .await?
            {
                Some(built) => images.push(built),
                None => return Ok(CliExit::Interrupted),
            }
        }
        let text = || {
            let attestation_summary = match (builder.has_sbom, builder.has_provenance) {
                (true, true) => "with an SBOM and provenance".to_owned(),
                (true, false) => format!("with an SBOM; {name} makes no provenance"),
                _ if self.no_attestations => "with no SBOM or provenance".to_owned(),
                _ => format!("with no SBOM or provenance, which this {name} cannot keep"),
            };
            let lines = images.iter().map(|image| {
                let ports = image.ports.iter().map(|port| format!("  port {port}"));
                format!("\n  {}{}", image.tag, ports.collect::<String>())
            });
            let built = format_count(images.len(), "image");
            strip_control_characters(&format!(
                "Built {built}, {attestation_summary}:{}",
                lines.collect::<String>()
            ))
        };
        console.print_result(text, || {
            json!({"images": images, "builder": name, "sbom": builder.has_sbom,
                "provenance": builder.has_provenance, "notes": plan.notes})
        });
        Ok(CliExit::Done)
    }
}

fn print_note(console: &Console, text: &str) {
    console.print_progress(&strip_control_characters(&format!("note: {text}")));
}

fn require_single_target<'a>(
    targets: &'a mut [BuildTarget],
    option: &str,
) -> Result<&'a mut BuildTarget, UserError> {
    let names: Vec<&str> = targets.iter().map(|target| &*target.name).collect();
    let message = format!("{option} is for one image, and there are {}", names.len());
    let hint = format!("choose with --service: {}", names.join(", "));
    match targets {
        [target] => Ok(target),
        _ => Err(UserError::new(ErrorCode::BadInput, message).with_hint(hint)),
    }
}
