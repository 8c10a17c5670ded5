//! One seeded scenario for the FairScheduler, with a random fair-scheduler.xml.

use fastrand::Rng;
use serde_json::{Value, json};

use super::choices::{GROUPS, Size, USERS, pick};
use super::scenario::{short, split, steps};

struct File<'a> {
    rng: &'a mut Rng,
    text: String,
    cluster: Size,
    has_acls: bool,
    leaves: Vec<String>,
}

/// Of five seeds, three have containers of one size, and the last of those preemption too. The other two
/// have mixed sizes, on one node and on several.
pub fn generate(seed: u64) -> Value {
    let rng = &mut Rng::with_seed(seed).fork();
    let is_dominant = rng.u8(..5) < 2;
    // Under `fair`, only memory is shared out, so the cores are made plenty.
    let cluster = [rng.u32(40..=96), if is_dominant { rng.u32(32..=64) } else { 400 }, 0];
    let has_acls = rng.u8(..6) == 0;
    let mut file = File { rng, text: "<allocations>".to_owned(), cluster, has_acls, leaves: Vec::new() };
    if is_dominant {
        file.set("defaultQueueSchedulingPolicy", "drf");
    }
    file.maybe(30, "queueMaxAMShareDefault", &["0.25", "0.8", "-1"]);
    file.maybe(10, "userMaxAppsDefault", &["2", "3"]);
    file.maybe(5, "queueMaxAppsDefault", &["5", "8"]);
    let preempts = seed % 5 == 2;
    if preempts {
        file.maybe(80, "defaultFairSharePreemptionTimeout", &["30"]);
        file.maybe(60, "defaultMinSharePreemptionTimeout", &["30"]);
        file.maybe(60, "defaultFairSharePreemptionThreshold", &["0.8", "1"]);
    }
    if file.rng.u8(..100) < 6 {
        file.text += r#"<user name="ann"><maxRunningApps>1</maxRunningApps></user>"#;
    }
    file.text += r#"<queue name="root">"#;
    if has_acls {
        file.set("aclSubmitApps", " ");
        file.maybe(90, "aclAdministerApps", &[" ", "dee"]);
    }
    file.children("root", 100, false);
    let has_user_queues = file.rng.u8(..5) == 0;
    if has_user_queues {
        file.text += r#"<queue name="users" type="parent">"#;
        file.maybe(50, "weight", &["2", "3"]);
        file.maybe(30, "maxChildResources", &["16384 mb, 100 vcores"]);
        file.text += "</queue>";
    }
    file.text += "</queue>";
    file.placement(has_user_queues);
    file.text += "</allocations>";
    let mut steps = steps(file.rng, &mut file.leaves, cluster, is_dominant, has_user_queues);
    let size = [file.rng.u32(1..=3), file.rng.u32(1..=2), 0];
    for step in steps.iter_mut().filter_map(Value::as_array_mut) {
        // The FairScheduler knows a queue only by its whole path, with or without `root.`.
        let path = file.leaves.iter().find(|leaf| step[1] == **leaf || step[1] == short(leaf));
        if let Some(path) = path.filter(|path| step[1] != **path || *path == "root.default") {
            step[1] = json!(path.strip_prefix("root."));
        }
        if seed % 5 < 3 {
            (step[4], step[5]) = (json!(size), json!(size));
        }
    }
    let sizes = if seed % 5 == 4 { split(file.rng, cluster) } else { vec![cluster] };
    let nodes: Vec<_> = sizes.into_iter().map(|size| ("", size)).collect();
    let site = json!({"scheduler.fair.preemption": preempts.to_string()});
    json!({"seed": seed, "nodes": nodes, "site": site, "allocations": file.text, "steps": steps,
        "preempts": preempts})
}

impl File<'_> {
    fn set(&mut self, element: &str, value: &str) {
        self.text += &format!("<{element}>{value}</{element}>");
    }

    /// Sets the element to one of the values, in `percent` of all cases.
    fn maybe(&mut self, percent: u8, element: &str, values: &[&str]) {
        if self.rng.u8(..100) < percent {
            let value = pick(self.rng, values);
            self.set(element, value);
        }
    }

    /// This percentage of the cluster, in one of the two ways to write amounts.
    fn amounts(&mut self, percent: u32) -> String {
        let [memory, cores, _] = self.cluster.map(|amount| amount * percent / 100);
        match self.rng.bool() {
            true => format!("{} mb, {cores} vcores", memory * 1024),
            false => format!("memory-mb={}, vcores={cores}", memory * 1024),
        }
    }

    /// `room` is the percentage of the cluster within which the children's minimums stay.
    fn children(&mut self, path: &str, room: u32, in_amounts: bool) {
        let stem = path.strip_prefix("root.").map_or("", |below| below.rsplit('.').next().unwrap_or(below));
        let count = if path == "root" { self.rng.u32(2..=4) } else { 2 };
        for (end, number) in ["a", "b", "c", "d"].into_iter().zip(1..=count) {
            let is_default = path == "root" && number == count && self.rng.bool();
            let name = if is_default { "default".to_owned() } else { format!("{stem}{end}") };
            self.text += &format!(r#"<queue name="{name}">"#);
            self.queue(&format!("{path}.{name}"), room / count, in_amounts);
            self.text += "</queue>";
        }
    }

    /// Below a maximum `in_amounts` there is none in percent, which the import reports as changed.
    fn queue(&mut self, path: &str, room: u32, mut in_amounts: bool) {
        self.maybe(70, "weight", &["0.5", "1.5", "2", "2", "3", "4", "10"]);
        if self.rng.u8(..100) < 35 {
            let percent = self.rng.u32(room / 3..=room);
            let minimum = self.amounts(percent);
            self.set("minResources", &minimum);
        }
        if self.rng.u8(..100) < 35 {
            let percent = self.rng.u32(room.max(25)..=90);
            in_amounts |= self.rng.bool();
            let maximum = if in_amounts { self.amounts(percent) } else { format!("{percent}%") };
            self.set("maxResources", &maximum);
        }
        self.maybe(12, "maxRunningApps", &["1", "2", "3"]);
        if self.has_acls {
            let ([one, two], group) = ([(); 2].map(|()| pick(self.rng, &USERS).0), pick(self.rng, &GROUPS));
            let lists = ["*", &format!("{one},{two}"), &format!(" {group}"), &format!("{one} {group}")];
            self.maybe(80, "aclSubmitApps", &lists);
            self.maybe(25, "aclAdministerApps", &lists[1..]);
        }
        if self.rng.u8(..4) == 0 && path.matches('.').count() < 3 && path != "root.default" {
            return self.children(path, room, in_amounts);
        }
        self.leaves.push(path.to_owned());
        self.maybe(30, "schedulingPolicy", &["fifo", "fifo", "fair"]);
        self.maybe(20, "maxAMShare", &["0.2", "0.5", "1", "-1"]);
    }

    /// With no rules, a job that names no queue gets one that is named after its user.
    fn placement(&mut self, has_user_queues: bool) {
        let last = match self.rng.u8(..5) {
            _ if has_user_queues => {
                r#"<rule name="nestedUserQueue"><rule name="default" queue="users"/></rule>"#
            }
            0 => r#"<rule name="primaryGroup"/>"#,
            1 => r#"<rule name="default"/>"#,
            2 => r#"<rule name="reject"/>"#,
            _ => return,
        };
        let create = self.rng.bool();
        self.set("queuePlacementPolicy", &format!(r#"<rule name="specified" create="{create}"/>{last}"#));
    }
}
