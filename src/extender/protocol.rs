//! kube-scheduler's extender protocol. Its Go structs have no JSON tags, so keys are PascalCase,
//! and a field that does not apply arrives as `null`.

use std::borrow::Cow;
use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Pod;
use serde::de::{Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

use crate::json::{MAX_VALUES, count_values};
use crate::kubernetes::parse_object;

/// Ten times the largest cluster that Kubernetes supports.
const MAX_NODES: usize = 50_000;

fn bounded_pod<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Pod, D::Error> {
    let raw = <&RawValue>::deserialize(deserializer)?.get();
    if raw.len() > MAX_VALUES && count_values(raw.as_bytes()) > MAX_VALUES {
        return Err(D::Error::custom("the pod has too many values"));
    }
    parse_object(raw).map_err(D::Error::custom)
}

fn bounded_list<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Option<Vec<T>>, D::Error> {
    struct List<T>(std::marker::PhantomData<T>);
    impl<'de, T: Deserialize<'de>> Visitor<'de> for List<T> {
        type Value = Option<Vec<T>>;
        fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            write!(f, "null or at most {MAX_NODES} items")
        }
        fn visit_unit<E>(self) -> Result<Self::Value, E> {
            Ok(None)
        }
        // Reading stops at the limit, and the parser then refuses the list for not being read to its end.
        fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
            std::iter::from_fn(|| items.next_element().transpose())
                .take(MAX_NODES)
                .collect::<Result<_, _>>()
                .map(Some)
        }
    }
    deserializer.deserialize_any(List(std::marker::PhantomData))
}

/// The request of filter and prioritize. It has `NodeNames` if `nodeCacheCapable`, else `Nodes`.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct ExtenderArgs<'a> {
    #[serde(deserialize_with = "bounded_pod")]
    pub pod: Pod,
    #[serde(borrow)]
    pub nodes: Option<NodeList<'a>>,
    #[serde(borrow, default, deserialize_with = "bounded_list")]
    node_names: Option<Vec<NodeName<'a>>>,
}

/// A node's name. There are thousands, so it is not copied, and goes back as the JSON that it came in.
pub struct NodeName<'a> {
    pub text: Cow<'a, str>,
    pub json: &'a RawValue,
}

impl<'de: 'a, 'a> Deserialize<'de> for NodeName<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = <&RawValue>::deserialize(deserializer)?;
        let text = match json.get().strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
            Some(plain) if !plain.bytes().fold(false, |found, byte| found | (byte == b'\\')) => plain.into(),
            _ => serde_json::from_str::<String>(json.get()).map_err(D::Error::custom)?.into(),
        };
        Ok(Self { text, json })
    }
}

/// Whole nodes are only handed back, so they are never parsed beyond their names.
#[derive(Deserialize, Serialize)]
pub struct NodeList<'a> {
    #[serde(borrow, default, deserialize_with = "bounded_list")]
    pub items: Option<Vec<&'a RawValue>>,
}

#[derive(Deserialize)]
pub struct Object<M> {
    metadata: M,
}

#[derive(Deserialize)]
struct NodeMetadata<'a> {
    #[serde(borrow)]
    name: NodeName<'a>,
}

#[derive(Deserialize)]
pub struct PodMetadata {
    #[serde(default)]
    uid: String,
}

impl<'a> ExtenderArgs<'a> {
    pub fn take_names(&mut self) -> serde_json::Result<Vec<NodeName<'a>>> {
        let name = |node: &&'a RawValue| {
            Ok(serde_json::from_str::<Object<NodeMetadata<'a>>>(node.get())?.metadata.name)
        };
        match &self.nodes {
            Some(NodeList { items }) => items.iter().flatten().map(name).collect(),
            None => Ok(self.node_names.take().unwrap_or_default()),
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct FilterResult<'a> {
    pub nodes: Option<NodeList<'a>>,
    pub node_names: Option<Vec<&'a RawValue>>,
    /// These are not `FailedNodes`, because no eviction by kube-scheduler would change the answer.
    #[serde(serialize_with = "as_map")]
    pub failed_and_unresolvable_nodes: Vec<(&'a str, &'a str)>,
    /// With an error, kube-scheduler tries the pod again soon, and does not mark it Unschedulable.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<&'a str>,
}

fn as_map<S: Serializer>(pairs: &[(&str, &str)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(pairs.iter().copied())
}

/// The reply of prioritize, for scores from 0 to 10. With serde, which escapes the two keys anew for
/// each node, the whole call takes about 6% longer.
pub fn host_priorities(names: &[NodeName<'_>], scores: &[i64]) -> Vec<u8> {
    const SCORES: [&str; 11] = ["0", "1", "2", "3", "4", "5", "6", "7", "8", "9", "10"];
    let mut json =
        String::with_capacity(2 + names.iter().map(|name| name.json.get().len() + 21).sum::<usize>());
    json.push('[');
    for (name, score) in names.iter().zip(scores) {
        json += r#"{"Host":"#;
        json += name.json.get();
        json += r#","Score":"#;
        json += SCORES[(*score).clamp(0, 10) as usize];
        json += "},";
    }
    json.truncate(json.trim_end_matches(',').len());
    (json + "]").into()
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct PreemptArgs {
    #[serde(deserialize_with = "bounded_pod")]
    pub pod: Pod,
    pub node_name_to_victims: Option<BTreeMap<String, Victims<Object<PodMetadata>>>>,
    pub node_name_to_meta_victims: Option<BTreeMap<String, Victims<MetaPod>>>,
}

#[derive(Deserialize, Serialize)]
pub struct Victims<P> {
    #[serde(
        rename = "Pods",
        default = "Option::default",
        deserialize_with = "bounded_list",
        bound(deserialize = "P: Deserialize<'de>")
    )]
    pub pods: Option<Vec<P>>,
    #[serde(rename = "NumPDBViolations", default)]
    pub pdb_violations: i64,
}

#[derive(Deserialize, Serialize)]
pub struct MetaPod {
    #[serde(rename = "UID")]
    pub uid: String,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct PreemptResult {
    pub node_name_to_meta_victims: BTreeMap<String, Victims<MetaPod>>,
}

impl From<Victims<Object<PodMetadata>>> for Victims<MetaPod> {
    fn from(whole: Victims<Object<PodMetadata>>) -> Self {
        let pods =
            whole.pods.map(|pods| pods.into_iter().map(|pod| MetaPod { uid: pod.metadata.uid }).collect());
        Self { pods, pdb_violations: whole.pdb_violations }
    }
}
