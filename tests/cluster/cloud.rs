//! Autoscaled pools, spot nodes and zones. `cargo xtask autoscaler` runs this with a real autoscaler.
//!
//! Each case has a partition of its own, so that they all run at once in one cluster.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use xtask::autoscaler::{self, GROUP_LABEL, Group};
use xtask::spark::{self, PODS};

use crate::yard::{Yard, assert_refused, eventually, eventually_says, settles_at, text, with};

/// Plays the drivers: each keeps up its number of executors, as Spark does.
pub struct Drivers<'a> {
    yard: &'a Yard,
    /// For each job, how many executors it wants, how many it has created, and what it adds to each.
    jobs: BTreeMap<String, (usize, u32, Value)>,
}

impl<'a> Drivers<'a> {
    pub fn new(yard: &'a Yard) -> Self {
        Self { yard, jobs: BTreeMap::new() }
    }

    pub fn submit(&mut self, driver: &Value, executors: usize, properties: &str, executor_spec: Value) {
        let properties = format!("spark.executor.instances={executors}\n{properties}");
        spark::submit(&self.yard.user("alice"), driver, &properties).unwrap();
        self.jobs.insert(text(&driver["metadata"]["name"]), (executors, 0, executor_spec));
    }

    /// Creates the executors that are missing, and returns each job's pods that are on nodes.
    pub fn step(&mut self) -> BTreeMap<String, Vec<Value>> {
        let pods = self.yard.api.list(PODS).unwrap();
        let mut bound = BTreeMap::new();
        for (name, (wanted, created, spec)) in &mut self.jobs {
            let own: Vec<_> =
                pods.iter().filter(|pod| pod["metadata"]["labels"]["spark-app-selector"] == **name).collect();
            let is_running_driver =
                |pod: &&&Value| pod["metadata"]["name"] == **name && pod["status"]["phase"] == "Running";
            if let Some(driver) = own.iter().find(is_running_driver) {
                for _ in own.len() - 1..*wanted {
                    *created += 1;
                    let mut executor = spark::executor(driver, *created);
                    spec.as_object()
                        .into_iter()
                        .flatten()
                        .for_each(|(key, value)| executor["spec"][key] = value.clone());
                    self.yard.api.as_pod(driver).post(PODS, &executor).unwrap();
                }
            }
            bound.insert(
                name.clone(),
                own.into_iter().filter(|pod| pod["spec"]["nodeName"].is_string()).cloned().collect(),
            );
        }
        std::thread::sleep(std::time::Duration::from_millis(400));
        bound
    }

    pub fn counts<const N: usize>(&mut self, jobs: [&str; N]) -> [usize; N] {
        let bound = self.step();
        jobs.map(|job| bound[job].len())
    }
}

fn policy(wait_seconds: u32) -> String {
    let pools = ["zero", "capped", "gpu", "spot", "no-spot", "borrowed", "zones", "huge"];
    let partitions = pools.map(|pool| format!("  {pool}: {{nodeSelector: {{pool: {pool}}}}}\n")).concat();
    format!(
        "nodes: {{waitFor: {wait_seconds}s}}
preemption: {{after: 2s}}
partitions:
{partitions}  short: {{nodeSelector: {{pool: short}}, scalesTo: {{cpu: 100, memory: 1Ti}}}}
queues:
  - name: a
    partitions:
      zero: {{}}
      huge: {{}}
      zones: {{}}
      short: {{capacity: 50%}}
      capped: {{maxCapacity: {{cpu: 12}}}}
  - {{name: b, partitions: {{gpu: {{}}, short: {{capacity: 50%}}}}}}
  - {{name: cheap, spot: executors, partitions: {{spot: {{}}, no-spot: {{}}}}}}
  - {{name: mixed, spot: borrowed, partitions: {{borrowed: {{capacity: {{cpu: 8, memory: 32Gi}}}}}}}}"
    )
}

fn driver(name: &str, queue: &str, annotations: Value) -> Value {
    with(spark::driver(name, queue), |pod| pod["metadata"]["annotations"] = annotations)
}

#[test]
fn an_autoscaler_buys_the_nodes_that_jobs_need_and_no_others() {
    let yard = Yard::start(1, &policy(if autoscaler::is_real() { 40 } else { 20 }));
    let plain = ["default", "zero", "capped", "gpu", "spot", "no-spot", "borrowed", "zones", "huge"];
    let mut groups = plain.map(|pool| Group::of(pool, 9)).to_vec();
    groups.extend([Group::of("short", 4), Group { zone: "west", ..Group::of("zones", 9) }]);
    groups.extend(["spot", "borrowed"].map(|pool| Group { is_spot: true, ..Group::of(pool, 9) }));
    autoscaler::start(&yard, groups).unwrap();
    // The group of each node that has ever existed.
    let mut nodes = BTreeMap::new();
    let mut note_nodes = || {
        for node in yard.api.list("/api/v1/nodes").unwrap() {
            nodes.insert(text(&node["metadata"]["name"]), text(&node["metadata"]["labels"][GROUP_LABEL]));
        }
        nodes.clone()
    };

    let mut drivers = Drivers::new(&yard);
    let in_pool = |name: &str, queue| driver(name, queue, json!({"sparkyard.io/partition": name}));
    drivers.submit(&spark::driver("default", "a"), 10, "", json!({}));
    let on_gpus = json!({"nodeSelector": {"pool": "gpu"}});
    drivers.submit(
        &spark::driver("gpu", "b"),
        4,
        "spark.kubernetes.executor.node.selector.pool=gpu",
        on_gpus,
    );
    for (name, queue, executors) in [
        ("zero", "a", 7),
        ("capped", "a", 19),
        ("short", "a", 23),
        ("spot", "cheap", 11),
        ("no-spot", "cheap", 7),
        ("borrowed", "mixed", 15),
    ] {
        drivers.submit(&in_pool(name, queue), executors, "", json!({}));
    }
    let one_zone = json!({"sparkyard.io/partition": "zones", "sparkyard.io/zones": "one"});
    drivers.submit(&driver("zones", "a", one_zone), 11, "", json!({}));
    yard.create(&with(in_pool("huge", "a"), |pod| {
        pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] = "64".into()
    }));

    // The cloud has 16 of the 100 cores that the queues share.
    eventually([16], || (note_nodes(), drivers.counts(["short"])).1);
    eventually_says("has waited ", || yard.waits("short"));
    drivers.submit(&driver("starved", "b", json!({"sparkyard.io/partition": "short"})), 9, "", json!({}));
    let jobs =
        ["default", "gpu", "zero", "capped", "spot", "no-spot", "borrowed", "zones", "short", "starved"];
    settles_at([11, 5, 8, 12, 12, 8, 16, 12, 8, 8], || (note_nodes(), drivers.counts(jobs)).1);
    assert!(yard.waits("capped").contains("queue root.a is at its maxCapacity of cpu 12"));
    assert!(yard.waits("huge").contains("it has waited for a node to be bought"), "{}", yard.waits("huge"));

    let (bound, nodes) = (drivers.step(), note_nodes());
    let group_of = |pod: &Value| nodes[&text(&pod["spec"]["nodeName"])].clone();
    let on_spot = |job: &str| bound[job].iter().filter(|pod| group_of(pod).contains("-spot-east")).count();
    assert_eq!(["spot", "borrowed"].map(on_spot), [8, 8]);
    assert_eq!(["spot", "borrowed"].map(|job| group_of(&yard.pod(job)).contains("on-demand")), [true; 2]);
    assert_eq!(bound["zones"].iter().map(group_of).collect::<BTreeSet<_>>().len(), 1);
    let needed = [
        ("default", 2),
        ("gpu", 1),
        ("zero", 2),
        ("capped", 3),
        ("short", 4),
        ("spot", 3),
        ("no-spot", 2),
        ("borrowed", 4),
        ("zones", 3),
        ("huge", 0),
    ];
    let bought =
        needed.map(|(pool, _)| (pool, nodes.values().filter(|group| group.starts_with(pool)).count()));
    bought
        .iter()
        .zip(needed)
        .for_each(|((pool, count), (_, needed))| eprintln!("{pool}: {count} bought, {needed} needed"));
    assert_eq!(bought, needed);

    // The executors go, and with them every node but that of their driver.
    let driver = yard.pod("zero");
    assert_eq!(driver["metadata"]["annotations"]["cluster-autoscaler.kubernetes.io/safe-to-evict"], "false");
    assert_eq!(driver["metadata"]["annotations"]["karpenter.sh/do-not-disrupt"], "true");
    yard.api.delete(&format!("{PODS}?labelSelector=spark-role=executor,spark-app-selector=zero")).unwrap();
    let left = || yard.api.list("/api/v1/nodes?labelSelector=pool=zero").unwrap();
    eventually([driver["spec"]["nodeName"].clone()], || {
        left().iter().map(|node| node["metadata"]["name"].clone()).collect::<Vec<_>>()
    });
    assert_eq!(yard.pod("zero")["status"]["phase"], "Running");

    let wider = self::driver("wider", "mixed", json!({"sparkyard.io/spot": "executors"}));
    assert_refused(
        yard.user("alice").post(PODS, &wider),
        "executors allows more nodes than queue root.mixed does",
    );
}
