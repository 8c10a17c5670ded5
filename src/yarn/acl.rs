//! Who may submit to a queue, and who administers it.

use super::notes::NoteKind;
use super::properties::{Properties, Property, QueueProperties};
use super::yaml::Yaml;

/// Whether an ACL on the way from root lets everyone submit. Rights add up from root down.
pub type Open = bool;

/// The [`write`] of a queue of the CapacityScheduler.
pub fn read(scope: &QueueProperties<'_>, above: Option<Open>, is_enforced: bool) -> (Option<Yaml>, Open) {
    let own = ["acl_submit_applications", "acl_administer_queue"].map(|key| scope.get(key));
    if !is_enforced {
        let reason = "yarn.acl.enable is not true, so YARN did not enforce it";
        own.into_iter().flatten().for_each(|property| scope.properties.skip(property, reason));
        return (None, above.unwrap_or(false));
    }
    write(own, above, scope.properties)
}

/// The `acl` for a queue's `own` lists of who submits and who administers, without what adds nothing.
/// `above` is `None` for root.
///
/// Where YARN lets everyone administer, the policy only lets everyone submit: in Kubernetes, everyone
/// includes each pod's service account.
pub fn write(
    own: [Option<&Property>; 2],
    above: Option<Open>,
    properties: &Properties,
) -> (Option<Yaml>, Open) {
    let (was_open, is_root) = (above.unwrap_or(false), above.is_none());
    // An ACL that is not set means everyone on root, and nobody below it.
    let [submit, admin] = own
        .map(|property| property.map_or((!is_root).then(Vec::new), |property| people(property, properties)));
    let is_open = was_open || submit.is_none() || admin.is_none();
    if admin.is_none() {
        let reason = "YARN let everyone administer, and so submit; everyone may still submit, but only those that you name in acl.admin may kill or move others' jobs";
        let subject = own[1].map_or("the admin ACL of root", |property| &property.name);
        properties.note(NoteKind::Changed, own[1].map(|property| property.place), subject, reason);
    }
    if let Some(property) = own[0].filter(|_| is_open && submit.is_some()) {
        let reason = "it keeps nobody out, here as in YARN, while an ACL on the way from root is \"*\"";
        properties.note_on(NoteKind::Warning, property, reason);
    }
    let submit = match is_open && !was_open {
        true => Some(Yaml::text("*")),
        false => submit.filter(|lists| is_root || !lists.is_empty()).map(Yaml::map),
    };
    let admin = admin.filter(|lists| !lists.is_empty()).map(Yaml::map);
    let keys: Vec<_> = [("submit", submit), ("admin", admin)]
        .into_iter()
        .filter_map(|(key, value)| Some((key, value?)))
        .collect();
    ((!keys.is_empty()).then(|| Yaml::map(keys)), is_open)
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
        properties.note_on(NoteKind::Warning, property, reason);
    }
    if property.raw.contains("${") {
        properties.note_on(
            NoteKind::Warning,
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
            properties.note_on(NoteKind::Changed, property, reason);
        }
        lists.extend((!names.is_empty()).then(|| (key, Yaml::texts(&names))));
    }
    Some(lists)
}
