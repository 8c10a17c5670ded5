//! Compares a kept value with a recounted one, field by field.

/// Adds a line to `$found` for each of the listed fields in which `$kept` and `$fresh` differ.
macro_rules! compare {
    ($found:expr, $owner:expr, $kept:expr, $fresh:expr, [$($field:ident),+ $(,)?]) => {
        $(if $kept.$field != $fresh.$field {
            $found.push(format!("{}: `{}` differs from its recount", $owner, stringify!($field)));
        })+
    };
}

pub(super) use compare;
