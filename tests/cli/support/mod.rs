//! Fixtures and mock servers, shared with the other test tiers and the benchmarks.

pub mod exit_code;
pub mod mock_forge;
pub mod package_mirror;
pub mod project;
pub mod pty;
