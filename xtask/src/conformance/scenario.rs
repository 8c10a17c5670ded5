//! One seeded scenario: a cluster, its configuration, and applications that come and go.
//! src/conformance/scenario.rs describes the format.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::{Value, json};

use super::choices::{GROUPS, Size, USERS, pick};
use super::labels;
use super::queues::{Mode, Tree};

const GPU: &str = "yarn.io/gpu";
const APP_NAMES: [&str; 3] = ["etl", "ml", "sql"];
const DOMINANT: &str = "org.apache.hadoop.yarn.util.resource.DominantResourceCalculator";

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    OneNode,
    SeveralNodes,
    Labels,
    Preemption,
}

/// Seeds take these in turn.
const KINDS: [Kind; 5] = [Kind::OneNode, Kind::OneNode, Kind::SeveralNodes, Kind::Labels, Kind::Preemption];

pub fn header() -> Value {
    json!({"groups": BTreeMap::from(USERS)})
}

pub fn generate(seed: u64) -> Value {
    // Neighbouring seeds start the generator on similar numbers.
    let rng = &mut Rng::with_seed(seed).fork();
    let kind = KINDS[(seed % 5) as usize];
    let modes = [Mode::Percent, Mode::Percent, Mode::Weight, Mode::Absolute, Mode::Mixed];
    let mode = pick(rng, if kind == Kind::Labels { &modes[..3] } else { &modes });
    let (is_dominant, memory) = (rng.u8(..5) < 2, rng.u32(40..=96));
    let has_gpus = is_dominant && matches!(mode, Mode::Percent | Mode::Weight) && rng.u8(..3) == 0;
    // Hadoop's default calculator overbooks cores, which kube-scheduler never does.
    let cores = if is_dominant { rng.u32(32..=64) } else { 400 };
    let cluster = [memory, cores, if has_gpus { rng.u32(8..=20) } else { 0 }];
    let has_acls = rng.u8(..6) == 0;
    let mut site = BTreeMap::new();
    if has_gpus {
        site.insert("resource-types", GPU);
    }
    if has_acls && rng.u8(..5) > 0 {
        site.insert("acl.enable", "true");
    }
    if rng.bool() {
        site.insert("cluster.max-application-priority", pick(rng, &["5", "10"]));
    }
    let mut tree =
        Tree { rng, properties: BTreeMap::new(), leaves: Vec::new(), creators: Vec::new(), has_acls };
    tree.grow(mode, cluster);
    if is_dominant {
        tree.set("", "resource-calculator", DOMINANT);
    }
    if has_acls {
        tree.set("root", "acl_submit_applications", " ");
        tree.maybe(90, "root", "acl_administer_queue", &[" ", "dee"]);
    }
    tree.maybe(75, "", "maximum-am-resource-percent", &["0.25", "0.5", "1"]);
    tree.maybe(10, "", "user.max-parallel-apps", &["2", "3"]);
    tree.maybe(6, "", "user.ann.max-parallel-apps", &["1", "4"]);
    if mode != Mode::Absolute && mode != Mode::Mixed && tree.creators.is_empty() {
        tree.maybe(10, "", "maximum-applications", &["10", "20"]);
    }
    let has_rules = mappings(&mut tree);
    let mut steps = steps(tree.rng, &mut tree.leaves.clone(), cluster, is_dominant, has_rules);
    let mut nodes = vec![("", cluster)];
    match kind {
        Kind::OneNode => {}
        Kind::SeveralNodes => {
            nodes = split(tree.rng, cluster).into_iter().map(|size| ("", size)).collect();
            // Nodes are ranked by their free cores, and the default calculator gives every container one.
            for step in steps.iter_mut().filter(|step| step.is_array() && !is_dominant) {
                step[5][1] = json!(1);
            }
        }
        Kind::Labels => {
            site.insert("node-labels.enabled", "true");
            nodes.extend(labels::add(&mut tree, cluster, &mut steps));
        }
        Kind::Preemption => {
            site.insert("resourcemanager.scheduler.monitor.enable", "true");
            // The default, a tenth of these small clusters, can be less than one container.
            site.insert("resourcemanager.monitor.capacity.preemption.total_preemption_per_round", "1");
            for leaf in tree.leaves.clone() {
                tree.maybe(8, &leaf, "disable_preemption", &["true"]);
            }
        }
    }
    json!({"seed": seed, "nodes": nodes, "site": site, "scheduler": tree.properties, "steps": steps,
        "preempts": kind == Kind::Preemption})
}

/// Two to four nodes of unequal sizes that add up to the cluster.
pub fn split(rng: &mut Rng, mut left: Size) -> Vec<Size> {
    let mut nodes = Vec::new();
    for count in (2..=rng.u32(2..=4)).rev() {
        let percent = rng.u32(80..=120);
        let node = left.map(|amount| amount * percent / 100 / count);
        left = [0, 1, 2].map(|index| left[index] - node[index]);
        nodes.push(node);
    }
    nodes.push(left);
    nodes
}

pub fn short(path: &str) -> &str {
    path.rsplit('.').next().unwrap_or(path)
}

/// Adds legacy or JSON mapping rules to some trees, and to all that create queues.
fn mappings(tree: &mut Tree<'_>) -> bool {
    if tree.creators.is_empty() && tree.rng.u8(..4) > 0 {
        return false;
    }
    let (is_json, mut legacy, mut rules) = (tree.rng.bool(), Vec::new(), Vec::new());
    for _ in 0..tree.rng.usize(1..=3).min(tree.leaves.len()) {
        let leaf = &tree.leaves[tree.rng.usize(..tree.leaves.len())];
        let target = if tree.rng.bool() { leaf } else { short(leaf) };
        let (kind, name) = match tree.rng.u8(..if is_json { 3 } else { 2 }) {
            0 => ("user", pick(tree.rng, &USERS).0),
            1 => ("group", pick(tree.rng, &GROUPS[1..])),
            _ => ("application", pick(tree.rng, &APP_NAMES)),
        };
        legacy.push(format!("{}:{name}:{target}", &kind[..1]));
        rules.push(match tree.rng.u8(..8) {
            0 => json!({"type": kind, "matches": name, "policy": "reject"}),
            1 => json!({"type": kind, "matches": name, "policy": "specified", "create": false,
                "fallbackResult": pick(tree.rng, &["skip", "reject", "placeDefault"])}),
            _ => json!({"type": kind, "matches": name, "policy": "custom", "customPlacement": target}),
        });
    }
    for parent in &tree.creators {
        let (variable, policy) = pick(tree.rng, &[("%user", "user"), ("%primary_group", "primaryGroup")]);
        legacy.push(format!("u:%user:{}.{variable}", short(parent)));
        rules.push(json!({"type": "user", "matches": "*", "policy": policy, "parentQueue": parent}));
    }
    if is_json {
        tree.set("", "mapping-rule-format", "json");
        tree.set("", "mapping-rule-json", json!({"rules": rules}));
    } else {
        tree.set("", "queue-mappings", legacy.join(","));
    }
    tree.maybe(25, "", "queue-mappings-override.enable", &["true"]);
    true
}

pub fn steps(
    rng: &mut Rng,
    leaves: &mut Vec<String>,
    cluster: Size,
    is_dominant: bool,
    has_rules: bool,
) -> Vec<Value> {
    // A few busy queues make users and applications compete.
    rng.shuffle(leaves);
    leaves.truncate(rng.usize(2..=4));
    let (mut steps, mut live) = (Vec::new(), Vec::new());
    for index in 0..rng.usize(16..=22) {
        if index > 4 && !live.is_empty() && rng.u8(..100) < 40 {
            let among = if rng.bool() { live.len().min(2) } else { live.len() };
            steps.push(json!(live.remove(rng.usize(..among))));
            continue;
        }
        let leaf = leaves.get(rng.usize(..leaves.len().max(1))).map(String::as_str);
        let queue = match rng.u8(..100) {
            0..2 => Some("nowhere"),
            2..6 => None,
            6..40 if has_rules => None,
            40..55 => leaf.filter(|leaf| *leaf != "root.default" || !has_rules),
            _ => leaf.map(short),
        };
        let priority = (rng.u8(..3) == 0).then(|| rng.u8(..10));
        let driver = [rng.u32(1..=2), 1, 0];
        let gpus = u32::from(cluster[2] > 0 && rng.bool());
        let executor = [rng.u32(1..=4), rng.u32(1..=if is_dominant { 3 } else { 2 }), gpus];
        let (user, name) = (pick(rng, &USERS).0, pick(rng, &APP_NAMES));
        steps.push(json!([user, queue, name, priority, driver, executor, rng.u32(1..=16)]));
        live.push(index);
    }
    steps
}
