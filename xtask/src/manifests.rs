//! Renders the Helm chart, and reads the plain install that is rendered from it.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::{output, repository, tools};

/// The kube-scheduler of the plain install, which cannot ask the cluster for its version.
const KUBERNETES: &str = "1.34.3";
const HEADER: &str = "\
# Rendered from manifests/chart by `cargo xtask manifests`; change the chart, not this file.
# Set the two images before you apply it: see docs/operations.md.
apiVersion: v1
kind: Namespace
metadata:
  name: sparkyard-system
  labels: {pod-security.kubernetes.io/enforce: restricted}
";

/// Where the plain install is.
pub fn plain_path() -> PathBuf {
    repository().join("manifests/install.yaml")
}

/// The program `helm`.
pub fn helm() -> Result<Command> {
    Ok(Command::new(tools::conda("helm", &["kubernetes-helm"])?.join("helm")))
}

/// `helm template` of the chart, with more arguments.
pub fn render(arguments: &[&str]) -> Result<String> {
    let mut helm = helm()?;
    helm.args(["template", "sparkyard", "--namespace", "sparkyard-system", "--kube-version", KUBERNETES]);
    output(helm.arg(repository().join("manifests/chart")).args(arguments))
}

/// What the plain install should be. Helm's releases differ in their blank lines.
pub fn plain() -> Result<String> {
    let rendered = render(&["--no-hooks"])?;
    Ok(rendered
        .lines()
        .filter(|line| !line.trim().is_empty())
        .fold(HEADER.to_owned(), |text, line| text + line + "\n"))
}

/// The objects in a manifest.
pub fn objects(text: &str) -> Result<Vec<Value>> {
    let documents: Vec<Value> = serde_saphyr::from_multiple(text).context("cannot read a manifest")?;
    Ok(documents.into_iter().filter(Value::is_object).collect())
}
