//! The errors of describing and building an image, with their hints.

use std::io;
use std::path::PathBuf;

use crate::base::diagnostic::Diagnostic;
use crate::config::agent::AgentKind;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    File(#[from] Diagnostic),
    /// An invalid value without a source file: it is from an option or from detection.
    #[error("{message}")]
    InvalidValue { message: String, hint: String },
    #[error("{} is not a directory", .0.display())]
    NotDirectory(PathBuf),
    #[error("no project was detected in {}", .0.display())]
    NoProject(PathBuf),
    #[error("there is no service `{name}` that can be started")]
    NoSuchService { name: String, known: Vec<String> },
    #[error("there is no agent `{0}`")]
    NoSuchAgent(String),
    #[error("the package index {address} cannot be read: {cause}")]
    Index { address: String, cause: String },
    #[error("there is nothing to build images with: {0}")]
    NoBuilder(String),
    #[error("git cannot list the files of {}: {cause}", directory.display())]
    Listing {
        directory: PathBuf,
        cause: crate::infra::git::Error,
    },
    #[error("git ignores every file in {}", .0.display())]
    NoSources(PathBuf),
    #[error("{}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error("{builder} could not build {tag} ({exit}). Its last lines:\n{tail}")]
    Build {
        builder: &'static str,
        tag: String,
        exit: String,
        tail: String,
    },
}

impl Error {
    pub(super) fn map_io_error(path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io {
            path: path.into(),
            cause,
        }
    }

    /// Returns the suggested fix.
    pub fn get_hint(&self) -> Option<String> {
        let hint = match self {
            Self::File(diagnostic) => return diagnostic.hint.clone(),
            Self::Io { .. } | Self::Listing { .. } => return None,
            Self::InvalidValue { hint, .. } => hint,
            Self::NotDirectory(_) => {
                "name the project's directory; a description goes after `--from`"
            }
            Self::NoProject(_) => {
                "name the project's directory, or pass a description with `--from`"
            }
            Self::NoSuchService { known, .. } => &format!("choose from {}", known.join(", ")),
            Self::NoSuchAgent(_) => &format!(
                "choose from {}, or one in the config",
                AgentKind::BUILT_IN.map(AgentKind::get_name).join(", ")
            ),
            Self::Index { .. } => "check the network, or name a mirror with `--repository`",
            Self::NoBuilder(_) => {
                "install Docker with buildx, or buildah; `--containerfile` needs neither"
            }
            Self::NoSources(_) => "build from a directory that git does not ignore",
            Self::Build { .. } => {
                "to change a step, save `--describe`'s output, edit it and pass it with `--from`"
            }
        };
        Some(hint.to_owned())
    }
}
