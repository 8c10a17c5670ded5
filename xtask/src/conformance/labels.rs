//! Node labels for a random tree of queues: who may use each, with what share, and which jobs ask for it.

use serde_json::{Value, json};

use super::choices::{Size, pick};
use super::queues::{Mode, Tree};

const ACCESSIBLE: &str = "accessible-node-labels";

/// Adds one or two exclusive labels, and returns a node for each.
pub fn add(tree: &mut Tree<'_>, cluster: Size, steps: &mut [Value]) -> Vec<(&'static str, Size)> {
    let labels = &["big", "ssd"][..tree.rng.usize(1..=2)];
    for label in labels {
        tree.set("root", &format!("{ACCESSIBLE}.{label}.capacity"), 100);
    }
    open(tree, "root", labels);
    for step in steps.iter_mut().filter_map(Value::as_array_mut) {
        // Created queues have no labels, and most jobs that name no queue go to one.
        let percent = if step[1].is_null() && !tree.creators.is_empty() { 5 } else { 45 };
        step.extend((tree.rng.u8(..100) < percent).then(|| json!(pick(tree.rng, labels))));
    }
    // Each resource has its own factor, so that the partitions differ in shape.
    labels.iter().map(|label| (*label, cluster.map(|amount| amount * tree.rng.u32(50..=100) / 100))).collect()
}

/// Opens each of a queue's labels to some of its children, which share it out.
fn open(tree: &mut Tree<'_>, path: &str, labels: &[&str]) {
    let Some(names) = tree.properties.get(&format!("{path}.queues")) else {
        if !labels.is_empty() {
            tree.maybe(25, path, "default-node-label-expression", labels);
        }
        return;
    };
    let mut children: Vec<_> = names.split(',').map(|name| (format!("{path}.{name}"), Vec::new())).collect();
    let has_weights = tree.properties[&format!("{}.capacity", children[0].0)].ends_with('w');
    for label in labels {
        let mut users: Vec<_> =
            children.iter_mut().filter(|(child, _)| !tree.creators.contains(child)).collect();
        if users.len() > 1 && tree.rng.u8(..3) == 0 {
            users.remove(tree.rng.usize(..users.len()));
        }
        let is_parent = |child: &str| tree.properties.contains_key(&format!("{child}.queues"));
        // Only a leaf among several may have no share.
        let may_be_zero = users.len() > 1 && !users.iter().any(|(child, _)| is_parent(child));
        let parts = tree.parts(users.len(), if may_be_zero { Mode::Percent } else { Mode::Absolute });
        for ((child, own), part) in users.into_iter().zip(parts) {
            own.push(*label);
            let key = format!("{child}.{ACCESSIBLE}.{label}");
            tree.set(&key, "capacity", format!("{part}{}", if has_weights { "w" } else { "" }));
            if tree.rng.u8(..3) == 0 && path == "root" {
                let maximum = tree.rng.u32(part.max(30)..=100);
                tree.set(&key, "maximum-capacity", maximum);
            }
        }
    }
    for (child, own) in children {
        tree.set(&child, ACCESSIBLE, if own.is_empty() { " ".to_owned() } else { own.join(",") });
        open(tree, &child, &own);
    }
}
