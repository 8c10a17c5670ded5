//! Parsers for the values of flags that several commands have.

use std::time::Duration;

/// A duration from this many seconds to ten years.
pub(super) fn at_least<const SECONDS: u64>(text: &str) -> Result<Duration, String> {
    let span = humantime::parse_duration(text)
        .ok()
        .filter(|span| (SECONDS..=3650 * 86_400).contains(&span.as_secs()));
    span.ok_or_else(|| format!("write a duration from {SECONDS}s to 3650d, such as 10m"))
}
