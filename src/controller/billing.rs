//! Decides when the leader adds a reading of its meter to the bill.

use std::time::Duration;

use tracing::warn;

use super::calls::{Answer, Call, Caller, Outbox, Reply};
use super::clock::Now;
use super::meter::{Ledgers, Meter};
use super::status_store::{PAUSE_AFTER_FAILURE, pause_after};

/// With no change, a reading is taken this often.
const INTERVAL: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub struct Billing {
    /// When the last reading was taken.
    read_at: Option<Duration>,
    /// `None` until a call has been answered, and while the next one is under way.
    not_before: Option<Duration>,
    has_tried: bool,
}

impl Billing {
    /// Whether its first call has been answered.
    pub fn has_tried(&self) -> bool {
        self.has_tried
    }

    pub fn poll(&mut self, meter: &mut Meter, ledgers: Ledgers<'_>, outbox: &mut Outbox, now: Now) {
        let is_due = self.read_at.is_none_or(|last| {
            self.not_before.is_some_and(|then| now.steady >= then)
                && (meter.has_news() || now.steady >= last + INTERVAL)
        });
        if self.read_at.is_none() {
            meter.take_over();
        }
        if is_due {
            (self.read_at, self.not_before) = (Some(now.steady), None);
            outbox.call(Caller::Billing, Call::Bill(Box::new(meter.read(ledgers, now.wall))));
        }
    }

    pub fn handle(&mut self, answer: Answer, meter: &mut Meter, now: Now) {
        let pause = if let Ok(Reply::Billed { bytes, took }) = answer {
            meter.mark_billed();
            pause_after(bytes, took)
        } else {
            answer.err().inspect(|error| warn!(%error, "cannot add to the bill yet"));
            PAUSE_AFTER_FAILURE
        };
        (self.not_before, self.has_tried) = (Some(now.steady + pause), true);
    }
}
