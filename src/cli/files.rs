//! Reads the files that commands are given.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, anyhow, ensure};

use crate::policy::{MAX_BYTES, Policy, PolicyText, Problem, decode};
use crate::report::diff::PolicyVersion;

/// This leaves room for the largest policy in UTF-16 and indented inside a manifest, or for the same in
/// YARN's XML.
const MAX_FILE_BYTES: usize = 8 * MAX_BYTES;

/// The text of a file, or of standard input for `-`.
pub fn read(path: &Path) -> anyhow::Result<String> {
    read_up_to(path, MAX_FILE_BYTES)
}

pub fn read_up_to(path: &Path, limit: usize) -> anyhow::Result<String> {
    let cannot = || format!("cannot read {}", path.display());
    let source: Box<dyn Read> = if path == "-" {
        Box::new(std::io::stdin())
    } else {
        Box::new(std::fs::File::open(path).with_context(cannot)?)
    };
    let mut bytes = Vec::new();
    source.take(limit as u64 + 1).read_to_end(&mut bytes).with_context(cannot)?;
    ensure!(
        bytes.len() <= limit,
        "{} is larger than {} MiB; check that it is the right file",
        path.display(),
        limit >> 20
    );
    decode(&bytes).map_err(|problem| anyhow!(in_file(path, &problem)))
}

/// The policy in a file or a manifest, and its warnings.
pub fn read_policy(path: &Path) -> anyhow::Result<(Policy, Vec<String>)> {
    read_policy_version(path).map(|(version, warnings)| (version.policy, warnings))
}

/// The same, with the policy's own text.
pub fn read_policy_version(path: &Path) -> anyhow::Result<(PolicyVersion, Vec<String>)> {
    let source = PolicyText::find(read(path)?).map_err(|problem| anyhow!(in_file(path, &problem)))?;
    let located = |problems: &[Problem]| -> Vec<String> {
        problems.iter().map(|problem| in_file(path, &source.locate(problem))).collect()
    };
    let policy =
        Policy::parse(&source.text).map_err(|problems| anyhow!(located(&problems.0).join("\nerror: ")))?;
    let warnings = located(&policy.warnings);
    Ok((PolicyVersion { text: source.text, policy }, warnings))
}

pub fn in_file(path: &Path, problem: &Problem) -> String {
    format!("{}, {problem}", path.display())
}
