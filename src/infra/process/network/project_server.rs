//! Recognizes a server that runs the code in the user's checkout.

use std::path::PathBuf;

use crate::infra::process::{table, tag};

/// Name prefixes of programs that serve no project code, although their working directory is often
/// a data directory in the checkout.
const SERVICE_PROGRAMS: [&str; 17] = [
    "clickhouse",
    "cockroach",
    "com.docker",
    "docker",
    "etcd",
    "kubectl",
    "llama",
    "mailpit",
    "mariadb",
    "memcached",
    "minio",
    "mongo",
    "mysql",
    "ollama",
    "postgres",
    "redis",
    "valkey",
];

/// Whether the user started process `pid` in one of `project_directories`, and it is no known
/// service.
pub(super) fn is_project_server(pid: u32, project_directories: &[PathBuf]) -> bool {
    let name = table::get_name(pid).unwrap_or_default();
    is_in_project(pid, project_directories)
        && !tag::is_from_this_engine(pid)
        && !(SERVICE_PROGRAMS.iter()).any(|program| name.starts_with(program))
}

pub(super) fn is_in_project(pid: u32, project_directories: &[PathBuf]) -> bool {
    let directory = table::get_working_directory(pid).unwrap_or_default();
    (project_directories.iter()).any(|root| directory.starts_with(root))
}
