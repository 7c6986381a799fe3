//! Git repositories, command detection and images.

mod ci_checks;
mod detect;
mod garbage_collection;
mod image;
mod repositories;
mod worktrees;
