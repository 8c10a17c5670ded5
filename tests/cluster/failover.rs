//! Two replicas: faults, restarts and rotations.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::json;
use xtask::Signal;
use xtask::chaos::{self, Fault};
use xtask::cluster::Options;
use xtask::replicas::replica_name;
use xtask::spark::PODS;

use crate::yard::{Yard, assert_refused, client_pod, eventually, policy, text};

#[test]
fn no_job_is_lost_and_the_queues_hold_through_each_kind_of_fault() {
    let faults = vec![
        Fault::Restart,
        Fault::Kill,
        Fault::Stop,
        Fault::Freeze,
        Fault::KillAll,
        Fault::MostNodes,
        Fault::ExpiredWatch,
        Fault::StalledWatch,
        Fault::SilentNetwork,
        Fault::Scheduler,
    ];
    assert_eq!(chaos::run(&Yard::with(chaos::options()), faults, 1).unwrap().len(), 10);
}

#[test]
fn a_rolling_restart_and_a_full_rotation_fail_no_admission() {
    let yard = Yard::with(Options {
        policy: Some(policy("queues: [{name: a, maxCapacity: 25%}]")),
        replicas: 2,
        flags: "--tls-lifetime=60s".to_owned(),
        ..Options::default()
    });
    let authorities = || {
        yard.ca_bundle()
            .split_inclusive("-----END CERTIFICATE-----\n")
            .map(str::to_owned)
            .collect::<HashSet<_>>()
    };
    let (first, is_over) = (authorities(), AtomicBool::new(false));
    let admissions = std::thread::scope(|scope| {
        let load = scope.spawn(|| {
            let started = std::time::Instant::now();
            let running = (0..).take_while(|_| {
                !is_over.load(Ordering::Relaxed) && started.elapsed() < 2 * crate::yard::PATIENCE
            });
            let admit = |number| {
                (
                    std::thread::sleep(std::time::Duration::from_millis(20)),
                    yard.api.post(&format!("{PODS}?dryRun=All"), &client_pod("job", number, "a")),
                )
                    .1
            };
            running.map(|number| admit(number).err().map(|error| error.to_string())).collect::<Vec<_>>()
        });
        let roll = || {
            for index in 0..2 {
                yard.signal(&replica_name(index), Signal::TERM).unwrap();
                yard.start_again(&replica_name(index)).unwrap();
                yard.wait_for_replica(index).unwrap();
            }
        };
        roll();
        // Deleting the Secret asks for a rotation at once.
        yard.api.delete("/api/v1/namespaces/sparkyard-system/secrets/sparkyard-tls").unwrap();
        eventually(true, || authorities().is_disjoint(&first));
        // Open connections would hide a certificate that no longer works.
        roll();
        is_over.store(true, Ordering::Relaxed);
        load.join().unwrap()
    });
    assert_eq!(admissions.iter().flatten().collect::<Vec<_>>(), Vec::<&String>::new());
    assert!(admissions.len() > 100);
    eprintln!("{} admissions, none failed", admissions.len());

    // The follower still reaches the leader, which alone knows why a pod waits.
    yard.client_app("job", "a", 4);
    eventually([3], || yard.counts(["job"]));
    let follower = 1 - yard.leader().unwrap();
    let call = json!({"Pod": yard.pod("job-4"), "NodeNames": ["node-1"]});
    let extender = xtask::api::Api::new(
        &format!("http://127.0.0.1:{}", yard.replicas()[follower].extender),
        &yard.ca_bundle(),
        None,
    )
    .unwrap();
    let reason =
        text(&extender.post("/extender/filter", &call).unwrap()["FailedAndUnresolvableNodes"]["node-1"]);
    assert!(reason.contains("queue root.a is at its maxCapacity"), "{reason}");
    let mut grown = yard.pod("job-1");
    grown["spec"]["containers"][0]["resources"]["requests"]["cpu"] = "2".into();
    let request = json!({"uid": "1", "resource": {"resource": "pods"}, "namespace": "spark", "operation": "UPDATE", "userInfo": {}, "object": grown, "oldObject": yard.pod("job-1")});
    let review = yard
        .tls_port(yard.replicas()[follower].webhook)
        .post("/validate", &json!({"request": request}))
        .unwrap();
    assert!(text(&review["response"]["status"]["message"]).contains("is at its maxCapacity"), "{review}");
    assert_refused(yard.api.post(PODS, &client_pod("job", 5, "b")), "does not exist");
}
