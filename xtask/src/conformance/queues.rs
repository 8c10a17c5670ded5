//! Random trees of queues, as the properties of a capacity-scheduler.xml.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::choices::{GROUPS, Size, USERS, pick};

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Percent,
    Weight,
    Absolute,
    /// All three among siblings, which needs `legacy-queue-mode.enabled=false`.
    Mixed,
}

pub struct Tree<'a> {
    pub rng: &'a mut Rng,
    /// Without `yarn.scheduler.capacity.`.
    pub properties: BTreeMap<String, String>,
    pub leaves: Vec<String>,
    /// Parents below which queues are created.
    pub creators: Vec<String>,
    pub has_acls: bool,
}

/// A queue's guarantee and maximum, in GiB and cores, near enough to keep its children valid.
#[derive(Clone, Copy)]
struct Room {
    guarantee: [f64; 2],
    maximum: [f64; 2],
}

impl Tree<'_> {
    pub fn set(&mut self, path: &str, key: &str, value: impl ToString) {
        let name = if path.is_empty() { key.to_owned() } else { format!("{path}.{key}") };
        self.properties.insert(name, value.to_string());
    }

    /// Sets the key to one of the values, in `percent` of all cases.
    pub fn maybe(&mut self, percent: u8, path: &str, key: &str, values: &[&str]) -> bool {
        let is_set = self.rng.u8(..100) < percent;
        if is_set {
            let value = pick(self.rng, values);
            self.set(path, key, value);
        }
        is_set
    }

    pub fn grow(&mut self, mode: Mode, cluster: Size) {
        if mode == Mode::Mixed {
            self.set("", "legacy-queue-mode.enabled", false);
        }
        let whole = [f64::from(cluster[0]), f64::from(cluster[1])];
        self.parent("root", mode, Room { guarantee: whole, maximum: whole });
    }

    fn parent(&mut self, path: &str, mode: Mode, room: Room) {
        let depth = path.matches('.').count();
        let stem = if depth == 0 { "" } else { path.rsplit('.').next().unwrap_or_default() };
        let count = if depth == 0 { self.rng.usize(2..=4) } else { 2 };
        let mut names: Vec<_> =
            ["a", "b", "c", "d"][..count].iter().map(|end| format!("{stem}{end}")).collect();
        if depth == 0 && self.rng.bool() {
            names[count - 1] = "default".to_owned();
        }
        self.set(path, "queues", names.join(","));
        let by_priority = self.maybe(25, path, "ordering-policy", &["priority-utilization"]);
        self.maybe(6, path, "max-parallel-apps", &["3", "5"]);
        let parts = self.parts(count, mode);
        let capacities = self.capacities(mode, &parts, room);
        for (name, (capacity, guarantee)) in names.iter().zip(capacities) {
            let path = format!("{path}.{name}");
            self.set(&path, "capacity", capacity);
            let room = Room { guarantee, maximum: self.maximum(&path, mode, guarantee, room.maximum) };
            self.maybe(if by_priority { 70 } else { 10 }, &path, "priority", &["1", "2", "3"]);
            self.acl(&path);
            let can_divide = guarantee[0] >= 12.0 && name != "default";
            match self.rng.u8(..100) {
                0..25 if can_divide && depth < 2 => {
                    let swaps = matches!(mode, Mode::Percent | Mode::Weight) && self.rng.u8(..4) == 0;
                    let below = if swaps { pick(self.rng, &[Mode::Percent, Mode::Weight]) } else { mode };
                    self.parent(&path, below, room);
                    self.maybe(3, &path, "state", &["STOPPED"]);
                }
                25..37 if can_divide && self.creators.is_empty() && mode != Mode::Absolute => {
                    self.creator(&path, mode);
                }
                _ => self.leaf(&path, guarantee[0] == 0.0),
            }
        }
    }

    /// Percentages that add up to 100, of which one may be zero.
    pub fn parts(&mut self, count: usize, mode: Mode) -> Vec<u32> {
        let zero = (mode != Mode::Absolute && self.rng.u8(..5) == 0).then(|| self.rng.usize(..count));
        let mut parts: Vec<u32> = (0..count).map(|index| if zero == Some(index) { 0 } else { 15 }).collect();
        while parts.iter().sum::<u32>() < 100 {
            let (index, left) = (self.rng.usize(..count), 100 - parts.iter().sum::<u32>());
            if zero != Some(index) {
                parts[index] += self.rng.u32(1..=25).min(left);
            }
        }
        parts
    }

    /// Each sibling's `capacity`, and what it comes to.
    fn capacities(&mut self, mode: Mode, parts: &[u32], room: Room) -> Vec<(String, [f64; 2])> {
        let of = |part: u32| room.guarantee.map(|amount| amount * f64::from(part) / 100.0);
        let modes = [Mode::Percent, Mode::Weight, Mode::Absolute];
        let mut modes: Vec<_> =
            parts.iter().map(|_| if mode == Mode::Mixed { pick(self.rng, &modes) } else { mode }).collect();
        modes
            .iter_mut()
            .zip(parts)
            .filter(|(_, part)| **part == 0 && mode == Mode::Mixed)
            .for_each(|(mode, _)| *mode = Mode::Percent);
        let in_amounts: u32 =
            parts.iter().zip(&modes).filter(|(_, mode)| **mode == Mode::Absolute).map(|(part, _)| part).sum();
        let capacity = |(part, mode): (&u32, Mode)| match mode {
            Mode::Absolute => {
                let amounts = of(*part).map(f64::floor);
                (amounts_text(amounts), amounts)
            }
            Mode::Weight => (format!("{part}w"), of(*part)),
            // Percentages apply to what the amounts leave.
            _ => {
                ((part * 100 / (100 - in_amounts).max(1)).to_string(), of(*part).map(|amount| amount * 0.97))
            }
        };
        parts.iter().zip(modes).map(capacity).collect()
    }

    fn maximum(&mut self, path: &str, mode: Mode, guarantee: [f64; 2], above: [f64; 2]) -> [f64; 2] {
        let least = (guarantee[0] / above[0]).max(guarantee[1] / above[1]) * 104.0;
        let percent = self.rng.u32((least.ceil() as u32).clamp(20, 100)..=100);
        if self.rng.u8(..100) >= 40 || percent == 100 {
            return above;
        }
        let maximum = above.map(|amount| amount * f64::from(percent) / 100.0);
        if mode == Mode::Absolute {
            self.set(path, "maximum-capacity", amounts_text(maximum.map(f64::floor)));
            return maximum.map(f64::floor);
        }
        self.set(path, "maximum-capacity", percent);
        maximum
    }

    fn acl(&mut self, path: &str) {
        if self.has_acls {
            let ([one, two], group) = ([(); 2].map(|()| pick(self.rng, &USERS).0), pick(self.rng, &GROUPS));
            let lists = ["*", &format!("{one},{two}"), &format!(" {group}"), &format!("{one} {group}")];
            self.maybe(80, path, "acl_submit_applications", &lists);
            self.maybe(25, path, "acl_administer_queue", &lists[1..]);
        }
    }

    fn creator(&mut self, path: &str, mode: Mode) {
        let template = if mode == Mode::Percent && self.rng.bool() {
            self.set(path, "auto-create-child-queue.enabled", true);
            let template = format!("{path}.leaf-queue-template");
            self.maybe(100, &template, "capacity", &["10", "20"]);
            template
        } else {
            self.set(path, "auto-queue-creation-v2.enabled", true);
            format!("{path}.auto-queue-creation-v2.{}", pick(self.rng, &["template", "leaf-template"]))
        };
        self.maybe(30, &template, "ordering-policy", &["fair"]);
        self.maybe(40, &template, "user-limit-factor", &["2", "4"]);
        self.creators.push(path.to_owned());
    }

    fn leaf(&mut self, path: &str, has_no_guarantee: bool) {
        self.leaves.push(path.to_owned());
        self.maybe(35, path, "ordering-policy", &["fair"]);
        self.maybe(70, path, "user-limit-factor", &["0.5", "1.5", "2", "3", "10", "-1", "-1"]);
        // Hadoop refuses a weight above 100 / minimum-user-limit-percent.
        let is_shared = self.maybe(45, path, "minimum-user-limit-percent", &["10", "25", "33", "50"]);
        let key = format!("user-settings.{}.weight", pick(self.rng, &USERS).0);
        self.maybe(30, path, &key, if is_shared { &["0.5", "1.5", "2"] } else { &["0.5"] });
        self.maybe(25, path, "maximum-am-resource-percent", &["0.1", "0.25", "0.5", "1"]);
        self.maybe(10, path, "default-application-priority", &["2", "7"]);
        self.maybe(12, path, "max-parallel-apps", &["1", "2", "3"]);
        self.maybe(if has_no_guarantee { 85 } else { 12 }, path, "maximum-applications", &["3", "4", "8"]);
        self.maybe(3, path, "state", &["STOPPED"]);
    }
}

fn amounts_text([memory, cores]: [f64; 2]) -> String {
    format!("[memory={},vcores={cores}]", memory * 1024.0)
}
