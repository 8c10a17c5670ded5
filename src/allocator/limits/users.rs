//! What one user may have in a leaf queue, by `userLimitFactor`, `minUserShare` and user weights.

use super::scale::Scale;
use crate::allocator::ledger::{App, Ledger};
use crate::allocator::model::{Name, Wait};
use crate::resources::Resources;

fn times_rounded_up(amounts: &Resources, factor: f64) -> Resources {
    amounts.map(|amount| -crate::resources::scale(-amount, factor))
}

/// What a user has in a leaf queue, and the limits on that.
struct UserLimit<'a> {
    scale: Scale<'a>,
    used: Resources,
    /// The limit that the user is over already, with the policy key that sets it.
    passed: Option<(&'static str, Resources)>,
    ceiling: Option<Resources>,
}

impl<'a> UserLimit<'a> {
    /// `None` if nothing limits this application's user, who is taken to have `coming` already.
    fn of(ledger: &'a Ledger, app: &App, coming: &Resources) -> Option<Self> {
        let (settings, account) = (ledger.settings(app), ledger.account_of(app));
        let (weight, cap) = (settings.user_weight(&app.job.user), unweighted_cap(ledger, app));
        if cap.is_none() && settings.min_user_share >= 1.0 && weight >= 1.0 {
            return None;
        }
        let (scale, step) = (Scale::of(ledger, app.partition), &ledger.policy().minimum_allocation);
        let base = scale.larger(scale.whole(&account.bounds.guarantee), step.clone());
        let charged = account.users.get(&app.job.user).map(|user| user.used.clone()).unwrap_or_default();
        let used = &charged + coming;
        let others = account.users.iter().filter(|(name, _)| **name != app.job.user);
        let shares = others.map(|(_, user)| scale.share(&user.used)).sum::<f64>() + scale.share(&used);
        let consumed = scale.round_up(&times_rounded_up(scale.size, shares));
        let current = if scale.compare(&consumed, &base).is_lt() { base } else { &consumed + step };
        let active = || account.users.iter().filter(|(_, user)| user.competes());
        let weights: f64 = active().map(|(name, _)| settings.user_weight(name)).sum();
        let held_by_active = &active().map(|(_, user)| &user.used).sum::<Resources>() + &(step + coming);
        let even = times_rounded_up(&held_by_active, 1.0 / if weights > 0.0 { weights } else { weight });
        let shared = scale.larger(
            scale.whole_up(&even),
            scale.whole_up(&times_rounded_up(&current, settings.min_user_share)),
        );
        let is_capped = cap.as_ref().is_some_and(|cap| scale.compare(cap, &shared).is_le());
        let limit = scale.smaller(shared, cap.unwrap_or_else(|| scale.round_down(&account.bounds.maximum)));
        let limit = scale.round_down(&scale.round_up(&limit).scaled(weight));
        let key = if is_capped { "userLimitFactor" } else { "minUserShare" };
        let passed = scale.compare(&used, &limit).is_gt().then_some((key, limit));
        Some(Self { scale, used, passed, ceiling: ceiling(ledger, app) })
    }

    /// The limit that keeps the user from having `more` on top of what is charged, with its policy key.
    fn in_the_way(&self, more: &Resources) -> Option<(&'static str, &Resources)> {
        // The shared limit rises as a user grows, so only the fixed ceiling can stop what is yet to come.
        let is_passed = |ceiling: &&Resources| {
            !more.is_zero() && self.scale.compare(&(&self.used + more), ceiling).is_gt()
        };
        let ceiling = self.ceiling.as_ref().filter(is_passed).map(|ceiling| ("userLimitFactor", ceiling));
        ceiling.or(self.passed.as_ref().map(|(key, limit)| (*key, limit)))
    }
}

/// Checks that the user may have `more` on top of what is charged. As in YARN, a user is stopped
/// only once over the limit, and so may pass it by one pod.
pub fn check_user_limit(ledger: &Ledger, app: &App, more: &Resources) -> Result<(), Wait> {
    let Some(user) = UserLimit::of(ledger, app, &Resources::default()) else { return Ok(()) };
    let Some((key, limit)) = user.in_the_way(more) else { return Ok(()) };
    Err(Wait::UserLimit {
        queue: ledger.queues()[app.leaf].path.clone(),
        user: app.job.user.clone(),
        key,
        limit: limit.portion(user.scale.dominant(&(&user.used + more)).1),
    })
}

/// Whether the user will be over the limit once these pods have been granted, if no other is.
pub fn will_be_over_limit(ledger: &Ledger, app: &App, coming: &Resources) -> bool {
    !coming.is_zero() && UserLimit::of(ledger, app, coming).is_some_and(|user| user.passed.is_some())
}

/// [`check_user_limit`] for many applications of one leaf queue. It works out each user's limit once.
#[derive(Default)]
pub struct UserLimits<'a>(foldhash::HashMap<&'a Name, Option<UserLimit<'a>>>);

impl<'a> UserLimits<'a> {
    pub fn allow(&mut self, ledger: &'a Ledger, app: &'a App, more: &Resources) -> bool {
        let (settings, user) = (ledger.settings(app), &app.job.user);
        if settings.user_limit_factor.is_none()
            && settings.min_user_share >= 1.0
            && settings.user_weight(user) >= 1.0
        {
            return true;
        }
        let limit = self.0.entry(user).or_insert_with(|| UserLimit::of(ledger, app, &Resources::default()));
        limit.as_ref().is_none_or(|limit| limit.passed.is_none() && limit.in_the_way(more).is_none())
    }
}

/// What `userLimitFactor` allows a user before weights, if it limits anything.
fn unweighted_cap(ledger: &Ledger, app: &App) -> Option<Resources> {
    let (guarantee, scale) = (&ledger.account_of(app).bounds.guarantee, Scale::of(ledger, app.partition));
    let factor = ledger.settings(app).user_limit_factor.filter(|_| scale.share(guarantee) > 0.0)?;
    let base = scale.larger(scale.whole(guarantee), ledger.policy().minimum_allocation.clone());
    Some(scale.whole(&base.scaled(factor)))
}

/// The most that `userLimitFactor` ever lets this application's user have.
pub fn ceiling(ledger: &Ledger, app: &App) -> Option<Resources> {
    let cap = Scale::of(ledger, app.partition).round_up(&unweighted_cap(ledger, app)?);
    Some(cap.scaled(ledger.settings(app).user_weight(&app.job.user)))
}

/// Whether these amounts are more than the user's [`ceiling`].
pub fn is_over_ceiling(ledger: &Ledger, app: &App, amounts: &Resources) -> bool {
    ceiling(ledger, app)
        .is_some_and(|ceiling| Scale::of(ledger, app.partition).compare(amounts, &ceiling).is_gt())
}
