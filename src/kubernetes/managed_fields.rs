//! Reads objects without their `managedFields`, which are half of a pod and never needed here.

use std::borrow::Cow;
use std::marker::PhantomData;
use std::sync::OnceLock;

use kube::Resource;
use kube::api::ObjectMeta;
use serde::de::value::MapAccessDeserializer;
use serde::de::{DeserializeOwned, DeserializeSeed, IgnoredAny, IntoDeserializer, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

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

struct Metadata<M>(M);

impl<'de, M: Deserialize<'de>> Deserialize<'de> for Metadata<M> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (metadata, _) =
            deserializer.deserialize_map(Apart::<_, IgnoredAny>("managedFields", PhantomData))?;
        Ok(Self(metadata))
    }
}

fn split<K: DeserializeOwned, M: DeserializeOwned>(json: &str) -> serde_json::Result<(K, Option<M>)> {
    let (rest, metadata) =
        serde_json::Deserializer::from_str(json).deserialize_map(Apart("metadata", PhantomData))?;
    Ok((rest, metadata.map(|Metadata(metadata)| metadata)))
}

struct Object(Value);

impl<'de> Deserialize<'de> for Object {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (mut object, metadata): (Map<_, _>, _) =
            deserializer.deserialize_map(Apart("metadata", PhantomData))?;
        object.extend(metadata.map(|Metadata(metadata)| ("metadata".to_owned(), metadata)));
        Ok(Self(object.into()))
    }
}

/// For `deserialize_with`. It reads an object or `null`.
pub fn parse_value<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Value, D::Error> {
    Ok(Option::deserialize(deserializer)?.map(|Object(object)| object).unwrap_or_default())
}

pub fn parse_object<K: Resource + DeserializeOwned>(json: &str) -> serde_json::Result<K> {
    let (mut object, metadata) = split::<K, _>(json)?;
    *object.meta_mut() = metadata.unwrap_or_default();
    Ok(object)
}

/// An item of a list or a watch. One that cannot be read keeps its metadata, and spoils no other.
///
/// It is parsed when it is first needed, since a page of parsed pods is several times its text.
/// kube's `DeserializeGuard` parses at once, and through two copies of the whole object.
#[derive(Clone, Deserialize)]
#[serde(transparent, bound = "")]
pub struct Unparsed<K> {
    json: Box<RawValue>,
    #[serde(skip)]
    parsed: OnceLock<Parsed<K>>,
}

type Parsed<K> = Result<Box<K>, Box<ObjectMeta>>;

fn parse<K: Resource + DeserializeOwned>(json: &RawValue) -> Parsed<K> {
    let metadata = || split::<IgnoredAny, _>(json.get()).ok()?.1;
    parse_object(json.get()).map(Box::new).map_err(|_| metadata().unwrap_or_default())
}

impl<K: Resource<DynamicType = ()> + DeserializeOwned> Unparsed<K> {
    pub fn parse(self) -> Option<K> {
        let parsed = self.parsed.into_inner().unwrap_or_else(|| parse(&self.json));
        if let Err(metadata) = &parsed {
            tracing::warn!(kind = %K::kind(&()), name = ?metadata.name, "passing over an unreadable object");
        }
        parsed.ok().map(|object| *object)
    }
}

/// Shows nothing, as objects can hold credentials.
impl<K> std::fmt::Debug for Unparsed<K> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Unparsed").finish_non_exhaustive()
    }
}

impl<K: Resource + DeserializeOwned> Resource for Unparsed<K> {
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
        match self.parsed.get_or_init(|| parse(&self.json)) {
            Ok(object) => object.meta(),
            Err(metadata) => metadata,
        }
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        self.meta();
        match self.parsed.get_mut() {
            Some(Ok(object)) => object.meta_mut(),
            Some(Err(metadata)) => metadata,
            None => unreachable!("it has just been parsed"),
        }
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Pod;
    use kube::api::WatchEvent;

    use super::*;
    use crate::testing::{recorded, recordings};

    fn watched(object: &serde_json::Value) -> Unparsed<Pod> {
        match serde_json::from_str(&format!(r#"{{"type":"ADDED","object":{object}}}"#)).unwrap() {
            WatchEvent::Added(trimmed) => trimmed,
            _ => panic!("it is another event"),
        }
    }

    #[test]
    fn a_recorded_pod_loses_only_its_managed_fields() {
        for name in recordings("-pod") {
            let object = recorded(&name)["request"]["object"].take();
            let mut whole = Pod::deserialize(&object).unwrap();
            whole.metadata.managed_fields = None;
            assert_eq!(watched(&object).parse(), Some(whole), "{name}");
        }
    }

    #[test]
    fn an_unreadable_pod_still_tells_the_watch_where_to_resume() {
        let trimmed =
            watched(&serde_json::json!({"metadata": {"resourceVersion": "7"}, "spec": {"containers": 1}}));
        assert_eq!(trimmed.meta().resource_version.as_deref(), Some("7"));
        assert_eq!(trimmed.parse(), None);
    }
}
