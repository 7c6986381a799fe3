//! Checks that there is enough disk space for another worktree.

use std::path::Path;

use nix::sys::statvfs::statvfs;

use crate::infra::git::error::{Error, Result};

/// The space reserved for saving in-progress changes. It is capped at 2% of the disk size.
const RESERVE_BYTES: u128 = 1 << 30;

/// Fails if the free space at `pool` is below the reserve. Succeeds if the size is unavailable.
pub(super) fn ensure_free_space(pool: &Path) -> Result<()> {
    let Ok(statistics) = statvfs(pool) else {
        return Ok(());
    };
    let [free_bytes, total_bytes] = [statistics.blocks_available(), statistics.blocks()]
        .map(|blocks| u128::from(blocks) * u128::from(statistics.fragment_size()));
    check_reserve(pool, free_bytes, total_bytes)
}

fn check_reserve(pool: &Path, free_bytes: u128, total_bytes: u128) -> Result<()> {
    if free_bytes >= RESERVE_BYTES.min(total_bytes / 50) {
        return Ok(());
    }
    Err(Error::DiskFull {
        pool: pool.to_owned(),
        free_mebibytes: (free_bytes >> 20) as u64,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reserve_is_minimum_of_one_gibibyte_and_two_percent() {
        let check = |free_mib: u128, total_mib: u128| {
            check_reserve(Path::new("pool"), free_mib << 20, total_mib << 20)
        };
        assert!(check(1024, 900_000).is_ok() && check(20, 1000).is_ok() && check(0, 0).is_ok());
        assert!(check(19, 1000).is_err());
        let message = check(1023, 900_000).unwrap_err().to_string();
        assert!(message.contains("1023 MiB"), "{message}");
    }
}
