//! Writes YAML as a person would: what is short stays on one line. A serializer picks one style for
//! each type, and not by length.

use std::fmt::Write;

use crate::resources::{Amount, MEMORY, MIB, format_amount};

const WIDTH: usize = 100;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Yaml {
    /// Written as it stands.
    Plain(String),
    List(Vec<Yaml>),
    Map(Vec<(String, Yaml)>),
}

pub type Keys = Vec<(&'static str, Yaml)>;

impl Yaml {
    /// A number or word of our own.
    pub fn plain(value: impl ToString) -> Self {
        Self::Plain(value.to_string())
    }

    /// Somebody's text, in quotes unless it can be nothing but a string.
    pub fn text(text: &str) -> Self {
        Self::Plain(scalar(text))
    }

    pub fn texts<S: AsRef<str>>(texts: &[S]) -> Self {
        Self::List(texts.iter().map(|text| Self::text(text.as_ref())).collect())
    }

    pub fn map<K: AsRef<str>>(pairs: impl IntoIterator<Item = (K, Self)>) -> Self {
        Self::Map(pairs.into_iter().map(|(key, value)| (scalar(key.as_ref()), value)).collect())
    }

    fn flow(&self) -> String {
        match self {
            Self::Plain(text) => text.clone(),
            Self::List(items) => format!("[{}]", items.iter().map(Self::flow).collect::<Vec<_>>().join(", ")),
            Self::Map(pairs) => {
                let pairs: Vec<_> =
                    pairs.iter().map(|(key, value)| format!("{key}: {}", value.flow())).collect();
                format!("{{{}}}", pairs.join(", "))
            }
        }
    }

    /// Lists of queues and rules always get a line for each.
    fn wants_lines(&self) -> bool {
        match self {
            Self::Plain(_) => false,
            Self::List(items) => items.iter().any(|item| matches!(item, Self::Map(_))),
            Self::Map(pairs) => pairs.iter().any(|(_, value)| value.wants_lines()),
        }
    }

    /// Continues a line that ends in `key:` or `-`, which stands `indent` columns in.
    fn write(&self, out: &mut String, indent: usize, is_item: bool) {
        let used = out.len() - out.rfind('\n').map_or(0, |end| end + 1);
        let line = (!self.wants_lines()).then(|| self.flow());
        let margin = " ".repeat(indent + 2);
        match (self, line) {
            (Self::List(items), line) if line.as_ref().is_none_or(|line| used + line.len() >= WIDTH) => {
                for item in items {
                    _ = write!(out, "\n{margin}-");
                    item.write(out, indent + 2, true);
                }
            }
            (Self::Map(pairs), line) if line.as_ref().is_none_or(|line| used + line.len() >= WIDTH) => {
                for (index, (key, value)) in pairs.iter().enumerate() {
                    _ = if is_item && index == 0 {
                        write!(out, " {key}:")
                    } else {
                        write!(out, "\n{margin}{key}:")
                    };
                    value.write(out, indent + 2, false);
                }
            }
            (_, line) => _ = write!(out, " {}", line.unwrap_or_default()),
        }
    }
}

fn scalar(text: &str) -> String {
    const WORDS: [&str; 12] =
        ["y", "n", "yes", "no", "on", "off", "true", "false", "null", "nan", "inf", "infinity"];
    let is_safe = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '$')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./$".contains(c))
        && !WORDS.contains(&text.to_lowercase().as_str());
    if is_safe {
        return text.to_owned();
    }
    let escaped = text.chars().map(|c| match c {
        '"' | '\\' => format!("\\{c}"),
        _ if c == ' ' || c.is_ascii_graphic() || c.is_alphanumeric() => c.to_string(),
        _ => format!("\\U{:08x}", u32::from(c)),
    });
    format!("\"{}\"", escaped.collect::<String>())
}

pub fn document(keys: &Keys) -> String {
    let mut out = String::new();
    for (key, value) in keys {
        let gap = if ["partitions", "placement", "queues"].contains(key) { "\n" } else { "" };
        _ = write!(out, "{gap}{key}:");
        value.write(&mut out, 0, false);
        out.push('\n');
    }
    out
}

/// A number without the noise of floating point.
pub fn decimal(value: f64) -> String {
    ((value * 1e6).round() / 1e6).to_string()
}

pub fn percent(value: f64) -> Yaml {
    Yaml::Plain(format!("{}%", decimal(value)))
}

/// An amount in YARN's units, which are MiB for memory and whole pieces for the rest.
pub fn amount(resource: &str, value: f64) -> Yaml {
    let value = value.min(1e12) as Amount;
    Yaml::Plain(if resource == MEMORY { format_amount(MEMORY, value * MIB) } else { value.to_string() })
}
