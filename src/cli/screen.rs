//! What commands put on a screen. Names and messages are other people's text, so whatever a
//! terminal would act on is written out.

use std::fmt::{Display, Write as _};
use std::io::Write;

use serde::Serialize;

use crate::resources::{CPU, MEMORY, MIB, PODS, Resources, format_amount};

#[derive(clap::Args)]
pub struct Output {
    /// Text for people, or JSON for scripts
    #[arg(short, long, value_name = "FORMAT", value_parser = ["table", "json"], default_value = "table")]
    output: String,
}

impl Output {
    pub fn is_json(&self) -> bool {
        self.output == "json"
    }

    pub fn print(&self, value: &impl Serialize, text: impl FnOnce() -> String) -> anyhow::Result<()> {
        super::print(&if self.is_json() { json(value)? } else { text() })
    }

    pub fn print_items(&self, items: &[impl Serialize], text: impl FnOnce() -> String) -> anyhow::Result<()> {
        #[derive(Serialize)]
        struct List<T> {
            items: T,
        }
        self.print(&List { items }, text)
    }
}

/// Control characters, and those that break lines or reorder text.
fn is_unsafe(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The text on one line. What is unsafe is spelt as in JSON.
pub fn plain(text: &str) -> String {
    text.chars().fold(String::with_capacity(text.len()), |mut safe, c| {
        let _ = if is_unsafe(c) { write!(safe, "\\u{:04x}", u32::from(c)) } else { safe.write_char(c) };
        safe
    })
}

/// The same, but line by line.
pub fn plain_lines(text: &str) -> String {
    text.split('\n').map(plain).collect::<Vec<_>>().join("\n")
}

fn json(value: &impl Serialize) -> serde_json::Result<String> {
    Ok(plain_lines(&serde_json::to_string_pretty(value)?) + "\n")
}

/// One line on stderr. A command goes on when nobody reads that any more.
pub fn note(text: impl Display) {
    let _ = writeln!(std::io::stderr(), "{}", plain(&text.to_string()));
}

pub fn warn(text: impl Display) {
    note(format_args!("warning: {text}"));
}

pub fn table<R: IntoIterator<Item = String>>(header: &[&str], rows: impl IntoIterator<Item = R>) -> String {
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::NOTHING).set_header(header);
    for row in rows {
        table.add_row(row.into_iter().map(|cell| plain(&cell)));
    }
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 3)));
    table.trim_fmt() + "\n"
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

/// In its two largest units.
pub fn span(seconds: u64) -> String {
    match seconds {
        ..60 => format!("{seconds}s"),
        60..3600 => format!("{}m{}s", seconds / 60, seconds % 60),
        3600..86_400 => format!("{}h{}m", seconds / 3600, seconds % 3600 / 60),
        _ => format!("{}d{}h", seconds / 86_400, seconds % 86_400 / 3600),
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
        assert!(!written.replace('\n', "").contains(is_unsafe));
        assert_eq!(serde_json::from_str::<[String; 1]>(&written).unwrap(), [hostile]);
    }

    #[test]
    fn amounts_are_short() {
        assert_eq!(amounts(&resources("cpu=2500m memory=1408Mi nvidia.com/gpu=2 pods=3")), "2.5c 1.4Gi 2gpu");
        assert_eq!(amounts(&resources("cpu=50m memory=512Mi a.io/fpga=1")), "0.05c 512Mi a.io/fpga=1");
    }
}
