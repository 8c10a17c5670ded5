//! For which of its asks a leaf queue may take room back from other queues.

use std::sync::Arc;

use foldhash::HashMap;

use crate::allocator::grant::Nominations;
use crate::allocator::ledger::{App, Ask, Ledger, QueueId};
use crate::allocator::limits::asks::{asks, next_ask, owed_executor};
use crate::allocator::limits::queues::is_exhausted;
use crate::allocator::limits::users::UserLimits;
use crate::allocator::model::Name;
use crate::resources::Resources;

/// Whether a leaf queue waits with an ask that its guarantee covers.
pub fn is_starved(ledger: &Ledger, nominations: &Nominations, leaf: QueueId, partition: usize) -> bool {
    let account = ledger.account(leaf, partition);
    !account.asking.is_empty()
        && (!account.reserved.is_zero()
            || entitled_asks(ledger, nominations, leaf, partition).next().is_some())
}

/// The asks that the leaf's guarantee covers. If there are none, the one executor that it is owed.
pub fn entitled_asks<'a>(
    ledger: &'a Ledger,
    nominations: &'a Nominations,
    leaf: QueueId,
    partition: usize,
) -> impl Iterator<Item = (&'a App, Arc<Ask>)> {
    let (account, mut covered) =
        (ledger.account(leaf, partition), covered_asks(ledger, nominations, leaf, partition));
    let first = covered.next().or_else(|| {
        let has_only_drivers = account.executors() == 0 && !account.granted_drivers.is_zero();
        let mut nominated = nominations.iter().filter_map(|nomination| ledger.app(&nomination.app));
        if !has_only_drivers || nominated.any(|app| app.leaf == leaf) {
            return None;
        }
        let mut apps = account.asking.iter().filter_map(|rank| ledger.app(&rank.app));
        apps.find_map(|app| Some((app, owed_executor(ledger, app)?)))
    });
    first.into_iter().chain(covered)
}

/// The asks that a leaf's guarantee covers, in order, on top of its nominated pods.
fn covered_asks<'a>(
    ledger: &'a Ledger,
    nominations: &'a Nominations,
    leaf: QueueId,
    partition: usize,
) -> impl Iterator<Item = (&'a App, Arc<Ask>)> {
    let (policy, account) = (ledger.policy(), ledger.account(leaf, partition));
    let nominated = nominations.iter().filter_map(|one| Some((ledger.app(&one.app)?, &one.ask.total)));
    let mut by_user: HashMap<&Name, Resources> = HashMap::default();
    for (app, total) in nominated.filter(|(app, _)| (app.leaf, app.partition) == (leaf, partition)) {
        *by_user.entry(&app.job.user).or_default() += total;
    }
    let mut room = &(&account.bounds.guarantee - &account.used) - &by_user.values().sum();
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
            // An ask larger than the whole guarantee can only borrow, and holds up nobody here.
            if policy.counted(&ask.total).fits(&account.bounds.guarantee)
                && users.allow(ledger, app, &(&*coming + &ask.before_last()))
            {
                *coming += &ask.total;
                return Some((app, ask));
            }
            // If its other pods have the same shape, they would be stopped too.
            current.take_if(|_| app.pods.asking_shape.is_some());
        }
    });
    let covered = allowed.take_while(move |(_, ask)| {
        let fits = policy.counted(&ask.total).fits(&room);
        room -= &ask.total;
        fits
    });
    covered.fuse()
}

/// The application's asks that could be met. Mostly only the first is needed, which is remembered.
fn possible_asks<'a>(ledger: &'a Ledger, app: &'a App) -> impl Iterator<Item = Arc<Ask>> {
    let first = next_ask(ledger, app).ok();
    let later = first.is_some().then(|| asks(ledger, app).flatten().skip(1).map(Arc::new));
    first.into_iter().chain(later.into_iter().flatten())
}
