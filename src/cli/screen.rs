//! What commands put on a screen: results as text or JSON, and notes on stderr.

use std::fmt::{Display, Write as _};
use std::io::Write;

use serde::Serialize;

use crate::resources::{CPU, MEMORY, MIB, PODS, Resources, format_amount};
pub use crate::terminal::{plain, plain_lines, span, table};

#[derive(clap::Args)]
pub struct Output {
    /// Text for people, or JSON for scripts
    #[arg(short, long, value_name = "FORMAT", value_enum, default_value_t = Format::Table)]
    output: Format,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Table,
    Json,
}

impl Output {
    pub fn is_json(&self) -> bool {
        self.output == Format::Json
    }

    pub fn print(&self, value: &impl Serialize, text: impl FnOnce() -> String) -> anyhow::Result<()> {
        print(&if self.is_json() { json(value)? } else { text() })
    }

    pub fn print_items(&self, items: &[impl Serialize], text: impl FnOnce() -> String) -> anyhow::Result<()> {
        print(&if self.is_json() { json_items(items)? } else { text() })
    }
}

pub(super) fn json_items(items: &[impl Serialize]) -> serde_json::Result<String> {
    #[derive(Serialize)]
    struct List<T> {
        items: T,
    }
    json(&List { items })
}

fn json(value: &impl Serialize) -> serde_json::Result<String> {
    Ok(plain_lines(&serde_json::to_string_pretty(value)?) + "\n")
}

/// Writes one line to stderr. A failure is ignored, so that a command goes on when nobody reads it any
/// more.
pub fn note(text: impl Display) {
    let _ = writeln!(std::io::stderr(), "{}", plain(&text.to_string()));
}

pub fn warn(text: impl Display) {
    note(format_args!("warning: {text}"));
}

/// Lines with a label each. A label that repeats is shown once.
pub fn labelled(lines: &[(&str, String)]) -> String {
    let width = lines.iter().map(|(label, _)| label.len() + 1).max().unwrap_or_default();
    let (mut text, mut last) = (String::new(), "");
    for (label, line) in lines {
        let shown = if *label == last { String::new() } else { format!("{label}:") };
        let _ = writeln!(text, "  {shown:width$} {}", plain(line));
        last = label;
    }
    text
}

/// Rounded, for a table: `2.5c 11Gi 1gpu`.
pub fn amounts(resources: &Resources) -> String {
    let tenths = |value: f64| (value * 10.0).round() / 10.0;
    let part = |(name, amount): (&str, _)| match name {
        CPU => format!("{}c", (amount as f64 / 10.0).round() / 100.0),
        MEMORY => match amount as f64 / MIB as f64 {
            mib @ ..1024.0 => format!("{}Mi", mib.round()),
            mib @ ..1_048_576.0 => format!("{}Gi", tenths(mib / 1024.0)),
            mib => format!("{}Ti", tenths(mib / 1_048_576.0)),
        },
        _ if name.ends_with("/gpu") => format!("{amount}gpu"),
        _ => format!("{name}={}", format_amount(name, amount)),
    };
    let parts: Vec<_> = resources.iter().filter(|(name, _)| *name != PODS).map(part).collect();
    if parts.is_empty() { "-".to_owned() } else { parts.join(" ") }
}

/// The command's name as the user typed it.
pub(super) fn program() -> &'static str {
    let path = std::env::args_os().next().map(std::path::PathBuf::from).unwrap_or_default();
    if path.file_stem().is_some_and(|name| name == "kubectl-sparkyard") {
        "kubectl sparkyard"
    } else {
        "sparkyard"
    }
}

/// Writes a result. A reader that has seen enough, such as `head`, is no error.
pub(super) fn print(text: &str) -> anyhow::Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::resources;

    #[test]
    fn no_escape_reaches_the_screen_and_json_keeps_its_meaning() {
        let hostile = "a\u{1b}[2J\u{9b}1m\r\n\u{7f}\u{202e}é";
        assert_eq!(plain(hostile), r"a\u001b[2J\u009b1m\u000d\u000a\u007f\u202eé");
        let written = json(&[hostile]).unwrap();
        assert!(!written.contains(['\u{1b}', '\u{9b}', '\r', '\u{7f}', '\u{202e}']));
        assert_eq!(serde_json::from_str::<[String; 1]>(&written).unwrap(), [hostile]);
    }

    #[test]
    fn amounts_are_short() {
        assert_eq!(amounts(&resources("cpu=2500m memory=1408Mi nvidia.com/gpu=2 pods=3")), "2.5c 1.4Gi 2gpu");
        assert_eq!(amounts(&resources("cpu=50m memory=512Mi a.io/fpga=1")), "0.05c 512Mi a.io/fpga=1");
    }
}
