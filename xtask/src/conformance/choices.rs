//! The users, groups and sizes that random scenarios are made of.

use fastrand::Rng;

/// GiB, cores and GPUs.
pub type Size = [u32; 3];

pub const GROUPS: [&str; 3] = ["eng", "ops", "sci"];

pub const USERS: [(&str, &[&str]); 4] =
    [("ann", &["eng", "ops"]), ("bob", &["eng"]), ("cy", &["sci", "eng"]), ("dee", &["ops"])];

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}
