//! Reads objects without their `managedFields`, which are half of a pod and never needed here.

use std::borrow::Cow;
use std::marker::PhantomData;

use kube::Resource;
use kube::api::ObjectMeta;
use serde::de::value::MapAccessDeserializer;
use serde::de::{DeserializeOwned, DeserializeSeed, Error, IgnoredAny, IntoDeserializer, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

/// A map with one key taken out, whose value is read as a `T`.
struct Without<'a, A, T> {
    map: A,
    key: &'static str,
    taken: &'a mut Option<T>,
}

impl<'de, A: MapAccess<'de>, T: Deserialize<'de>> MapAccess<'de> for Without<'_, A, T> {
    type Error = A::Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, A::Error> {
        while let Some(key) = self.map.next_key::<String>()? {
            if key != self.key {
                return seed.deserialize(key.into_deserializer()).map(Some);
            }
            *self.taken = self.map.next_value()?;
        }
        Ok(None)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, A::Error> {
        self.map.next_value_seed(seed)
    }
}

/// Reads a map as a `K`, and apart from it the value of this key.
struct Apart<K, T>(&'static str, PhantomData<(K, T)>);

impl<'de, K: Deserialize<'de>, T: Deserialize<'de>> Visitor<'de> for Apart<K, T> {
    type Value = (K, Option<T>);

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
        let mut taken = None;
        let rest =
            K::deserialize(MapAccessDeserializer::new(Without { map, key: self.0, taken: &mut taken }))?;
        Ok((rest, taken))
    }
}

struct Metadata(ObjectMeta);

impl<'de> Deserialize<'de> for Metadata {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (metadata, _) =
            deserializer.deserialize_map(Apart::<_, IgnoredAny>("managedFields", PhantomData))?;
        Ok(Self(metadata))
    }
}

fn split<K: DeserializeOwned>(json: &str) -> serde_json::Result<(K, ObjectMeta)> {
    let (rest, metadata) =
        serde_json::Deserializer::from_str(json).deserialize_map(Apart("metadata", PhantomData))?;
    Ok((rest, metadata.map(|Metadata(metadata)| metadata).unwrap_or_default()))
}

pub fn read_lean<K: Resource + DeserializeOwned>(json: &str) -> serde_json::Result<K> {
    let (mut object, metadata) = split::<K>(json)?;
    *object.meta_mut() = metadata;
    Ok(object)
}

/// An item of a list or a watch. One that cannot be read keeps its metadata, and spoils no other.
///
/// kube's `DeserializeGuard` does the like through two copies of the whole object.
#[derive(Debug, Clone)]
pub struct Lean<K>(Result<K, Box<ObjectMeta>>);

impl<K: Resource<DynamicType = ()>> Lean<K> {
    pub fn readable(self) -> Option<K> {
        let warn = |metadata: &ObjectMeta| {
            tracing::warn!(kind = %K::kind(&()), name = ?metadata.name, "passing over an unreadable object");
        };
        self.0.map_err(|metadata| warn(&metadata)).ok()
    }
}

impl<'de, K: Resource + DeserializeOwned> Deserialize<'de> for Lean<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let raw = Box::<RawValue>::deserialize(deserializer)?;
        let metadata_alone = |_| split::<IgnoredAny>(raw.get()).map(|(_, metadata)| Err(metadata.into()));
        let read = read_lean(raw.get()).map(Ok).or_else(metadata_alone);
        // serde's own message could quote a value.
        read.map(Self).map_err(|_| D::Error::custom("an object's metadata cannot be read"))
    }
}

impl<K: Resource> Resource for Lean<K> {
    type DynamicType = K::DynamicType;
    type Scope = K::Scope;

    fn kind(dynamic: &K::DynamicType) -> Cow<'_, str> {
        K::kind(dynamic)
    }

    fn group(dynamic: &K::DynamicType) -> Cow<'_, str> {
        K::group(dynamic)
    }

    fn version(dynamic: &K::DynamicType) -> Cow<'_, str> {
        K::version(dynamic)
    }

    fn plural(dynamic: &K::DynamicType) -> Cow<'_, str> {
        K::plural(dynamic)
    }

    fn meta(&self) -> &ObjectMeta {
        self.0.as_ref().map_or_else(|metadata| &**metadata, K::meta)
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        self.0.as_mut().map_or_else(|metadata| &mut **metadata, K::meta_mut)
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Pod;
    use kube::api::WatchEvent;

    use super::*;
    use crate::testing::{recorded, recordings};

    fn watched(object: &serde_json::Value) -> Lean<Pod> {
        match serde_json::from_str(&format!(r#"{{"type":"ADDED","object":{object}}}"#)).unwrap() {
            WatchEvent::Added(lean) => lean,
            _ => panic!("it is another event"),
        }
    }

    #[test]
    fn a_recorded_pod_loses_only_its_managed_fields() {
        for name in recordings("-pod") {
            let object = recorded(&name)["request"]["object"].take();
            let mut whole = Pod::deserialize(&object).unwrap();
            whole.metadata.managed_fields = None;
            assert_eq!(watched(&object).readable(), Some(whole), "{name}");
        }
    }

    #[test]
    fn an_unreadable_pod_still_tells_the_watch_where_to_resume() {
        let lean =
            watched(&serde_json::json!({"metadata": {"resourceVersion": "7"}, "spec": {"containers": 1}}));
        assert_eq!(lean.meta().resource_version.as_deref(), Some("7"));
        assert_eq!(lean.readable(), None);
    }
}
