//! Helpers for JSON: reading and changing values by path, and a limit on the size of requests.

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

#[cfg(test)]
mod tests {
    #[test]
    fn text_inside_strings_does_not_count() {
        assert_eq!(super::count_values(br#"{"a":[1,2],"b":"[,\",{\\","c":{}}"#), 6);
    }
}
