//! Queue names, paths and label values.

pub const ROOT: &str = "root";
const LONGEST_LABEL: usize = 63;
pub const LONGEST_NAME: usize = 128;
const HASH_DIGITS: usize = 12;

fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '-' || c == '_'
}

pub fn is_queue_name(name: &str) -> bool {
    (1..=LONGEST_NAME).contains(&name.len()) && name.chars().all(is_name_char)
}

pub fn is_label_value(value: &str) -> bool {
    value.len() <= LONGEST_LABEL
        && value.chars().all(|c| is_name_char(c) || c == '.')
        && value.trim_matches(['-', '_', '.']).len() == value.len()
}

pub fn is_label_key(key: &str) -> bool {
    let (prefix, name) = key.split_once('/').unwrap_or(("a", key));
    is_object_name(prefix) && !name.is_empty() && is_label_value(name)
}

/// Whether a Secret or ConfigMap could have this name.
pub fn is_object_name(name: &str) -> bool {
    let is_part = |part: &str| {
        !part.is_empty()
            && part.trim_matches('-').len() == part.len()
            && part.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-')
    };
    name.len() <= 253 && name.split('.').all(is_part)
}

/// The first bytes of a text's SHA-256, in hexadecimal.
pub fn short_hash(text: &str, bytes: usize) -> String {
    let digest = ring::digest::digest(&ring::digest::SHA256, text.as_bytes());
    digest.as_ref().iter().take(bytes).map(|byte| format!("{byte:02x}")).collect()
}

/// `readable`, cut to `length` with the hash of `original` at its end.
fn with_hash(readable: &str, original: &str, length: usize) -> String {
    let hash = short_hash(original, HASH_DIGITS / 2);
    let start: String = readable.chars().take(length - HASH_DIGITS - 1).collect();
    format!("{start}-{hash}")
}

/// The value of the queue label for a full path.
pub fn label_value(path: &str) -> String {
    if is_label_value(path) { path.to_owned() } else { with_hash(path, path, LONGEST_LABEL) }
}

/// A queue name for a user, group or namespace. Different texts get different names: one that
/// only looks hashed is hashed as well, so that nobody can pick a name to share another's queue.
pub fn queue_name_for(text: &str) -> String {
    let looks_hashed = text
        .rsplit_once('-')
        .is_some_and(|(_, end)| end.len() == HASH_DIGITS && end.chars().all(|c| c.is_ascii_hexdigit()));
    if is_queue_name(text) && !looks_hashed {
        return text.to_owned();
    }
    let short = text.strip_prefix("system:serviceaccount:").unwrap_or(text);
    with_hash(&short.replace(|c| !is_name_char(c), "-"), text, 44)
}

/// The full path of a name that is written from root or from just below it.
pub fn full_path(name: &str) -> String {
    if name == ROOT || name.starts_with("root.") { name.to_owned() } else { format!("{ROOT}.{name}") }
}

/// Whether the queue at `path` is `ancestor` or lies below it.
pub fn is_within(path: &str, ancestor: &str) -> bool {
    path.strip_prefix(ancestor).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

pub fn last_name(path: &str) -> &str {
    path.rsplit('.').next().unwrap_or(path)
}

/// Whether `request` is one of the ways to write the queue at `path`.
pub fn refers_to(request: &str, path: &str) -> bool {
    full_path(request) == path || request == last_name(path) || request == label_value(path)
}

/// The application's name as Spark writes it in a label.
pub fn app_name_label(name: &str) -> String {
    let lower = name.to_lowercase();
    let words = lower.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    words
        .collect::<Vec<_>>()
        .join("-")
        .chars()
        .take(LONGEST_LABEL)
        .collect::<String>()
        .trim_end_matches('-')
        .to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn names_stay_readable_and_never_change() {
        assert_eq!(queue_name_for("alice"), "alice");
        assert_eq!(queue_name_for("alice@example.com"), "alice-example-com-ff8d9819fc0e");
        assert!(queue_name_for("system:serviceaccount:etl:spark").starts_with("etl-spark-"));
        assert_ne!(queue_name_for("alice-example-com-ff8d9819fc0e"), queue_name_for("alice@example.com"));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(512))]

        #[test]
        fn different_users_get_different_valid_labels(start in "[a-c.@:_é-]{0,70}", a in "[a.@_-]{1,2}", b in "[a.@_-]{1,2}") {
            let label = |end: &str| label_value(&format!("root.users.{}", queue_name_for(&format!("{start}{end}"))));
            prop_assert!(is_label_value(&label(&a)));
            prop_assert_eq!(label(&a) == label(&b), a == b);
        }
    }
}
