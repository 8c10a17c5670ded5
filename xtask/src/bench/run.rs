//! The settings of one run of the benchmarks.

use std::path::PathBuf;

/// What every row needs.
pub(super) struct Run {
    pub(super) binary: PathBuf,
    /// Each cluster has a folder in it.
    pub(super) dir: PathBuf,
    pub(super) rounds: u8,
    pub(super) scale: f64,
}

impl Run {
    pub(super) fn scaled(&self, full: u32, least: u32) -> u32 {
        ((f64::from(full) * self.scale).round() as u32).max(least)
    }
}
