//! Preemption inside a leaf queue: what its jobs and users have, and who may take from whom.

use foldhash::{HashMap, HashSet};

use crate::allocator::grant::Nominations;
use crate::allocator::ledger::{App, Ask, Ledger, QueueId, Stage};
use crate::allocator::limits::asks::next_ask;
use crate::allocator::limits::scale::Scale;
use crate::allocator::limits::users::check_user_limit;
use crate::allocator::model::{AppKey, Claim, Name, Time};
use crate::policy::{Taker, divide_fairly};
use crate::resources::Resources;

/// Shares that differ by less than this are equal.
const ROUNDING: f64 = 1e-12;

/// What one job or one user has in a leaf. Shares are parts of the partition.
#[derive(Default)]
struct Holding {
    /// Without the pods that are on their way out, and with the nominated ones.
    has: Resources,
    wants: Resources,
    weight: f64,
    /// An equal share of what the leaf has, where those who want less leave the rest to the others.
    share: f64,
    /// The lowest priority among its jobs that have executors.
    lowest: Option<i32>,
}

pub struct Holdings<'a> {
    ledger: &'a Ledger,
    scale: Scale<'a>,
    jobs: HashMap<&'a AppKey, Holding>,
    users: HashMap<(QueueId, &'a Name), Holding>,
    /// Each leaf's lowest priority among the jobs that have executors.
    lowest: HashMap<QueueId, i32>,
}

pub fn priority(ledger: &Ledger, app: &App) -> i32 {
    ledger.settings(app).priority(app.job.priority)
}

impl<'a> Holdings<'a> {
    pub fn new(
        ledger: &'a Ledger,
        nominations: &Nominations,
        leaves: &HashSet<QueueId>,
        partition: usize,
        now: Time,
    ) -> Self {
        let (jobs, users, lowest) = Default::default();
        let mut this = Self { ledger, scale: Scale::of(ledger, partition), jobs, users, lowest };
        let apps = ledger.apps_where(|app| {
            app.partition == partition && app.stage == Stage::Active && leaves.contains(&app.leaf)
        });
        apps.iter().for_each(|app| this.add(app, partition));
        for (entry, app) in ledger.pod_index().terminating.iter().filter_map(|uid| ledger.pod_and_app(uid)) {
            if app.partition_of(entry.pod.role) == partition
                && entry.is_charged()
                && entry.is_about_to_go(now)
            {
                this.change(app, &entry.charge().times(-1));
            }
        }
        for nomination in nominations.iter() {
            ledger.app(&nomination.app).inspect(|app| this.change(app, &nomination.ask.total));
        }
        let mut by_leaf = HashMap::<_, Vec<&App>>::default();
        apps.into_iter().for_each(|app| by_leaf.entry(app.leaf).or_default().push(app));
        for (leaf, apps) in by_leaf {
            let users = ledger.account(leaf, partition).users.keys().map(|user| (leaf, user));
            share_out(this.scale, &mut this.users, users.collect());
            share_out(this.scale, &mut this.jobs, apps.iter().map(|app| &app.job.key).collect());
        }
        this
    }

    fn add(&mut self, app: &'a App, partition: usize) {
        let ledger = self.ledger;
        let charges = app.charges();
        let has: Resources = charges.iter().filter(|(of, _)| *of == partition).map(|(_, used)| used).sum();
        let more = next_ask(ledger, app).map(|ask| ask.total.max(&app.pods.demand)).unwrap_or_default();
        let has_executors = app.pods.charged_executors > 0 || !app.held().is_zero();
        let lowest = (has_executors && ledger.is_preemptible(app)).then(|| priority(ledger, app));
        let of_user = self.users.entry((app.leaf, &app.job.user)).or_default();
        let user_weight = ledger.settings(app).user_weight(&app.job.user);
        for (holding, weight) in [(self.jobs.entry(&app.job.key).or_default(), 1.0), (of_user, user_weight)] {
            holding.has += &has;
            holding.wants += &(&has + &more);
            (holding.weight, holding.lowest) = (weight, holding.lowest.into_iter().chain(lowest).min());
        }
        if let Some(own) = lowest {
            self.lowest.entry(app.leaf).and_modify(|lowest| *lowest = own.min(*lowest)).or_insert(own);
        }
    }

    /// Adds amounts, which may be negative, to what a job and its user have.
    pub fn change(&mut self, app: &'a App, by: &Resources) {
        if let Some(of_job) = self.jobs.get_mut(&app.job.key) {
            of_job.has += by;
            self.users.entry((app.leaf, &app.job.user)).or_default().has += by;
        }
    }

    fn of_user(&self, app: &'a App) -> Option<&Holding> {
        self.users.get(&(app.leaf, &app.job.user))
    }

    /// How much more the job's user will have than is charged now.
    pub fn growth_of_user(&self, app: &'a App) -> Resources {
        let charged = self.ledger.account_of(app).users.get(&app.job.user);
        self.of_user(app).zip(charged).map(|(own, charged)| &own.has - &charged.used).unwrap_or_default()
    }

    /// Whether the user's limits leave room for this ask.
    pub fn may_grow(&self, app: &'a App, ask: &Ask) -> bool {
        check_user_limit(self.ledger, app, &(&self.growth_of_user(app) + &ask.before_last()).at_least_zero())
            .is_ok()
    }

    /// Whether a job may take room in its own queue for this ask.
    pub fn is_entitled(&self, claim: Claim, app: &'a App, ask: &Ask) -> bool {
        let threshold = self.ledger.settings(app).preemption.fair_share_threshold;
        let is_short = |own: &Holding| {
            self.scale.share(&own.has) < own.share * threshold
                && self.scale.share(&(&own.has + &ask.total)) <= own.share + ROUNDING
        };
        let is_above = |lowest: Option<i32>| lowest.is_some_and(|lowest| priority(self.ledger, app) > lowest);
        let has_claim = match claim {
            Claim::OwnPriority => return is_above(self.of_user(app).and_then(|own| own.lowest)),
            Claim::Priority => is_above(self.lowest.get(&app.leaf).copied()),
            Claim::UserShare => self.of_user(app).is_some_and(is_short),
            Claim::JobShare => self.jobs.get(&app.job.key).is_some_and(is_short),
            Claim::MinCapacity | Claim::Guarantee | Claim::FairShare => false,
        };
        has_claim && self.may_grow(app, ask)
    }

    pub fn contains(&self, app: &App) -> bool {
        self.jobs.contains_key(&app.job.key)
    }

    /// Whether `victim` has to give up an executor to `app`, which is in the same leaf.
    pub fn yields(&self, claim: Claim, victim: &'a App, app: &App) -> bool {
        let is_lower = priority(self.ledger, victim) < priority(self.ledger, app);
        let has_more = |own: &Holding, than: f64| self.scale.share(&own.has) > than + ROUNDING;
        match claim {
            Claim::Priority => is_lower,
            Claim::OwnPriority => is_lower && victim.job.user == app.job.user,
            Claim::UserShare => self.of_user(victim).is_some_and(|own| {
                let account = self.ledger.account_of(victim);
                let queue = self.scale.share(&account.used).max(self.scale.share(&account.present_guarantee));
                has_more(own, own.share.max(queue * self.ledger.settings(victim).min_user_share * own.weight))
            }),
            Claim::JobShare => self.jobs.get(&victim.job.key).is_some_and(|own| has_more(own, own.share)),
            Claim::MinCapacity | Claim::Guarantee | Claim::FairShare => false,
        }
    }
}

/// Divides what these holders have between them.
fn share_out<K: Eq + std::hash::Hash>(scale: Scale<'_>, all: &mut HashMap<K, Holding>, mut holders: Vec<K>) {
    holders.retain(|key| all.contains_key(key));
    let each = || holders.iter().filter_map(|key| all.get(key));
    let whole = each().map(|own| scale.share(&own.has)).sum();
    let taker = |own: &Holding| Taker { weight: own.weight, floor: 0.0, ceiling: scale.share(&own.wants) };
    let shares = divide_fairly(whole, &each().map(taker).collect::<Vec<_>>());
    for (key, share) in holders.into_iter().zip(shares) {
        all.entry(key).and_modify(|own| own.share = share);
    }
}
