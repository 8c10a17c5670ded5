//! The tags by which a job's author or gateway finds it again, within YARN's usual limits.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::text::quoted;

const MOST: usize = 10;
const LONGEST: usize = 100;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Tags(pub Vec<String>);

impl Tags {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// As in YARN, case does not matter.
    pub fn has(&self, tag: &str) -> bool {
        self.0.iter().any(|own| own.eq_ignore_ascii_case(tag))
    }

    /// The tags in a job's stored [`super::Terms`]. Most have none, and are not parsed.
    pub fn in_terms(stored: &str) -> Self {
        #[derive(Deserialize)]
        struct Tagged {
            tags: Tags,
        }
        let tagged = stored.contains("\"tags\"").then(|| serde_json::from_str::<Tagged>(stored).ok());
        tagged.flatten().map(|terms| terms.tags).unwrap_or_default()
    }
}

impl FromStr for Tags {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        let mut tags = Self::default();
        for tag in list.split(',').map(str::trim).filter(|tag| !tag.is_empty()) {
            if tag.len() > LONGEST || tag.contains(|c: char| c != ' ' && !c.is_ascii_graphic()) {
                return Err(format!(
                    "{} is no tag; write at most {LONGEST} printable ASCII characters",
                    quoted(tag)
                ));
            }
            if !tags.has(tag) {
                tags.0.push(tag.to_owned());
            }
            if tags.0.len() > MOST {
                return Err(format!("there are more than {MOST} tags; leave some out"));
            }
        }
        Ok(tags)
    }
}
