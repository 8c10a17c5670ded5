//! Leader election on a Lease.
//!
//! The holder decides only until [`VALID_FOR`] after it *sent* its last successful renewal, and a
//! rival takes over only [`LEASE_DURATION`] after it *saw* that renewal. Each uses its own steady
//! clock, so the clocks of two machines are never compared.

use std::time::Duration;

use tracing::{info, warn};

use super::calls::{Answer, Call, Lease, Reply};
use super::clock::Now;
use crate::allocator::Name;

pub const LEASE_DURATION: Duration = Duration::from_secs(10);
/// The rest of the Lease is for the leader's last writes to land.
const VALID_FOR: Duration = Duration::from_secs(7);
const RENEW_EVERY: Duration = Duration::from_secs(2);
/// How soon a Lease that was handed back is noticed.
const LOOK_EVERY: Duration = Duration::from_millis(400);
const NOBODY: &str = "nobody";

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Leadership {
    /// The holder as last seen, which may be this replica.
    pub holder: Option<Name>,
    pub term: i32,
    /// On the steady clock. It is set for as long as this replica is not known to have lost the Lease.
    pub valid_until: Option<Duration>,
    /// Since when this replica has been stopping.
    pub resigning: Option<Duration>,
    /// It has handed the Lease back, or has tried to.
    pub has_resigned: bool,
}

impl Leadership {
    pub fn is_valid(&self, steady: Duration) -> bool {
        self.valid_until.is_some_and(|until| steady < until) && self.resigning.is_none()
    }
}

#[derive(Debug)]
enum Step {
    Pausing { until: Duration },
    Reading,
    ToWrite(Lease),
    Writing { lease: Lease, sent: Duration },
    ReadingToResign,
    ToResign(Lease),
    Resigning,
}

#[derive(Debug)]
pub struct Election {
    /// Only one process can have it, so one that finds it on the Lease knows that its predecessor is dead.
    identity: Name,
    leadership: Leadership,
    /// The Lease as last read, and since when it has looked like that.
    seen: Option<(Option<Lease>, Duration)>,
    step: Step,
    is_failing: bool,
}

impl Election {
    pub fn new(identity: Name) -> Self {
        Self {
            identity,
            leadership: Leadership::default(),
            seen: None,
            step: Step::Pausing { until: Duration::ZERO },
            is_failing: false,
        }
    }

    pub fn leadership(&self) -> &Leadership {
        &self.leadership
    }

    /// Stops deciding for good, and hands the Lease back so that another replica need not wait for it.
    pub fn resign(&mut self, now: Now) {
        self.leadership.resigning.get_or_insert(now.steady);
    }

    #[cfg(any(test, fuzzing, feature = "bench"))]
    pub fn win_for_a_day(&mut self, now: Now) {
        self.leadership.valid_until = Some(now.steady + Duration::from_hours(24));
    }

    /// `is_writing` says that other calls are under way, which should be on the next leader's list.
    pub fn poll(&mut self, is_writing: bool, now: Now) -> Option<Call> {
        let (step, call) = match (&self.step, self.leadership.resigning) {
            (Step::Pausing { until }, None) if now.steady >= *until => (Step::Reading, Call::ReadLease),
            (Step::ToWrite(lease), None) => {
                (Step::Writing { lease: lease.clone(), sent: now.steady }, Call::WriteLease(lease.clone()))
            }
            (Step::Pausing { .. } | Step::ToWrite(_), Some(since))
                if !is_writing || now.steady >= since + LOOK_EVERY =>
            {
                (Step::ReadingToResign, Call::ReadLease)
            }
            (Step::ToResign(lease), _) => (Step::Resigning, Call::WriteLease(lease.clone())),
            _ => return None,
        };
        self.step = step;
        Some(call)
    }

    pub fn handle(&mut self, answer: Answer, is_new_install: Option<bool>, now: Now) {
        // A conflict only means that a rival was faster.
        if let Some(error) = answer.as_ref().err().filter(|error| !self.is_failing && error.code != Some(409))
        {
            warn!(%error, "cannot read or write the Lease");
        }
        self.is_failing = answer.is_err();
        let pause = |length| Step::Pausing { until: now.steady + length };
        self.step = match (&self.step, answer) {
            (Step::Reading, Ok(Reply::Lease(found, _))) => {
                self.claim(found, is_new_install, now).map_or(pause(LOOK_EVERY), Step::ToWrite)
            }
            (Step::Writing { lease, sent }, Ok(_)) if lease.holder.as_ref() == Some(&self.identity) => {
                self.note_holder(lease.holder.clone(), lease.term, Some(*sent + VALID_FOR));
                pause(RENEW_EVERY)
            }
            (Step::ReadingToResign, Ok(Reply::Lease(Some(lease), _)))
                if lease.holder.as_ref() == Some(&self.identity) =>
            {
                Step::ToResign(Lease { holder: None, ..lease })
            }
            (Step::ReadingToResign | Step::Resigning, _) => {
                self.leadership.has_resigned = true;
                Step::Resigning
            }
            _ => pause(LOOK_EVERY),
        };
    }

    /// The Lease to write, if this replica may take or renew the one that it has found.
    fn claim(&mut self, found: Option<Lease>, is_new_install: Option<bool>, now: Now) -> Option<Lease> {
        self.seen.take_if(|(seen, _)| *seen != found);
        let since = self.seen.get_or_insert_with(|| (found.clone(), now.steady)).1;
        let Leadership { term, valid_until, .. } = self.leadership;
        let blank = Lease { term, acquired: now.wall, renewed: now.wall, ..Lease::default() };
        let is_first = found.is_none() && term == 0 && is_new_install?;
        // Deleting the Lease does not stop its holder, and nothing says who that was. So a new one is
        // created as held by nobody, and has to run out like any other.
        let Some(lease) = found.or(is_first.then(|| blank.clone())) else {
            self.note_holder(None, term, None);
            return Some(Lease { holder: Some(NOBODY.into()), ..blank });
        };
        let is_mine = lease.holder.as_ref() == Some(&self.identity);
        if is_mine && valid_until.is_some() && lease.term == term {
            return Some(Lease { renewed: now.wall, ..lease });
        }
        self.note_holder(lease.holder.clone(), lease.term, None);
        let is_free = lease.holder.is_none() || is_mine || now.steady >= since + LEASE_DURATION;
        is_free.then(|| Lease {
            holder: Some(self.identity.clone()),
            term: lease.term.wrapping_add(1),
            acquired: now.wall,
            renewed: now.wall,
            ..lease
        })
    }

    fn note_holder(&mut self, holder: Option<Name>, term: i32, valid_until: Option<Duration>) {
        match (self.leadership.valid_until, valid_until) {
            (None, Some(_)) => info!(term, "took the Lease"),
            (Some(_), None) => info!(term, "no longer holds the Lease"),
            _ => {}
        }
        self.leadership = Leadership { holder, term, valid_until, ..self.leadership };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_lease_is_taken_at_once_only_on_a_new_install() {
        let holder = |is_new_install| {
            let lease = Election::new("me".into()).claim(None, is_new_install, Now::default());
            lease.and_then(|lease| lease.holder)
        };
        assert_eq!(holder(None), None);
        assert_eq!(holder(Some(true)), Some("me".into()));
        assert_eq!(holder(Some(false)), Some(NOBODY.into()));
    }
}
