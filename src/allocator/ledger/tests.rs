//! The recount names what has been damaged.

use super::Ledger;
use super::nodes::Load;
use super::queue_id::ROOT;
use crate::allocator::model::AppKey;
use crate::allocator::tests::world::{World, job, uid};
use crate::testing::resources;

#[test]
fn a_recount_names_each_damaged_sum_and_index() {
    fn key() -> AppKey {
        AppKey::Driver(uid("j"))
    }
    type Damage = fn(&mut Ledger);
    let damages: [(Damage, &str); 8] = [
        (|ledger| ledger.apps.get_mut(&key()).unwrap().pods.used = resources("cpu=9"), "`used`"),
        (|ledger| ledger.apps.get_mut(&key()).unwrap().pods.asking.clear(), "`asking`"),
        (
            |ledger| ledger.queues.tree[ROOT].accounts[0].demand = resources("cpu=9"),
            "root in partition default: `demand`",
        ),
        (|ledger| ledger.queues.tree[ROOT].accounts[0].turns.clear(), "queue root: its turns"),
        (|ledger| ledger.queues.tree[ROOT].apps.running += 1, "queue root: `apps`"),
        (|ledger| ledger.nodes.charge(&"n1".into(), Load::Reserved, &resources("cpu=1"), 1), "node n1"),
        (|ledger| _ = ledger.pod_index.lost.insert(uid("j")), "pod index: `lost`"),
        (|ledger| ledger.app_index.by_id.clear(), "application index: `by_id`"),
    ];
    for (damage, words) in damages {
        let mut world = World::new("queues: [{name: a, maxCapacity: {cpu: 3}}]", &[8]);
        world.submit(job("j", "a", 5));
        damage(&mut world.allocator.ledger);
        let found = world.allocator.recount();
        assert!(found.iter().any(|line| line.contains(words)), "{words} is not in {found:?}");
    }
}
