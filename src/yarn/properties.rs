//! The properties of both files. Each remembers whether it was read, so that none is lost in silence.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};

use super::notes::{ImportError, Note, NoteKind, SourceFile, SourceLine, printable};
use super::source::{self, RawProperty, Source};
use crate::policy::text::quoted;

pub const PREFIX: &str = "yarn.scheduler.capacity.";
/// As in Hadoop.
const MAX_SUBSTITUTIONS: usize = 20;
/// What references may add to all values together.
const MAX_SUBSTITUTED_BYTES: usize = 4 << 20;

pub struct Property {
    pub name: String,
    pub raw: String,
    pub place: SourceLine,
    is_final: bool,
    is_used: Cell<bool>,
}

impl Property {
    /// A value from elsewhere than a configuration file. Notes and errors call it `name`.
    pub fn new(name: String, raw: String, place: SourceLine) -> Self {
        Self { name, raw, place, is_final: false, is_used: Cell::new(false) }
    }

    pub fn text(&self) -> &str {
        self.raw.trim()
    }

    pub fn error(&self, message: &str) -> ImportError {
        self.place.error(format!("{}: {message}", printable(&self.name)))
    }

    pub fn invalid(&self, expected: &str) -> ImportError {
        let value = quoted(self.text());
        self.error(&match self.raw.contains("${") {
            true => format!("{value} refers to a variable that these files do not resolve; write its value"),
            false => format!("{value} is not valid; write {expected}"),
        })
    }

    /// Java also reads `0.5f`.
    pub fn number(&self) -> Result<f64, ImportError> {
        number(self.text().trim_end_matches(['f', 'F', 'd', 'D']))
            .ok_or_else(|| self.invalid("a number, such as 0.5"))
    }

    pub fn integer(&self) -> Result<i64, ImportError> {
        let whole = number(self.text()).filter(|value| value.fract() == 0.0);
        whole.map(|value| value as i64).ok_or_else(|| self.invalid("a whole number"))
    }

    pub fn flag(&self) -> Result<bool, ImportError> {
        self.text().to_lowercase().parse().map_err(|_| self.invalid("true or false"))
    }

    pub fn list(&self) -> impl Iterator<Item = &str> {
        self.raw.split([',', '\n']).map(str::trim).filter(|item| !item.is_empty())
    }
}

pub fn number(text: &str) -> Option<f64> {
    text.trim().parse().ok().filter(|value: &f64| value.is_finite()).map(|value| value + 0.0)
}

pub struct Properties {
    /// The scheduler's own keys from both files, and any stray key in its file.
    scheduler: BTreeMap<String, Property>,
    site: BTreeMap<String, Property>,
    pub has_site: bool,
    notes: RefCell<BTreeSet<Note>>,
}

impl Properties {
    pub fn read(scheduler: Vec<RawProperty>, site: Option<&str>) -> Result<Self, ImportError> {
        let (scheduler_keys, site_keys, notes) = Default::default();
        let mut this = Self { scheduler: scheduler_keys, site: site_keys, has_site: site.is_some(), notes };
        let site = match source::read(site.unwrap_or_default(), SourceFile::YarnSite)? {
            Source::Properties(entries) => entries,
            Source::Allocations(file) => {
                return Err(file.place.error("this is not yarn-site.xml; give it as the file to import"));
            }
        };
        site.into_iter().chain(scheduler).for_each(|entry| this.add(entry));
        let mut budget = MAX_SUBSTITUTED_BYTES;
        let all = this.scheduler.values().chain(this.site.values());
        let values: Vec<_> =
            all.map(|property| this.expanded(property, &mut budget)).collect::<Result<_, _>>()?;
        for (property, value) in this.scheduler.values_mut().chain(this.site.values_mut()).zip(values) {
            property.raw = value;
        }
        Ok(this)
    }

    /// As in Hadoop, an empty value sets nothing, and the last one wins unless an earlier one is final.
    fn add(&mut self, RawProperty { name, value, is_final, place }: RawProperty) {
        let is_site = place.file == SourceFile::YarnSite && !name.starts_with(PREFIX);
        let new = Property { name: name.clone(), raw: value, place, is_final, is_used: Cell::new(false) };
        if new.raw.is_empty() || new.text().is_empty() && !is_blank_meaningful(&name) {
            return self.skip(&new, "its value is empty, which YARN reads as not set");
        }
        let map = if is_site { &mut self.site } else { &mut self.scheduler };
        let (kept, lost) = match map.remove(&name) {
            Some(old) if old.is_final => (old, Some(new)),
            old => (new, old),
        };
        let reason = format!("it is set more than once, and the value on line {} counts", kept.place.line);
        map.insert(name, kept);
        lost.inspect(|lost| self.skip(lost, &reason));
    }

    /// Replaces `${name}`. A reference that cannot be resolved stays, and fails whoever reads it.
    fn expanded(&self, property: &Property, budget: &mut usize) -> Result<String, ImportError> {
        let mut value = property.raw.clone();
        for _ in 0..MAX_SUBSTITUTIONS {
            let Some(first) = value.find("${") else { break };
            let Some(end) = value[first..].find('}').map(|offset| first + offset) else { break };
            let start = value[..end].rfind("${").unwrap_or(first);
            let name = &value[start + 2..end];
            let fallback =
                name.strip_prefix("env.").and_then(|rest| rest.split_once('-')).map(|(_, text)| text);
            let replacement = match (self.scheduler.get(name).or(self.site.get(name)), fallback) {
                (Some(other), _) => {
                    // A variable that the user made up counts as used now. A real YARN key still has to
                    // be read.
                    other.is_used.set(!name.starts_with("yarn."));
                    other.raw.clone()
                }
                (None, Some(fallback)) => {
                    self.note_on(
                        NoteKind::Assumed,
                        property,
                        "its environment variable is not set, so the fallback counts",
                    );
                    fallback.to_owned()
                }
                (None, None) => break,
            };
            *budget = budget.checked_sub(replacement.len()).ok_or_else(|| {
                property.error("its ${...} references expand too far; write the values out")
            })?;
            value.replace_range(start..=end, &replacement);
        }
        Ok(value)
    }

    /// Reads a key below `yarn.scheduler.capacity.`, and marks it as used.
    pub fn get(&self, key: &str) -> Option<&Property> {
        self.peek(key).inspect(|property| property.is_used.set(true))
    }

    pub fn peek(&self, key: &str) -> Option<&Property> {
        self.scheduler.get(&format!("{PREFIX}{key}"))
    }

    /// The keys that start like this, each with the rest of its name. None is marked as used.
    pub fn below(&self, start: &str) -> impl Iterator<Item = (&str, &Property)> + use<'_> {
        let start = format!("{PREFIX}{start}");
        let following = self.scheduler.range(start.clone()..);
        following.map_while(move |(name, property)| Some((name.strip_prefix(&start)?, property)))
    }

    /// A key of yarn-site.xml, by its whole name.
    pub fn site(&self, name: &str) -> Option<&Property> {
        self.site.get(name).inspect(|property| property.is_used.set(true))
    }

    /// A key of capacity-scheduler.xml that lacks the usual prefix, by its whole name.
    pub fn unprefixed(&self, name: &str) -> Option<&Property> {
        self.scheduler.get(name).inspect(|property| property.is_used.set(true))
    }

    pub fn unused(&self) -> impl Iterator<Item = &Property> {
        self.scheduler.values().chain(self.site.values()).filter(|property| !property.is_used.get())
    }

    pub fn note(&self, kind: NoteKind, place: Option<SourceLine>, subject: &str, reason: &str) {
        self.notes.borrow_mut().insert(Note {
            kind,
            place,
            subject: printable(subject),
            reason: reason.to_owned(),
        });
    }

    pub fn note_on(&self, kind: NoteKind, property: &Property, reason: &str) {
        property.is_used.set(true);
        self.note(kind, Some(property.place), &property.name, reason);
    }

    pub fn skip(&self, property: &Property, reason: &str) {
        self.note_on(NoteKind::NotCarried, property, reason);
    }

    pub fn assume(&self, subject: &str, reason: &str) {
        self.note(NoteKind::Assumed, None, subject, reason);
    }

    pub fn into_notes(self) -> Vec<Note> {
        self.notes.into_inner().into_iter().collect()
    }
}

/// A space is how one writes "nobody" and "no label".
fn is_blank_meaningful(name: &str) -> bool {
    name.contains(".acl_") || name.ends_with(".accessible-node-labels") || name.ends_with("-label-expression")
}

/// Where one queue's keys stand: below its path, or below the templates that apply, best first.
#[derive(Clone)]
pub struct QueueProperties<'a> {
    pub properties: &'a Properties,
    pub prefixes: Vec<String>,
}

impl<'a> QueueProperties<'a> {
    pub fn get(&self, key: &str) -> Option<&'a Property> {
        self.prefixes.iter().find_map(|prefix| self.properties.get(&format!("{prefix}.{key}")))
    }

    pub fn or_global(&self, key: &str) -> Option<&'a Property> {
        self.get(key).or_else(|| self.properties.get(key))
    }

    pub fn is_on(&self, key: &str) -> Result<bool, ImportError> {
        self.get(key).map_or(Ok(false), Property::flag)
    }
}

/// The names between `start` and `end` in keys such as `user.NAME.max-parallel-apps`.
pub fn named<'a>(properties: &'a Properties, start: &str, end: &str) -> Vec<(&'a str, &'a Property)> {
    let found =
        properties.below(start).filter_map(|(rest, property)| Some((rest.strip_suffix(end)?, property)));
    found.inspect(|(_, property)| property.is_used.set(true)).collect()
}
