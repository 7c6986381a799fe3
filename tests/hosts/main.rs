//! Integration tests of containers and pods. `.ci/run hosts` runs `container::` under a real podman
//! and `kubernetes::` in a real cluster, each in private namespaces.

mod agents;
mod container;
#[path = "../agents/installed.rs"]
pub mod installed;
mod kubernetes;
#[path = "../agents/model/mod.rs"]
pub mod model;
mod scenarios;
#[path = "../cli/support/mod.rs"]
pub mod support;
