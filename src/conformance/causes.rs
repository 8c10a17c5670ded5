//! The deliberate differences from Hadoop, and the evidence that one of them explains a scenario.

use std::collections::BTreeMap;

use super::scenario::{App, Scenario};
use crate::allocator::tests::world::World;
use crate::report;
use crate::resources::MIB;

/// docs/yarn.md gives the reason for each.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    EndedWhileHeld,
    HeldAppsOfUser,
    IdleCreatedQueue,
    DriverLimitOfUser,
    RoundedGuarantee,
    StaleActiveUsers,
    WholeVectorLimit,
}

/// An application that has not ended, with its number of containers on either side.
pub struct Live<'a> {
    pub app: &'a App,
    pub queue: String,
    pub in_hadoop: u32,
    pub here: u32,
}

/// Whether our reason for an application's wait has these words.
pub fn says(world: &World, number: usize, words: &str) -> bool {
    world.app(&format!("app{number}")).diagnostics.is_some_and(|said| said.contains(words))
}

impl Cause {
    /// Looks at the first step after which some application has another count than in Hadoop.
    pub fn find(
        scenario: &Scenario,
        step: usize,
        world: &World,
        live: &BTreeMap<usize, Live<'_>>,
        ended_while_held: &[Live<'_>],
    ) -> Option<Self> {
        let differing = || live.iter().filter(|(_, app)| app.here != app.in_hadoop);
        let queues = report::queue_views(&world.allocator);
        let guarantee =
            |path: &str| queues.iter().find(|queue| *queue.path == *path).map(|queue| &queue.guarantee);
        let parent = |path: &str| path.rsplit_once('.').unwrap().0.to_owned();

        // Hadoop still has a queue that is gone here, beside one that differs.
        let mut gone = scenario.seen[..step]
            .iter()
            .flat_map(|seen| &seen.queue)
            .filter(|path| guarantee(path).is_none());
        let has_idle_queue = gone.any(|path| differing().any(|(_, app)| parent(&app.queue) == parent(path)));

        // Hadoop has started a driver that its own formula, with today's users, holds back.
        let passed_user_limit = differing()
            .any(|(number, app)| app.here == 0 && says(world, *number, "their part of maxDriverShare"));

        // Hadoop has miscounted the user's applications in that queue, and so lost track of the user.
        // What it then fails to give that user goes to somebody else.
        let mut affected =
            live.iter().filter(|(number, app)| app.here != app.in_hadoop || says(world, **number, " wait"));
        let is_miscounted = affected.any(|(_, app)| {
            ended_while_held.iter().any(|ended| ended.queue == app.queue && ended.app.user == app.app.user)
        });

        let counts_cores = scenario.scheduler.contains_key("resource-calculator");
        let is_rounded = differing().any(|(number, app)| {
            let ([memory, cores], ours) =
                (scenario.seen[*number].guarantee.unwrap(), guarantee(&app.queue).unwrap());
            // More than rounding could explain is a fault, and gets no excuse.
            let (off_memory, off_cores) =
                (ours.memory() / MIB - i128::from(memory), ours.cpu() / 1000 - i128::from(cores));
            let crosses_a_step = (ours.memory() / MIB + 1023) / 1024 != (i128::from(memory) + 1023) / 1024;
            off_memory.abs() <= 2 && (crosses_a_step || counts_cores && off_cores.abs() == 1)
        });

        let evidence = &scenario.seen[step].evidence;
        let causes = [
            (is_miscounted, Self::EndedWhileHeld),
            (has_idle_queue, Self::IdleCreatedQueue),
            (passed_user_limit, Self::DriverLimitOfUser),
            (is_rounded, Self::RoundedGuarantee),
            (evidence.contains('u'), Self::StaleActiveUsers),
            (evidence.contains('v'), Self::WholeVectorLimit),
        ];
        causes.into_iter().find_map(|(applies, cause)| applies.then_some(cause))
    }
}
