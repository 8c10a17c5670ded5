//! What only the stored status says of a submitted job: its forecast, and a position far back in line.

use std::time::Duration;

use tokio::time::Instant;

use crate::allocator::Time;
use crate::cli::session::Session;
use crate::controller::HEARTBEAT;
use crate::report::{AppView, LinePosition};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
/// A running job's forecast is looked for this many times.
const READS_WHILE_RUNNING: u32 = 5;

#[derive(Default)]
pub struct Listing {
    app: Option<AppView>,
    /// Whether the job had been given room at the last read.
    has_room: bool,
    /// The reads since it was submitted or given room, and when the last one was.
    reads: Option<(u32, Instant)>,
    cannot_read: bool,
    /// The view whose forecast was printed last.
    told: Option<AppView>,
}

impl Listing {
    /// The status is large, so it is read ever more seldom, and not for long once nothing of the job waits.
    pub async fn refresh(&mut self, session: &Session, own: &AppView) {
        if std::mem::replace(&mut self.has_room, own.granted.is_some()) != self.has_room {
            self.reads = None;
        }
        let (reads, last) = *self.reads.get_or_insert((0, Instant::now()));
        let is_due = last.elapsed() >= (FIRST_PAUSE * 2_u32.pow(reads.min(8))).min(HEARTBEAT);
        if self.cannot_read || !is_due || own.wait.is_none() && reads >= READS_WHILE_RUNNING {
            return;
        }
        let report = session.status().await;
        let listed = report.iter().flat_map(|report| &report.apps).find(|app| app.is_same_run(own));
        self.app = listed.map(|app| AppView::clone(app));
        (self.reads, self.cannot_read) = (Some((reads.saturating_add(1), Instant::now())), report.is_err());
    }

    pub fn place(&self) -> Option<LinePosition> {
        self.app.as_ref()?.wait.as_ref()?.place
    }

    /// The forecast as a line, unless the last line still holds.
    pub fn new_expectation(&mut self, own: &AppView, now: Time) -> Option<String> {
        let app = self.app.as_ref().filter(|app| app.granted.is_some() == own.granted.is_some())?;
        let (label, sentence) = app.expectation(now)?;
        let holds = |told: &AppView| match (told.forecast.time(), app.forecast.time()) {
            _ if told.granted.is_some() != app.granted.is_some() => false,
            (Some((_, range)), Some((time, _))) => {
                range.earliest <= time && range.latest.is_none_or(|latest| time <= latest)
            }
            _ => told.forecast == app.forecast,
        };
        // That a running job's end is not known is no news.
        if self.told.as_ref().is_some_and(holds) || app.granted.is_some() && app.forecast.time().is_none() {
            return None;
        }
        self.told = Some(app.clone());
        Some(format!("{}: {sentence}", label.to_lowercase()))
    }
}
