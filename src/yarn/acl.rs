//! Who may submit to a queue, and who administers it.

use super::properties::{Properties, Property, Scope};
use super::report::Kind;
use super::yaml::Yaml;

const RIGHTS: [(&str, &str); 2] = [("submit", "acl_submit_applications"), ("admin", "acl_administer_queue")];

/// For each right, whether everyone has it by now: rights add up from root down.
pub type Open = [bool; 2];

/// A queue's `acl`, without what adds nothing. `above` is `None` for root.
pub fn read(scope: &Scope<'_>, above: Option<Open>, is_enforced: bool) -> (Option<Yaml>, Open) {
    let (mut open, mut keys) = (above.unwrap_or_default(), Vec::new());
    let own = RIGHTS.map(|(_, key)| scope.get(key));
    if !is_enforced {
        let reason = "yarn.acl.enable is not true, so YARN did not enforce it";
        own.into_iter().flatten().for_each(|property| scope.properties.skip(property, reason));
        return (None, open);
    }
    for (index, property) in own.into_iter().enumerate() {
        let right = RIGHTS[index].0;
        let listed = match property {
            Some(property) => people(property, scope.properties),
            None if above.is_none() => None,
            None => continue,
        };
        match (listed, property) {
            (None, _) => {
                keys.extend((!open[index]).then(|| (right, Yaml::text("*"))));
                open[index] = true;
            }
            (Some(lists), Some(property)) => {
                if open[index] || open[1] {
                    let reason =
                        "it keeps nobody out, here as in YARN, while an ACL on the way from root is \"*\"";
                    scope.properties.about(Kind::Warning, property, reason);
                }
                keys.extend((above.is_none() || !lists.is_empty()).then(|| (right, Yaml::map(lists))));
            }
            (Some(_), None) => {}
        }
    }
    if above.is_none() && open[1] {
        let reason = "as in YARN, everyone administers every queue, and so may submit to it; narrow acl.admin to change that";
        scope.properties.note(
            Kind::Warning,
            own[1].map(|property| property.place),
            "the admin ACL of root",
            reason,
        );
    }
    ((!keys.is_empty()).then(|| Yaml::map(keys)), open)
}

/// The lists of users and groups, which the first space divides; `None` for everyone.
fn people(property: &Property, properties: &Properties) -> Option<Vec<(&'static str, Yaml)>> {
    let (users, groups) = property.raw.split_once(' ').unwrap_or((&property.raw, ""));
    if users.trim() == "*" || groups.trim() == "*" {
        return None;
    }
    let is_padded = users.trim().is_empty() && (!users.is_empty() || groups.starts_with(char::is_whitespace));
    if !groups.trim().is_empty()
        && (is_padded || users.ends_with(',') || groups.trim().contains(' ') && !groups.contains(", "))
    {
        let reason = "YARN reads all that follows the first space as groups, and so does the policy; check that this was meant";
        properties.about(Kind::Warning, property, reason);
    }
    if property.raw.contains("${") {
        properties.about(
            Kind::Warning,
            property,
            "these files do not resolve its ${...}, which stays as a name; replace it",
        );
    }
    let mut lists = Vec::new();
    for (key, list) in [("users", users), ("groups", groups)] {
        let mut names: Vec<_> =
            list.split([',', '\n']).map(str::trim).filter(|name| !name.is_empty()).collect();
        let all = names.len();
        names.retain(|name| *name != "*" && !name.starts_with('~'));
        if names.len() < all {
            let reason =
                "a * inside a list matches nobody in YARN, and ~name is for proxy users; both are left out";
            properties.about(Kind::Changed, property, reason);
        }
        lists.extend((!names.is_empty()).then(|| (key, Yaml::texts(&names))));
    }
    Some(lists)
}
