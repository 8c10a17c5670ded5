//! Writes the wanted fields of a protobuf message as the JSON that the API server would give for them.
//!
//! All others are stepped over. Generated types would decode them, and would not be the types that
//! the rest of the program reads.

use std::borrow::Cow;

use k8s_openapi::jiff::Timestamp;
use quick_protobuf::BytesReader;
use serde::ser::{Error, SerializeMap};
use serde::{Serialize, Serializer};

/// The wire type of strings and messages.
const LENGTH_DELIMITED: u32 = 2;

/// Its number, its name in JSON, and what it holds.
pub struct Field(pub u64, pub &'static str, pub Kind);

pub enum Kind {
    Text,
    Number,
    Time,
    Quantity,
    Object(&'static [Field]),
    /// An object whose fields JSON shows in its parent.
    Inline(&'static [Field]),
    List(&'static Kind),
    /// A list that JSON has even when it is empty.
    Items(&'static Kind),
    Map(&'static Kind),
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("the API server's protobuf is damaged")]
pub struct Damaged;

/// A string or a message, or else the bytes of a number.
type Value<'a> = &'a [u8];

fn next_field<'a>(message: &mut &'a [u8]) -> Option<(u64, Value<'a>)> {
    let (bytes, mut reader) = (*message, BytesReader::from_bytes(message));
    let tag = reader.next_tag(bytes).ok()?;
    let after_tag = &bytes[bytes.len() - reader.len()..];
    let value = if tag & 7 == LENGTH_DELIMITED {
        reader.read_bytes(bytes).ok()?
    } else {
        reader.read_unknown(bytes, tag).ok()?;
        &after_tag[..after_tag.len() - reader.len()]
    };
    *message = &bytes[bytes.len() - reader.len()..];
    Some((u64::from(tag >> 3), value))
}

/// The value of a field, which is empty where the message has none.
pub fn field(mut message: &[u8], number: u64) -> Result<Value<'_>, Damaged> {
    while !message.is_empty() {
        if let (found, value) = next_field(&mut message).ok_or(Damaged)?
            && found == number
        {
            return Ok(value);
        }
    }
    Ok(&[])
}

fn text(value: Value<'_>) -> Cow<'_, str> {
    str::from_utf8(value).map_or_else(|_| String::from_utf8_lossy(value), Cow::Borrowed)
}

/// One value. It nests no deeper than its kind, whatever the bytes say.
pub struct Json<'a>(pub &'a Kind, pub Value<'a>);

/// The values of a field that repeats.
struct Repeated<'a>(&'a Kind, &'a [(u64, Value<'a>)]);

impl Serialize for Json<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (Self(kind, value), damaged) = (self, || S::Error::custom(Damaged));
        let first = || field(value, 1).map_err(S::Error::custom);
        let number = |value| BytesReader::from_bytes(value).read_int64(value).unwrap_or(0);
        match kind {
            Kind::Text => serializer.serialize_str(&text(value)),
            Kind::Number => serializer.serialize_i64(number(value)),
            Kind::Time => {
                serializer.collect_str(&Timestamp::from_second(number(first()?)).map_err(|_| damaged())?)
            }
            Kind::Quantity => serializer.serialize_str(&text(first()?)),
            Kind::Object(wanted) | Kind::Inline(wanted) => {
                let mut object = serializer.serialize_map(None)?;
                write_fields(&mut object, wanted, value)?;
                object.end()
            }
            Kind::List(_) | Kind::Items(_) | Kind::Map(_) => Err(damaged()),
        }
    }
}

impl Serialize for Repeated<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut values = self.1.iter().map(|(_, value)| *value);
        match self.0 {
            Kind::List(item) | Kind::Items(item) => {
                serializer.collect_seq(values.map(|value| Json(item, value)))
            }
            Kind::Map(item) => {
                let mut map = serializer.serialize_map(None)?;
                for pair in values {
                    let part = |number| field(pair, number).map_err(S::Error::custom);
                    map.serialize_entry(&text(part(1)?), &Json(item, part(2)?))?;
                }
                map.end()
            }
            single => Json(single, values.next_back().unwrap_or_default()).serialize(serializer),
        }
    }
}

fn write_fields<M: SerializeMap>(
    object: &mut M,
    wanted: &[Field],
    mut message: &[u8],
) -> Result<(), M::Error> {
    let mut found = Vec::new();
    while !message.is_empty() {
        let (number, value) = next_field(&mut message).ok_or_else(|| M::Error::custom(Damaged))?;
        found.extend(wanted.iter().any(|field| field.0 == number).then_some((number, value)));
    }
    found.sort_by_key(|(number, _)| *number);
    for Field(number, name, kind) in wanted {
        let values = &found[found.partition_point(|(other, _)| other < number)..];
        let values = &values[..values.partition_point(|(other, _)| other == number)];
        match (kind, values.last()) {
            (Kind::Items(_), None) => object.serialize_entry(name, &Repeated(kind, values))?,
            // Kubernetes writes an empty text or time in protobuf, and leaves it out of JSON.
            (_, None) | (Kind::Text | Kind::Time, Some((_, []))) => {}
            (Kind::Inline(inner), Some((_, value))) => write_fields(object, inner, value)?,
            _ => object.serialize_entry(name, &Repeated(kind, values))?,
        }
    }
    Ok(())
}
