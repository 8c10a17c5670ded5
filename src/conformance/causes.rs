//! The deliberate differences from Hadoop, and the proof that some of them explain a scenario.

use serde::{Deserialize, Serialize};
use strum::{EnumIter, IntoEnumIterator};

use super::compare::Verdict;
use super::scenario::{Kind, Scenario};

/// A behaviour of Hadoop's that the harness can switch off. docs/comparison.md describes each.
/// They are tried in this order, so the commonest come first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, EnumIter)]
pub enum Cause {
    ChoiceOfNode,

    // The CapacityScheduler's.
    ClosedPartition,
    StaleActiveUsers,
    UsersOfOtherPartitions,
    DriverLimitOfUser,
    DemandWithinUserLimit,
    EndedWhileHeld,
    DriverLimitOnEvents,
    SharesOfWholeCluster,
    WholeVectorLimit,
    OrderOfEqualQueues,
    IdleCreatedQueue,
    UserLimitInPartition,
    RoundedGuarantee,
    RemainderToWeights,
    RoundedLimit,
    HeldAppsOfUser,
    NeverFits,
    WholeVectorPreemption,
    DeadZone,
    FreedRoomNotKept,
    GuaranteeOfParent,
    SpareRoomGivenTwice,
    ParentWithoutChildren,

    // The FairScheduler's.
    SmallerOnesPass,
    NoFirstDriver,
    DriverChargedLate,
    DrfInLeaf,
    DriverShareOfOne,
    RoundedFairShare,
    MinimumsBeyondParent,
    MinimumWithinDemand,
    RoundedOrder,
    ClaimsOfJobs,
    VictimKeepsItsShare,
    UtilizationThreshold,
    VictimsOutsideMaximum,
}

impl Cause {
    /// Leaving out the causes that a scenario cannot have saves runs of Hadoop.
    fn can_arise_in(self, scenario: &Scenario) -> bool {
        use Cause::*;
        let has = |end: &str| scenario.scheduler.keys().any(|key| key.ends_with(end));
        let has_labels = scenario.kind() == Kind::Labels;
        match self {
            ChoiceOfNode => scenario.kind() == Kind::SeveralNodes,
            _ if (self >= SmallerOnesPass) != scenario.allocations.is_some() => false,
            ClosedPartition | UserLimitInPartition | UsersOfOtherPartitions => has_labels,
            SharesOfWholeCluster => has_labels && has("resource-calculator"),
            WholeVectorLimit => has("resource-calculator"),
            RemainderToWeights => has("legacy-queue-mode.enabled"),
            EndedWhileHeld | HeldAppsOfUser => has("max-parallel-apps"),
            IdleCreatedQueue => has("auto-queue-creation-v2.enabled"),
            DrfInLeaf | RoundedOrder => {
                scenario.allocations.as_ref().is_some_and(|file| file.contains("drf"))
            }
            WholeVectorPreemption => scenario.preempts && has("resource-calculator"),
            ParentWithoutChildren => scenario.preempts && has("auto-create-child-queue.enabled"),
            DemandWithinUserLimit
            | DeadZone
            | FreedRoomNotKept
            | GuaranteeOfParent
            | SpareRoomGivenTwice
            | ClaimsOfJobs
            | VictimKeepsItsShare
            | UtilizationThreshold
            | VictimsOutsideMaximum => scenario.preempts,
            _ => true,
        }
    }
}

/// The causes of a scenario that differs, or the difference that remains. `verdict` compares it with a
/// Hadoop that has some behaviours switched off.
///
/// One switch might bring the two near by chance, so with all of them off they must agree exactly.
pub fn explain(scenario: &Scenario, verdict: impl Fn(&[Cause]) -> Verdict) -> Result<Vec<Cause>, String> {
    let all: Vec<_> = Cause::iter().filter(|cause| cause.can_arise_in(scenario)).collect();
    if let Verdict::WithinOne(how) | Verdict::Differs(how) = verdict(&all) {
        return Err(how);
    }
    let last = (0..all.len()).find(|last| verdict(&all[..=*last]).agrees()).unwrap();
    if verdict(&all[last..=last]).agrees() {
        return Ok(vec![all[last]]);
    }
    let mut needed = all[..=last].to_vec();
    for cause in all[..last].iter().rev() {
        let others: Vec<_> = needed.iter().copied().filter(|other| other != cause).collect();
        if verdict(&others).agrees() {
            needed = others;
        }
    }
    Ok(needed)
}
