//! Opens an address in the user's browser. Every user of the machine can read a command's arguments, so
//! the browser gets a private file that leads on to the address.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::Context;

use super::door::new_secret;

/// The file, which is removed when this is dropped.
pub struct Page(PathBuf);

impl Drop for Page {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

pub fn open(address: &str) -> anyhow::Result<Page> {
    let path = std::env::temp_dir().join(format!("sparkyard-{}.html", new_secret()?));
    let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path);
    let (mut file, page) = (file.with_context(|| format!("cannot create {}", path.display()))?, Page(path));
    writeln!(file, r#"<!doctype html><meta http-equiv="refresh" content="0;url={address}">"#)?;
    let standard = if cfg!(target_os = "macos") { "open" } else { "xdg-open" };
    let opener = std::env::var_os("BROWSER").unwrap_or(standard.into());
    // In a group of its own, so that Ctrl-C does not close the browser.
    let mut command = Command::new(&opener);
    command.arg(&page.0).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
    command.spawn().with_context(|| format!("cannot run {}", opener.display()))?;
    Ok(page)
}
