//! What the leader expects of a live application. `simulate::forecast` works it out.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use crate::allocator::Time;
use crate::terminal::span;

/// The times between which something happens at least four times in five.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct TimeRange {
    pub earliest: Time,
    /// `None` if that is further ahead than the forecast looks.
    pub latest: Option<Time>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Forecast {
    /// When a waiting application is expected to be given room.
    pub expected_start: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expected_start_range: Option<TimeRange>,
    /// When one that has been given room is expected to end.
    pub expected_end: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expected_end_range: Option<TimeRange>,
    /// What the expected end was learnt from, or why there is no time.
    #[serde(rename = "forecastNote", skip_serializing_if = "Option::is_none")]
    pub note: Option<Cow<'static, str>>,
}

impl Forecast {
    /// The expected start, or else the expected end, with its range.
    pub fn time(&self) -> Option<(Time, TimeRange)> {
        let start = self.expected_start.zip(self.expected_start_range);
        start.or(self.expected_end.zip(self.expected_end_range))
    }

    /// A copy in which nothing is expected before `now`.
    pub fn as_of(&self, now: Time) -> Self {
        let time = |time: Time| time.max(now);
        let range =
            |range: TimeRange| TimeRange { earliest: time(range.earliest), latest: range.latest.map(time) };
        Self {
            expected_start: self.expected_start.map(time),
            expected_start_range: self.expected_start_range.map(range),
            expected_end: self.expected_end.map(time),
            expected_end_range: self.expected_end_range.map(range),
            note: self.note.clone(),
        }
    }

    /// As in `in 12m00s (8m00s to 19m00s)`, if there is a time.
    pub fn brief(&self, now: Time) -> Option<String> {
        let (time, TimeRange { earliest, latest }) = self.time()?;
        let ahead = |time: Time| span(time.since(now).as_secs());
        let rest = latest.map_or("or more".to_owned(), |latest| format!("to {}", ahead(latest)));
        Some(format!("in {} ({} {rest})", ahead(time), ahead(earliest)))
    }

    /// What follows "Expected start:" or "Expected end:".
    pub fn sentence(&self, now: Time) -> Option<String> {
        let Some((brief, (time, _))) = self.brief(now).zip(self.time()) else {
            return self.note.as_ref().map(|note| format!("not known, as {note}"));
        };
        let source = self.note.as_ref().map(|note| format!(", {note}")).unwrap_or_default();
        Some(format!("{brief}, at about {time}{source}"))
    }
}
