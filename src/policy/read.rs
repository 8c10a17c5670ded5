//! From bytes to the policy file's structure: encodings, YAML limits, and ConfigMap manifests.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_saphyr::{Error, Options, Spanned};

use super::format::File;
use super::problem::{Position, Problem};
use super::text::{printable, quoted, some_of, suggestion};

/// The key of the ConfigMap that holds the policy.
pub const CONFIG_MAP_KEY: &str = "policy.yaml";
/// A ConfigMap holds no more.
pub const MAX_BYTES: usize = 1 << 20;
/// Two YAML levels for each level of queues, and some for settings.
const MAX_YAML_DEPTH: usize = 2 * super::queue::MAX_DEPTH + 8;
/// The parser recurses with large frames: the deepest file allowed overflows a thread's usual stack.
const STACK_BYTES: usize = 32 << 20;
const MAX_YAML_NODES: usize = 250_000;

/// Turns a file into text: UTF-8, or UTF-16 with a byte order mark.
pub fn decode(bytes: &[u8]) -> Result<String, Problem> {
    let (text, encoding, _) = encoding_rs::UTF_8.decode(bytes);
    match text.find(['\u{fffd}', '\0']) {
        None => Ok(text.into_owned()),
        Some(index) => {
            let line = text[..index].rsplit('\n').next().unwrap_or_default();
            let at = Position {
                line: text[..index].matches('\n').count() as u64 + 1,
                column: line.chars().count() as u64 + 1,
            };
            Err(at.problem(format!("this is not {} text; save the file as UTF-8", encoding.name())))
        }
    }
}

fn options() -> Options {
    serde_saphyr::options! {
        strict_booleans: true,
        non_finite_float_policy: serde_saphyr::NonFiniteFloatPolicy::AsString,
        with_snippet: false,
        emit_comments: false,
        budget: serde_saphyr::budget! {
            max_depth: MAX_YAML_DEPTH,
            max_nodes: MAX_YAML_NODES,
            max_total_scalar_bytes: 8 * MAX_BYTES,
            enforce_alias_anchor_ratio: false,
        },
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: MAX_YAML_NODES },
    }
}

/// Reads one YAML document within the policy's limits of size and depth.
pub fn from_yaml<T: DeserializeOwned>(text: &str) -> Result<T, Problem> {
    if text.len() > MAX_BYTES {
        return Err(Position::START
            .problem("the file is larger than 1 MiB, which is all a ConfigMap holds; shorten it"));
    }
    stacker::grow(STACK_BYTES, || serde_saphyr::from_str_with_options(text, options()))
        .map_err(|error| explain_pasted_text(text, explain(&error)))
}

/// Points out what a web page or a chat leaves in copied text, which the parser only calls unexpected.
fn explain_pasted_text(text: &str, problem: Problem) -> Problem {
    let line = text.lines().nth(problem.at.line.saturating_sub(1) as usize).unwrap_or_default();
    if line.starts_with("```") {
        problem.at.problem("this is a Markdown fence, not YAML; remove it and the closing one")
    } else if line.contains('\u{a0}') {
        problem
            .at
            .problem(format!("{}; this line has a no-break space, so retype its spaces", problem.message))
    } else {
        problem
    }
}

pub(super) fn file(text: &str) -> Result<File, Problem> {
    from_yaml::<Option<File>>(text)?.ok_or_else(|| {
        Position::START.problem("the policy is empty; it needs at least `version: 1` and `queues`")
    })
}

fn explain(error: &Error) -> Problem {
    let at = error.location().map_or(Position::START, Position::from);
    at.problem(match error.without_snippet() {
        Error::AliasError { error, .. } => return explain(error),
        Error::SerdeUnknownField { field, expected, .. } => match suggestion(field, expected.iter().copied()) {
            Some(close) => format!("unknown key {}; did you mean \"{close}\"?", quoted(field)),
            None => format!("unknown key {}; remove it, or use one of {}", quoted(field), expected.join(", ")),
        },
        Error::SerdeMissingField { field, .. } => format!("the key \"{field}\" is missing; add it"),
        Error::MultipleDocuments { .. } => "a second YAML document starts here; a policy is one document".to_owned(),
        Error::InvalidScalar { ty, .. } if ty.starts_with(['u', 'i']) => {
            format!("expected a whole number{}", if ty.starts_with('u') { ", zero or more" } else { "" })
        }
        Error::SerdeInvalidValue { expected, .. } if expected.contains("nonzero") => {
            "expected a whole number, 1 or more".to_owned()
        }
        Error::Budget { .. } | Error::AliasReplayLimitExceeded { .. } | Error::AliasReplayStackDepthExceeded { .. } => {
            format!(
                "the YAML is too deep or its aliases expand too far; stay within {MAX_YAML_DEPTH} levels and {MAX_YAML_NODES} values"
            )
        }
        other => {
            let message = other.render_with_formatter(&serde_saphyr::UserMessageFormatter);
            let message = message.rsplit_once(" at line ").map_or(message.as_str(), |(cause, _)| cause);
            printable(message, 500)
        }
    })
}

/// A policy's text, and how to turn its positions into those of the file that it came from.
#[derive(Debug)]
pub struct PolicyText {
    pub text: String,
    /// Lines before the policy, and its indentation, inside a manifest.
    offset: (u64, u64),
}

#[derive(Deserialize)]
struct Document {
    kind: Option<String>,
    data: Option<BTreeMap<String, Spanned<String>>>,
    queues: Option<IgnoredAny>,
}

impl PolicyText {
    /// Takes a bare policy as it is, and finds the policy inside Kubernetes manifests.
    pub fn find(text: String) -> Result<Self, Problem> {
        let documents: Vec<Document> =
            serde_saphyr::from_multiple_with_options(&text, options()).unwrap_or_default();
        if !documents.iter().any(|document| document.kind.is_some() && document.queues.is_none()) {
            return Ok(Self { text, offset: (0, 0) });
        }
        let config_maps = documents.iter().filter(|document| document.kind.as_deref() == Some("ConfigMap"));
        let keys = config_maps.flat_map(|document| document.data.iter().flatten());
        let Some((_, policy)) = keys.clone().find(|(key, _)| *key == CONFIG_MAP_KEY) else {
            let found = some_of(keys.map(|(key, _)| quoted(key)));
            return Err(Position::START.problem(format!(
                "no ConfigMap here has the key {CONFIG_MAP_KEY} (found: {found}); put the policy under it"
            )));
        };
        Ok(Self { offset: block_offset(&text, policy).unwrap_or_default(), text: policy.value.clone() })
    }

    pub fn locate(&self, problem: &Problem) -> Problem {
        let at =
            Position { line: problem.at.line + self.offset.0, column: problem.at.column + self.offset.1 };
        at.problem(problem.message.clone())
    }
}

/// Where a literal block's text starts in the manifest; `None` for a quoted string, whose
/// positions can only be given within the string.
fn block_offset(manifest: &str, block: &Spanned<String>) -> Option<(u64, u64)> {
    let (blank, first) = block.value.lines().enumerate().find(|(_, line)| !line.trim().is_empty())?;
    let start = (block.referenced.line() as usize).saturating_sub(1);
    let mut lines = manifest.lines().enumerate().skip(start).take(blank + 2);
    let (index, line) = lines.find(|(_, line)| line.trim() == first.trim())?;
    Some((index.checked_sub(blank)? as u64, line.len().checked_sub(first.len())? as u64))
}
