//! Puts the two releases into the test's folder: the one under test, and the one that is upgraded from.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::dist::{Release, save_image};
use crate::{output, repository, tools};

/// The oldest commit whose installs must upgrade.
pub const OLD_COMMIT: &str = "98b9684";
pub const OLD_IMAGE: (&str, &str) = ("localhost/sparkyard-old", OLD_COMMIT);
/// These two are relative to the test's folder.
pub const CHART: &str = "chart.tgz";
pub const OLD_CHART: &str = "old/manifests/chart";

/// Takes the image, the chart and the command line as they are.
pub fn add_new(release: &Release, dir: &Path) -> Result<()> {
    release.verify()?;
    for (from, to) in [(release.image(), "images/sparkyard.tar"), (release.chart(), CHART)] {
        fs::copy(&from, dir.join(to)).with_context(|| format!("cannot copy {}", from.display()))?;
    }
    output(Command::new("tar").arg("-xf").arg(release.command_line()).arg("sparkyard").current_dir(dir))
        .map(drop)
}

/// Takes the old chart from git, and builds its binary unless one is given.
pub fn add_old(binary: Option<PathBuf>, dir: &Path) -> Result<()> {
    let (archive, source) = (dir.join("old.tar"), dir.join("old"));
    output(
        Command::new("git").args(["archive", OLD_COMMIT, "--output"]).arg(&archive).current_dir(repository()),
    )
    .with_context(|| {
        format!("cannot read commit {OLD_COMMIT}; in a shallow clone, run `git fetch --unshallow`")
    })?;
    fs::create_dir(&source)?;
    output(Command::new("tar").arg("-xf").arg(archive).current_dir(&source))?;
    let build = || {
        let target = repository().join("target").join(OLD_COMMIT);
        tools::build(tools::cargo().current_dir(&source).args(["build", "--target-dir"]).arg(target))
    };
    let name = format!("{}:{}", OLD_IMAGE.0, OLD_IMAGE.1);
    save_image(&binary.map_or_else(build, Ok)?, &name, &dir.join("images/old.tar"))
}
