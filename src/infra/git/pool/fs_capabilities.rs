//! Probes the capabilities of the pool's file system.
//!
//! Git's config describes the checkout's file system, which may support less, such as a Windows
//! drive under WSL.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

/// The values of `core.fileMode` and `core.ignoreCase` for the file system of `pool`.
pub(super) fn probe_settings(pool: &Path) -> io::Result<[&'static str; 2]> {
    let probe = tempfile::NamedTempFile::with_prefix_in("probe", pool)?;
    let preserves_mode = |mode: u32| {
        let chmod_result = fs::set_permissions(&probe, Permissions::from_mode(mode));
        chmod_result
            .and_then(|()| probe.path().metadata())
            .is_ok_and(|metadata| metadata.permissions().mode() & 0o100 == mode & 0o100)
    };
    let name = probe.path().file_name().unwrap_or_default();
    Ok([
        if preserves_mode(0o700) && preserves_mode(0o600) {
            "core.fileMode=true"
        } else {
            "core.fileMode=false"
        },
        if pool.join(name.to_ascii_uppercase()).exists() {
            "core.ignoreCase=true"
        } else {
            "core.ignoreCase=false"
        },
    ])
}
