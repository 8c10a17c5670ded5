//! A temporary file that only its user can read, for settings that must not stand on a command line.

use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::Context;

/// It is removed when it is dropped.
pub struct PrivateFile(PathBuf);

impl PrivateFile {
    pub fn new(text: &str) -> anyhow::Result<Self> {
        let path = std::env::temp_dir().join(format!("sparkyard-{:032x}.conf", fastrand::u128(..)));
        let cannot = format!("cannot write {}; set TMPDIR to a folder that you may write to", path.display());
        let mut file = OpenOptions::new()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(&path)
            .context(cannot.clone())?;
        let private = Self(path);
        file.write_all(text.as_bytes()).context(cannot).map(|()| private)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for PrivateFile {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.0);
    }
}
