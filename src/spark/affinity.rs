//! Edits a pod's node affinity. Making the same edit a second time changes nothing.

use serde_json::{Value, json};

use crate::json::{append, at, entry};

const REQUIRED: [&str; 4] =
    ["affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution", "nodeSelectorTerms"];
const PREFERRED: [&str; 3] = ["affinity", "nodeAffinity", "preferredDuringSchedulingIgnoredDuringExecution"];

/// Each choice among several labels multiplies the terms. Above this many, the affinity is left as it
/// is, and only the extender's filter keeps the pod off other nodes.
const MAX_TERMS: usize = 64;

pub fn expression(key: &str, operator: &str, value: &str) -> Value {
    json!({"key": key, "operator": operator, "values": [value]})
}

pub fn required_terms(spec: &Value) -> Option<&Vec<Value>> {
    at(spec, &REQUIRED).as_array()
}

pub fn set_required_terms(spec: &mut Value, terms: Vec<Value>) {
    if terms.len() <= MAX_TERMS {
        *entry(spec, &REQUIRED) = terms.into();
    }
}

/// Narrows the required affinity to nodes that meet all expressions of at least one of the `ways`.
pub fn require(spec: &mut Value, ways: &[Vec<Value>]) {
    let own = required_terms(spec).cloned().unwrap_or_else(|| vec![json!({})]);
    if ways.is_empty() || own.len() > MAX_TERMS || ways.len() > MAX_TERMS {
        return;
    }
    let mut terms = Vec::new();
    for term in own {
        let has =
            |wanted: &Value| term["matchExpressions"].as_array().is_some_and(|own| own.contains(wanted));
        if ways.iter().any(|way| way.iter().all(has)) {
            terms.push(term);
            continue;
        }
        for way in ways {
            let mut narrowed = term.clone();
            way.iter().for_each(|wanted| append(entry(&mut narrowed, &["matchExpressions"]), wanted.clone()));
            terms.push(narrowed);
        }
    }
    set_required_terms(spec, terms);
}

pub fn prefer(spec: &mut Value, term: Value) {
    if at(spec, &PREFERRED).as_array().is_none_or(|own| !own.contains(&term)) {
        append(entry(spec, &PREFERRED), term);
    }
}
