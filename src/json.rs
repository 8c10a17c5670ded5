//! Helpers for JSON: reading and changing values by path, comparing them, and a limit on the size of requests.

use serde_json::{Map, Value, json};

/// The most values in a review or in one pod. A Spark pod has about 1,000. A parsed value can take
/// hundreds of times the bytes that write it, so a limit on bytes alone does not bound memory.
pub const MAX_VALUES: usize = 100_000;

/// An upper estimate of the number of values, without parsing: it counts the brackets and commas outside
/// strings.
pub fn count_values(json: &[u8]) -> usize {
    let (mut count, mut in_string, mut is_escaped) = (0, false, false);
    for byte in json {
        match byte {
            _ if is_escaped => is_escaped = false,
            b'\\' => is_escaped = true,
            b'"' => in_string = !in_string,
            b',' | b'[' | b'{' if !in_string => count += 1,
            _ => {}
        }
    }
    count
}

/// The value at `path`, with objects made on the way wherever there are none.
pub fn entry<'a>(value: &'a mut Value, path: &[&str]) -> &'a mut Value {
    path.iter().fold(value, |parent, key| {
        if !parent.is_object() {
            *parent = Value::Object(Map::new());
        }
        &mut parent[*key]
    })
}

/// Adds an item to a list, and creates the list if there is none.
pub fn append(list: &mut Value, item: Value) {
    match list.as_array_mut() {
        Some(items) => items.push(item),
        None => *list = json!([item]),
    }
}

/// The value at `path`, or `null` if there is none.
pub fn at<'a>(value: &'a Value, path: &[&str]) -> &'a Value {
    path.iter().fold(value, |parent, key| &parent[*key])
}

/// The patch that turns one value into the other. What is equal is left out first, since `json_patch` would
/// build the path of every field in it.
pub fn diff(before: &Value, after: &Value) -> json_patch::Patch {
    json_patch::diff(&unlike(before, after), &unlike(after, before))
}

/// A copy of the value without the fields that the other one has just so.
fn unlike(value: &Value, other: &Value) -> Value {
    let (Value::Object(fields), Value::Object(others)) = (value, other) else { return value.clone() };
    let differing = fields.iter().filter(|(key, field)| others.get(*key) != Some(field));
    differing.map(|(key, field)| (key.clone(), unlike(field, &other[key]))).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn values() -> impl Strategy<Value = Value> {
        prop_oneof![Just(Value::Null), (0..2).prop_map(Value::from)].prop_recursive(4, 24, 3, |inner| {
            prop_oneof![
                1 => prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
                4 => prop::collection::btree_map("[a/~]", inner, 0..4).prop_map(Value::from_iter),
            ]
        })
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(2000))]

        #[test]
        fn leaving_out_what_is_equal_changes_no_patch(before in values(), after in values()) {
            prop_assert_eq!(diff(&before, &after), json_patch::diff(&before, &after));
        }
    }

    #[test]
    fn text_inside_strings_does_not_count() {
        assert_eq!(count_values(br#"{"a":[1,2],"b":"[,\",{\\","c":{}}"#), 6);
    }
}
