//! What the `spot` and `zones` settings write on pods, so that kube-scheduler and autoscalers follow them.

use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

use super::affinity::{expression, prefer, require, required_terms, set_required_terms};
use super::{annotations, pod};
use crate::allocator::{Constraints, Pin, Requirement, ZONE_LABEL};
use crate::json::{append, entry};
use crate::policy::{Refusal, Role, Spot, SpotNodes};

fn not_spot(nodes: &SpotNodes) -> Vec<Value> {
    nodes.labels.iter().map(|(key, value)| expression(key, "NotIn", value)).collect()
}

fn spot(nodes: &SpotNodes) -> impl Iterator<Item = Value> + Clone {
    nodes.labels.iter().map(|(key, value)| expression(key, "In", value))
}

/// The terms of preferred node affinity that a pod of this role can get.
pub fn preferences(role: Role, nodes: &SpotNodes) -> Vec<Value> {
    let term =
        |expressions: Vec<Value>| json!({"weight": 100, "preference": {"matchExpressions": expressions}});
    match role {
        Role::Driver => vec![term(not_spot(nodes))],
        Role::Executor => spot(nodes).map(|label| term(vec![label])).collect(),
    }
}

/// Applies a job's `spot` setting to the spec of one of its new pods.
pub fn apply(
    spec: &mut Value,
    pod: &Pod,
    role: Role,
    setting: Spot,
    nodes: &SpotNodes,
) -> Result<(), Refusal> {
    match (role, setting) {
        (Role::Executor, Spot::Any) => {}
        (Role::Driver, Spot::Any) => preferences(role, nodes).into_iter().for_each(|term| prefer(spec, term)),
        (Role::Executor, Spot::Executors | Spot::Borrowed) => {
            preferences(role, nodes).into_iter().for_each(|term| prefer(spec, term));
            for toleration in nodes.tolerations().filter(|new| pod::tolerations(pod).all(|own| own != *new)) {
                append(entry(spec, &["tolerations"]), json!(toleration));
            }
            // Kubernetes lets a stored pod's terms be narrowed, but not added to. So each gets a copy for
            // every label to which [`pinned`] may narrow it.
            let is_stored = pod::annotation(pod, annotations::UNSETTLED).is_some();
            if let Some(mut terms) = required_terms(spec).filter(|_| !is_stored).cloned() {
                terms.dedup();
                let copies = terms.into_iter().flat_map(|term| std::iter::repeat_n(term, nodes.labels.len()));
                set_required_terms(spec, copies.collect());
            }
        }
        _ => {
            let selected = nodes.labels.iter().find(|(key, value)| spec["nodeSelector"][key] == *value);
            if let Some((key, value)) = selected {
                return Err(Refusal::SpotSelected { role, label: format!("{key}={value}"), setting });
            }
            require(spec, &[not_spot(nodes)]);
        }
    }
    Ok(())
}

/// The part of a merge patch's `spec` that ties a gated pod with these constraints to a zone or a kind of node.
pub fn pinned(own: &Constraints, pin: &Pin, nodes: &SpotNodes) -> Value {
    let mut spec = json!({});
    if let Some(zone) = pin.zone.as_ref().filter(|_| !own.selector.contains_key(ZONE_LABEL)) {
        *entry(&mut spec, &["nodeSelector", ZONE_LABEL]) = json!(zone);
    }
    let terms: Option<Vec<_>> =
        own.affinity.as_ref().map(|terms| terms.iter().map(|term| written(term)).collect());
    match pin.spot {
        None => {}
        Some(false) => {
            set_required_terms(&mut spec, terms.unwrap_or_else(|| vec![json!({})]));
            if required_terms(&spec).is_some() {
                require(&mut spec, &[not_spot(nodes)]);
            }
        }
        Some(true) => {
            let mut terms = terms.unwrap_or_else(|| vec![json!({}); nodes.labels.len()]);
            for (term, label) in terms.iter_mut().zip(spot(nodes).cycle()) {
                append(entry(term, &["matchExpressions"]), label);
            }
            set_required_terms(&mut spec, terms);
        }
    }
    spec
}

/// A term of node affinity as the pod has it.
fn written(requirements: &[Requirement]) -> Value {
    let mut term = json!({});
    for Requirement { key, operator, values } in requirements {
        let (list, key) =
            key.as_deref().map_or(("matchFields", "metadata.name"), |key| ("matchExpressions", key));
        append(entry(&mut term, &[list]), json!({"key": key, "operator": operator, "values": values}));
    }
    term
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::allocator::{Grant, GrantDetails, Node, Time};
    use crate::policy::Policy;
    use crate::testing::policy;

    const OWN: &str = "nodes: {spotLabels: {life: cheap}, spotTaints: [cheap]}\nqueues: [{name: a}]";
    const SPOT_NODES: [(&str, &str); 3] =
        [("life", "cheap"), ("cloud.google.com/gke-spot", "true"), ("karpenter.sh/capacity-type", "spot")];

    fn read(spec: &Value) -> Pod {
        serde_json::from_value(json!({"spec": spec})).unwrap()
    }

    /// The spec after two calls of the webhook, of which the second must change nothing.
    fn admitted(mut spec: Value, role: Role, setting: Spot) -> Result<Value, Refusal> {
        let (nodes, pod) = (policy(OWN).spot_nodes, read(&spec));
        apply(&mut spec, &pod, role, setting, &nodes)?;
        let mut again = spec.clone();
        apply(&mut again, &read(&spec), role, setting, &nodes)?;
        assert_eq!(again, spec);
        Ok(spec)
    }

    /// Whether the spec allows each of the spot nodes, and an on-demand one, all with a disk.
    fn allowed(spec: &Value) -> ([bool; 3], bool) {
        let allows = |(key, value): (&str, &str)| {
            let labels =
                [(key, value), ("disk", "ssd")].map(|(key, value)| (key.into(), value.into())).into();
            pod::constraints(&read(spec)).admits(&Node { labels, ..Node::default() })
        };
        (SPOT_NODES.map(allows), allows(("karpenter.sh/capacity-type", "on-demand")))
    }

    #[test]
    fn drivers_and_guarantees_keep_off_every_kind_of_spot_node() {
        assert_eq!(allowed(&admitted(json!({}), Role::Driver, Spot::Any).unwrap()), ([true; 3], true));
        for (role, setting) in [(Role::Driver, Spot::Executors), (Role::Executor, Spot::Never)] {
            assert_eq!(allowed(&admitted(json!({}), role, setting).unwrap()), ([false; 3], true));
        }
        let refusal =
            admitted(json!({"nodeSelector": {"life": "cheap"}}), Role::Driver, Spot::Borrowed).unwrap_err();
        assert!(refusal.to_string().contains("the driver selects spot nodes with life=cheap"), "{refusal}");
    }

    #[test]
    fn a_pin_only_narrows_the_terms_that_the_pod_has() {
        let mut with_disk = json!({});
        require(&mut with_disk, &[vec![expression("disk", "In", "ssd")]]);
        for (own, is_spot) in [(json!({}), true), (with_disk.clone(), true), (with_disk, false)] {
            let mut spec = admitted(own, Role::Executor, Spot::Borrowed).unwrap();
            assert!(spec["tolerations"].to_string().contains("cheap"));
            let before = required_terms(&spec).map(Vec::len);
            let pin = Pin { zone: None, spot: Some(is_spot) };
            let patch = pinned(&pod::constraints(&read(&spec)), &pin, &policy(OWN).spot_nodes);
            json_patch::merge(&mut spec, &patch);
            assert_eq!(allowed(&spec), ([is_spot; 3], !is_spot));
            assert!(before.is_none() || before == required_terms(&spec).map(Vec::len));
        }
    }

    #[test]
    fn a_bad_spot_label_or_taint_is_named() {
        for (nodes, words) in
            [("spotLabels: {a b: c}", "is not a valid label"), ("spotTaints: [a=b]", "is not a taint's key")]
        {
            let problems =
                Policy::parse(&format!("version: 1\nnodes: {{{nodes}}}\nqueues: [{{name: a}}]")).unwrap_err();
            assert!(problems.to_string().contains(words), "{problems}");
        }
    }

    #[test]
    fn a_stored_grant_keeps_its_zone() {
        let stored = r#"{"v":1,"at":5,"details":{"zone":"east","onSpot":true,"executorsFollow":2}}"#;
        let details = GrantDetails { zone: Some("east".into()), on_spot: true, executors_follow: Some(2) };
        assert_eq!(annotations::decode(stored), Some(Grant::at(Time::from_millis(5)).with(details)));
    }
}
