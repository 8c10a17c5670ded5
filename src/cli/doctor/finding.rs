//! What a check has found, and how it is shown.

use std::fmt::Display;

use serde::Serialize;

use crate::cli::screen::plain;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Verdict {
    Ok,
    /// It may matter, depending on the jobs.
    Warning,
    Problem,
    /// Mostly because the caller may not read what the check needs.
    Unchecked,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    check: String,
    pub verdict: Verdict,
    pub message: String,
    remedy: Option<String>,
}

impl Finding {
    fn new(verdict: Verdict, message: impl Into<String>, remedy: Option<String>) -> Self {
        Self { check: String::new(), verdict, message: message.into(), remedy }
    }

    pub fn ok(message: impl Into<String>) -> Self {
        Self::new(Verdict::Ok, message, None)
    }

    pub fn warning(message: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::new(Verdict::Warning, message, Some(remedy.into()))
    }

    pub fn problem(message: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::new(Verdict::Problem, message, Some(remedy.into()))
    }

    pub fn unchecked(cause: impl Display) -> Self {
        Self::new(Verdict::Unchecked, cause.to_string(), None)
    }
}

/// The faults, or else that all is well.
pub fn or_ok(faults: impl IntoIterator<Item = Finding>, message: impl Into<String>) -> Vec<Finding> {
    let faults: Vec<_> = faults.into_iter().collect();
    if faults.is_empty() { vec![Finding::ok(message)] } else { faults }
}

#[derive(Default)]
pub struct Findings(pub Vec<Finding>);

impl Findings {
    pub fn add(&mut self, check: &str, found: Result<Vec<Finding>, impl Display>) {
        let found = found.unwrap_or_else(|cause| vec![Finding::unchecked(cause)]);
        self.0.extend(found.into_iter().map(|finding| Finding { check: check.to_owned(), ..finding }));
    }

    /// What a check needs. If that cannot be had, it notes why.
    pub fn or_unchecked<T>(&mut self, check: &str, needed: Result<T, impl Display>) -> Option<T> {
        needed.map_err(|cause| self.add(check, Err(cause))).ok()
    }

    pub fn count(&self, verdict: Verdict) -> usize {
        self.0.iter().filter(|finding| finding.verdict == verdict).count()
    }

    pub fn text(&self) -> String {
        let width = self.0.iter().map(|finding| finding.check.len()).max().unwrap_or_default();
        let line = |verdict: &str, check: &str, text: &str| {
            format!("{verdict:9}  {check:width$}  {}\n", plain(text))
        };
        let lines = |Finding { check, verdict, message, remedy }: &Finding| {
            let remedy = remedy.as_ref().map(|remedy| line("", "", &format!("Remedy: {remedy}")));
            line(verdict.into(), check, message) + &remedy.unwrap_or_default()
        };
        self.0.iter().map(lines).collect()
    }
}
