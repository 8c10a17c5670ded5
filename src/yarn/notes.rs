//! What the importer tells its user: why a file is refused, and what did not come over as it was.

use std::fmt;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum SourceFile {
    Scheduler,
    YarnSite,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct SourceLine {
    pub file: SourceFile,
    pub line: usize,
}

impl SourceLine {
    pub fn error(self, message: impl Into<String>) -> ImportError {
        ImportError { place: Some(self), message: message.into() }
    }
}

/// The cause, then the remedy. One with no place is about the scheduler's file as a whole.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct ImportError {
    pub place: Option<SourceLine>,
    pub message: String,
}

impl ImportError {
    pub(super) fn whole(message: impl Into<String>) -> Self {
        Self { place: None, message: message.into() }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum NoteKind {
    Assumed,
    Changed,
    NotCarried,
    Warning,
}

impl fmt::Display for NoteKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Assumed => "assumed",
            Self::Changed => "changed",
            Self::NotCarried => "not carried",
            Self::Warning => "warning",
        })
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Note {
    pub kind: NoteKind,
    pub place: Option<SourceLine>,
    /// Usually a property's name.
    pub subject: String,
    pub reason: String,
}

/// A name from the file, which must not move the cursor or start a line of its own.
pub(super) fn printable(name: &str) -> String {
    crate::policy::text::printable(name, 300)
}
