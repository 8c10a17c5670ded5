//! `cargo xtask cluster`, as a user runs it.

use std::process::Command;

use xtask::output;

#[test]
fn the_local_cluster_comes_up_restarts_and_goes_down() {
    struct Folder(tempfile::TempDir);
    impl Folder {
        fn cluster(&self, arguments: &[&str]) -> anyhow::Result<String> {
            output(
                xtask::tools::cargo()
                    .env("SPARKYARD_BINARY", crate::yard::binary())
                    .args(["xtask", "cluster"])
                    .args(arguments)
                    .arg("--dir")
                    .arg(self.0.path()),
            )
        }
    }
    impl Drop for Folder {
        fn drop(&mut self) {
            self.cluster(&["down"]).unwrap();
        }
    }
    let folder = Folder(tempfile::tempdir().unwrap());
    let path = |name: &str| folder.0.path().join(name);
    let kubectl = |line: &str| {
        output(
            Command::new(path("bin/kubectl"))
                .env("KUBECONFIG", path("kubeconfig"))
                .env("KUBECACHEDIR", path("run"))
                .args(line.split(' ')),
        )
    };

    let example = xtask::repository().join("docs/policy.example.yaml");
    folder
        .cluster(&["up", "--nodes", "2", "--node-cpu", "8", "--policy", example.to_str().unwrap()])
        .unwrap();
    assert!(folder.cluster(&["up"]).unwrap_err().to_string().contains("a cluster is running"));
    assert_eq!(kubectl("get nodes -o jsonpath={..allocatable.cpu}").unwrap(), "8 8");
    folder.cluster(&["restart", "sparkyard"]).unwrap();
    kubectl("run job --image=auto --labels=spark-role=executor").unwrap();
    kubectl("wait pod/job --for=jsonpath={.status.phase}=Running --timeout=90s").unwrap();
    assert_eq!(
        kubectl("get pod job -o jsonpath={.spec.containers[0].image}").unwrap(),
        "images.example.org/spark:4.0.1"
    );

    let cluster = xtask::cluster::Cluster::open(folder.0.path()).unwrap();
    assert_eq!(std::fs::read_to_string(path("url")).unwrap(), cluster.web.url);
    assert_eq!(cluster.web.list("/api/v1/apps").unwrap()[0]["queue"], "root.default");
    folder.cluster(&["down"]).unwrap();
    assert!(cluster.web.get("/healthz").is_err() && cluster.api.get("/readyz").is_err());
}
