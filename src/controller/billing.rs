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
    /// The pause after a failure is never cut short.
    has_failed: bool,
}

impl Billing {
    /// Whether its first call has been answered.
    pub fn has_tried(&self) -> bool {
        self.has_tried
    }

    pub fn poll(&mut self, meter: &mut Meter, ledgers: Ledgers<'_>, outbox: &mut Outbox, now: Now) {
        let is_due = self.read_at.is_none_or(|last| {
            self.not_before
                .is_some_and(|then| now.steady >= then || meter.is_filling_up() && !self.has_failed)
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
        self.has_failed = answer.is_err();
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::allocator::Uid;
    use crate::allocator::tests::world::{World, job};
    use crate::controller::Failure;
    use crate::controller::meter::Listed;
    use crate::controller::watched::Finish;
    use crate::spark::observed_jobs::ObservedJobs;

    #[test]
    fn many_ended_pods_cut_a_pause_short_unless_it_follows_a_failure() {
        let mut world = World::new("queues: [{name: a}]", &[8]);
        world.submit(job("j", "a", 1));
        let (observed, pod) = (ObservedJobs::default(), world.pods_of("j").next().unwrap());
        let (ledgers, now) =
            (Ledgers::of(&world.allocator, &observed), Now { wall: world.now, steady: Duration::ZERO });
        let billed = || Ok(Reply::Billed { bytes: 1 << 20, took: Duration::ZERO });
        for (answer, ended, readings) in
            [(billed(), 100, 1), (billed(), 30_000, 2), (Err(Failure::not_leader()), 30_000, 1)]
        {
            let (mut billing, mut meter, mut outbox) = <(Billing, Meter, Outbox)>::default();
            billing.poll(&mut meter, ledgers, &mut outbox, now);
            billing.handle(answer, &mut meter, now);
            let finish = || Finish { at: now.wall, pod: Some(Box::new(pod.clone())) };
            let finished = (0..ended).map(|number| (Uid::numbered(7, number), finish())).collect();
            meter.replace(ledgers, Listed { finished, changed: None }, now.wall);
            (0..2).for_each(|_| billing.poll(&mut meter, ledgers, &mut outbox, now));
            assert_eq!(outbox.calls.len(), readings, "{ended}");
        }
    }
}
