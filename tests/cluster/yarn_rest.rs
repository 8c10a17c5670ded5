//! YARN's REST API, read by the unmodified yarn-api-client.

use xtask::spark::{self, PODS};
use xtask::{output, repository, tools};

use crate::web::{account, token_of};
use crate::yard::{Yard, client_pod, eventually, with};

#[test]
fn yarn_api_client_reads_true_figures_and_kills_a_job() {
    let yard = Yard::start(
        3,
        "minExecutors: 0\nqueues:\n\
         - {name: prod, capacity: 75%, queues: [{name: etl, capacity: 50%, maxApps: 9}, {name: ml, capacity: 50%}]}\n\
         - {name: adhoc, capacity: 25%, maxCapacity: 25%}",
    );
    yard.patch_node("node-3", serde_json::json!({"spec": {"unschedulable": true}}));
    eventually(8000, || yard.cpu("root", "maximum"));
    let done = yard.run_driver(&spark::driver("done", "ml"), "");
    spark::finish(&yard.api, &done, "Succeeded").unwrap();
    let token = token_of(&yard, "owner");
    let driver = with(spark::driver("orders", "etl"), |pod| {
        pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] = "500m".into()
    });
    let driver = spark::submit(&yard.user(&account("owner")), &driver, "").unwrap();
    eventually("RUNNING", || yard.app("orders")["state"].take());
    yard.add_executors(&driver, 1..=2);
    (1..=3).for_each(|number| {
        drop(yard.user("bob").post(PODS, &client_pod("explore", number, "adhoc")).unwrap())
    });
    eventually([3, 2], || yard.counts(["orders", "explore"]));
    eventually(["RUNNING", "FINISHED"], || ["explore", "done"].map(|app| yard.app(app)["state"].take()));
    eventually(1000, || yard.cpu("root", "waiting"));

    let mut python = tools::python_with("yarn-api-client", "1.0.3").unwrap();
    python.arg(repository().join("tests/cluster/yarn_rest.py")).arg(&yard.web.url).env("TOKEN", token);
    let ca = yard.dir.join("ca.crt");
    std::fs::write(&ca, yard.ca_bundle()).unwrap();
    // These would take the place of the CA that the client is given.
    output(python.env("CA", ca).env_remove("REQUESTS_CA_BUNDLE").env_remove("CURL_CA_BUNDLE")).unwrap();
    eventually(1, || yard.pods_of("orders").len());
    eventually("Failed", || yard.pod("orders")["status"]["phase"].take());
}
