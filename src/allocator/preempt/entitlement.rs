//! For which of its asks a leaf queue may take room back from other queues.

use std::sync::Arc;

use foldhash::HashMap;

use crate::allocator::grant::Nominations;
use crate::allocator::ledger::{App, Ask, Ledger, QueueId};
use crate::allocator::limits::asks::{asks, next_ask, owed_executor};
use crate::allocator::limits::fair_shares::FairShares;
use crate::allocator::limits::queues::is_exhausted;
use crate::allocator::limits::scale::Scale;
use crate::allocator::limits::users::{UserLimits, will_be_over_limit};
use crate::allocator::model::{Claim, Name};
use crate::resources::Resources;

/// Whether a leaf queue waits with an ask that its guarantee covers.
pub fn is_starved(ledger: &Ledger, nominations: &Nominations, leaf: QueueId, partition: usize) -> bool {
    let account = ledger.account(leaf, partition);
    !account.asking.is_empty()
        && (!account.reserved.is_zero()
            || entitled_asks(ledger, nominations, (leaf, partition), Claim::Guarantee, None).next().is_some())
}

/// What a leaf may win back.
struct Due {
    /// It takes no pod that would bring it above this.
    most: Resources,
    /// It stops once it has this part of the partition.
    enough: f64,
}

impl Due {
    fn of(
        ledger: &Ledger,
        (leaf, partition): (QueueId, usize),
        claim: Claim,
        shares: Option<&FairShares>,
    ) -> Self {
        let (queue, scale) = (&ledger.queues()[leaf], Scale::of(ledger, partition));
        let guarantee = &ledger.account(leaf, partition).present_guarantee;
        let most = shares.and_then(|shares| shares.get(leaf)).unwrap_or(guarantee).clone();
        let enough = match claim {
            Claim::MinCapacity => {
                let share = queue.share(&ledger.policy().partitions[partition].name);
                share.and_then(|share| share.min.as_ref()).map_or(0.0, |min| scale.share(min))
            }
            Claim::FairShare => scale.share(&most) * queue.spec.settings.preemption.fair_share_threshold,
            _ => f64::INFINITY,
        };
        Self { most, enough }
    }
}

/// The asks that a leaf's claim covers. If its guarantee covers none, the one executor that it is owed.
/// Any other claim goes by the fair `shares`.
pub fn entitled_asks<'a>(
    ledger: &'a Ledger,
    nominations: &'a Nominations,
    (leaf, partition): (QueueId, usize),
    claim: Claim,
    shares: Option<&FairShares>,
) -> impl Iterator<Item = (&'a App, Arc<Ask>)> + use<'a> {
    let (account, due) = (ledger.account(leaf, partition), Due::of(ledger, (leaf, partition), claim, shares));
    let mut covered = covered_asks(ledger, nominations, (leaf, partition), due);
    let first = covered.next().or_else(|| {
        let has_only_drivers = account.executors() == 0 && !account.granted_drivers.is_zero();
        let mut nominated = nominations.iter().filter_map(|nomination| ledger.app(&nomination.app));
        if claim != Claim::Guarantee || !has_only_drivers || nominated.any(|app| app.leaf == leaf) {
            return None;
        }
        let mut apps = account.asking.iter().filter_map(|rank| ledger.app(&rank.app));
        apps.find_map(|app| Some((app, owed_executor(ledger, app)?)))
    });
    first.into_iter().chain(covered)
}

/// The asks that a leaf is due, in order, on top of its nominated pods.
fn covered_asks<'a>(
    ledger: &'a Ledger,
    nominations: &'a Nominations,
    (leaf, partition): (QueueId, usize),
    Due { most, enough }: Due,
) -> impl Iterator<Item = (&'a App, Arc<Ask>)> {
    let (policy, account) = (ledger.policy(), ledger.account(leaf, partition));
    let nominated = nominations.iter().filter_map(|one| Some((ledger.app(&one.app)?, &one.ask.total)));
    let mut by_user: HashMap<&Name, Resources> = HashMap::default();
    for (app, total) in nominated.filter(|(app, _)| (app.leaf, app.partition) == (leaf, partition)) {
        *by_user.entry(&app.job.user).or_default() += total;
    }
    let mut used = &account.used + &by_user.values().sum();
    let mut room = &most - &used;
    let is_full = is_exhausted(ledger, &room);
    let mut apps =
        account.asking.iter().take_while(move |_| !is_full).filter_map(|rank| ledger.app(&rank.app));
    let (mut users, mut current) = (UserLimits::default(), None);
    let allowed = std::iter::from_fn(move || {
        loop {
            let (app, asks): &mut (&App, _) = match &mut current {
                Some(current) => current,
                None => current.insert(apps.next().map(|app| (app, possible_asks(ledger, app)))?),
            };
            let (app, Some(ask)): (&App, Option<Arc<Ask>>) = (*app, Iterator::next(asks)) else {
                current = None;
                continue;
            };
            if nominations.contains(&ask.pod) {
                continue;
            }
            let coming = by_user.entry(&app.job.user).or_default();
            // An ask larger than the whole of it can only borrow, and holds up nobody here.
            if policy.counted(&ask.total).fits(&most)
                && users.allow(ledger, app, &(&*coming + &ask.before_last()))
                && !will_be_over_limit(ledger, app, coming)
            {
                *coming += &ask.total;
                return Some((app, ask));
            }
            // If its other pods have the same shape, they would be stopped too.
            current.take_if(|_| app.pods.asking_shape.is_some());
        }
    });
    let covered = allowed.take_while(move |(_, ask)| {
        let fits =
            policy.counted(&ask.total).fits(&room) && Scale::of(ledger, partition).share(&used) < enough;
        room -= &ask.total;
        used += &ask.total;
        fits
    });
    covered.fuse()
}

/// The application's asks that could be met, and for which no room is being cleared yet.
pub fn open_asks<'a>(
    ledger: &'a Ledger,
    nominations: &'a Nominations,
    app: &'a App,
) -> impl Iterator<Item = Arc<Ask>> {
    possible_asks(ledger, app).filter(|ask| !nominations.contains(&ask.pod))
}

/// The application's asks that could be met. Mostly only the first is needed, which is remembered.
fn possible_asks<'a>(ledger: &'a Ledger, app: &'a App) -> impl Iterator<Item = Arc<Ask>> {
    let first = next_ask(ledger, app).ok();
    let later = first.is_some().then(|| asks(ledger, app).flatten().skip(1).map(Arc::new));
    first.into_iter().chain(later.into_iter().flatten())
}
