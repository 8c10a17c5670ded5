//! `links`: the addresses of a job's Spark UI, of its page in the History Server, and of its logs.

use serde::{Deserialize, Serialize};

use super::format::{self, At};
use super::problem::Findings;
use super::text::quoted;
use super::values::Text;

/// Each application's addresses are stored with it.
const MAX_TEMPLATE_BYTES: usize = 1000;
const PLACEHOLDERS: [&str; 8] =
    ["appId", "namespace", "name", "user", "queue", "driverPod", "submitted", "ended"];

/// The policy's templates, or the addresses that they give for one application.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Links {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ui: Option<Box<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub history: Option<Box<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub logs: Option<Box<str>>,
}

impl Links {
    pub(super) fn build(file: &format::Links, found: &mut Findings) -> Self {
        let mut read = |template: &Option<At<Text>>| {
            let At { value: Text(template), at } = template.as_ref()?;
            fault_of(template).into_iter().for_each(|fault| found.error(*at, fault));
            Some(template.as_str().into())
        };
        Self { ui: read(&file.ui), history: read(&file.history), logs: read(&file.logs) }
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// The addresses for a job. A template that needs a value which the job lacks gives none.
    pub fn filled(&self, value_of: impl Fn(&str) -> Option<String>) -> Self {
        let fill = |template: &Option<Box<str>>| {
            let mut address = String::new();
            for (name, text) in pieces(template.as_ref()?) {
                if let Some(name) = name {
                    address += &percent_encoded(&value_of(name)?);
                }
                address += text;
            }
            Some(address.into())
        };
        Self { ui: fill(&self.ui), history: fill(&self.history), logs: fill(&self.logs) }
    }
}

/// The runs of plain text, each with the placeholder that comes before it.
fn pieces(template: &str) -> impl Iterator<Item = (Option<&str>, &str)> {
    template.split('{').enumerate().map(|(index, piece)| match piece.split_once('}') {
        _ if index == 0 => (None, piece),
        Some((name, text)) => (Some(name), text),
        None => (Some(piece), "{"),
    })
}

fn percent_encoded(value: &str) -> String {
    let encode = |byte: u8| match byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    value.bytes().map(encode).collect()
}

fn fault_of(template: &str) -> Option<String> {
    let rest = template.strip_prefix("https://").or(template.strip_prefix("http://"));
    let host = rest.and_then(|rest| rest.split(['/', '?', '#', ':', '\\']).next()).unwrap_or_default();
    let unknown = pieces(template).filter_map(|(name, _)| name).find(|name| !PLACEHOLDERS.contains(name));
    Some(match unknown {
        _ if host.is_empty() => "a link starts with https:// or http:// and a host; write it so".to_owned(),
        _ if template.len() > MAX_TEMPLATE_BYTES => {
            format!("a link has at most {MAX_TEMPLATE_BYTES} bytes; shorten it")
        }
        _ if template.contains(|c: char| !c.is_ascii_graphic()) => {
            "a link has only ASCII and no spaces; percent-encode the rest, as in %20".to_owned()
        }
        Some(name) => format!(
            "{} is no placeholder; use one of {}, or write a plain brace as %7B",
            quoted(name),
            PLACEHOLDERS.join(", ")
        ),
        None if pieces(template).any(|(_, text)| text.contains(['{', '}'])) => {
            "a brace has no partner; close the placeholder, or write a plain brace as %7B or %7D".to_owned()
        }
        None if host.rsplit_once('}').is_some_and(|(_, domain)| domain.matches('.').count() < 2) => {
            "a job could choose this link's domain; end the host with your own, as in {appId}.example.com"
                .to_owned()
        }
        None => return None,
    })
}

#[cfg(test)]
mod tests {
    use crate::policy::Policy;

    fn parse(template: &str) -> Result<Policy, String> {
        Policy::parse(&format!("version: 1\nqueues: [{{name: a}}]\nlinks:\n  logs: '{template}'"))
            .map_err(|problems| problems.to_string())
    }

    #[test]
    fn a_jobs_values_cannot_leave_their_place_in_an_address() {
        let links = parse("https://{appId}.example.com/?q={user}&p=1").unwrap().links;
        let filled = links.filled(|name| Some(if name == "user" { "a&b=/é #{name}" } else { "x-1" }.into()));
        let expected = "https://x-1.example.com/?q=a%26b%3D%2F%C3%A9%20%23%7Bname%7D&p=1";
        assert_eq!(filled.logs.as_deref(), Some(expected));
        assert!(links.filled(|_| None).is_empty());
    }

    #[test]
    fn a_bad_template_is_refused_with_its_remedy() {
        for (template, words) in [
            ("javascript:alert(1)", "starts with https://"),
            ("https:///{name}", "and a host"),
            ("https://a.io/{id}", "\"id\" is no placeholder; use one of appId"),
            ("https://a.io/{name", "a brace has no partner"),
            ("https://a.io/name}", "a brace has no partner"),
            ("https://a.io/a b", "percent-encode"),
            ("https://a.io{name}/", "could choose this link's domain"),
            ("https://{name}.com:80/", "could choose this link's domain"),
            (&format!("https://a.io/{}", "a".repeat(1000)), "at most 1000 bytes"),
        ] {
            let error = parse(template).unwrap_err();
            assert!(error.contains(words), "{template}: {error}");
        }
    }
}
