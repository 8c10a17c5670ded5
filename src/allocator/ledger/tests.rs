//! The recount names what has been damaged.

use super::Ledger;
use super::nodes::Load;
use super::queue_id::ROOT;
use super::recount::Recount;
use crate::allocator::model::AppKey;
use crate::allocator::tests::world::{World, job, shape, uid};
use crate::testing::resources;

#[test]
fn a_recount_names_each_damaged_sum_and_index() {
    fn key() -> AppKey {
        AppKey::Driver(uid("j"))
    }
    type Damage = fn(&mut Ledger);
    let damages: [(Damage, &str); 11] = [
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
        (|ledger| ledger.pods.get_mut(&uid("j")).unwrap().transient_mut().is_lost = true, "it lacks a pod"),
        (|ledger| _ = ledger.nodes.share_shape(&shape("cpu=7")), "shapes: they count"),
        (|ledger| ledger.nodes.charge(&"gone".into(), Load::Spark, &resources("cpu=1"), 1), "node gone"),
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

#[test]
fn a_recount_in_steps_passes_over_only_the_nodes_that_change_meanwhile() {
    let mut world = World::new("queues: [{name: a}]", &[8, 8]);
    world.submit(job("j", "a", 3));
    let (used, idle) = if world.node_of("j") == "n1" { ("n1", "n2") } else { ("n2", "n1") };
    world.allocator.ledger.nodes.charge(&idle.into(), Load::Foreign, &resources("memory=1Mi"), 1);
    let mut recount = Recount::new(&world.allocator.ledger);
    let mut found = world.allocator.recount_step(&mut recount).unwrap();
    world.add_foreign("other", used, "cpu=1");
    found.extend(std::iter::from_fn(|| world.allocator.recount_step(&mut recount)).flatten());
    assert!(matches!(&found[..], [line] if line.starts_with(&format!("node {idle}:"))), "{found:?}");
}
