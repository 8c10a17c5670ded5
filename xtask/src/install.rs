//! Starts a local cluster, and installs Sparkyard in it from `manifests/install.yaml`. Sparkyard's
//! programs run as processes instead of the Deployment, so only their addresses differ from a real
//! cluster's.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::cluster::{Cluster, Options, Ports, STATE, State, down, prepare};
use crate::control_plane::{base64, random_token, words, write_certificates};
use crate::manifests::{objects, plain_path};
use crate::relay::Relay;
use crate::replicas::{ReplicaPorts, balance, replica_name};
use crate::{output, tools};

impl Cluster {
    /// Starts a cluster with this Sparkyard binary and returns once it is ready. Nothing plays the
    /// kubelets' part until [`crate::kubelet::run`] does. After a failure nothing is left running.
    pub fn up(dir: &Path, sparkyard: &Path, options: &Options) -> Result<Self> {
        let bin = tools::kubernetes()?;
        prepare(dir)?;
        let state = State {
            ports: Ports::free(options.replicas)?,
            ca: write_certificates(dir, "Sparkyard local cluster", ["127.0.0.1", "localhost"])?,
            token: random_token()?,
        };
        fs::write(dir.join(STATE), serde_json::to_vec(&state)?)?;
        let mut cluster = Self::open(dir)?;
        cluster.start_relays()?;
        symlink(bin.join("kubectl"), dir.join("bin/kubectl"))?;
        // Not a symbolic link: a later build must not change a running cluster.
        fs::hard_link(sparkyard, dir.join("bin/sparkyard"))
            .or_else(|_| fs::copy(sparkyard, dir.join("bin/sparkyard")).map(drop))?;
        fs::write(dir.join("url"), &cluster.web.url)?;
        let started = cluster.start(&bin, options);
        if started.is_err() {
            down(dir)?;
        }
        started.map(|()| cluster)
    }

    fn start(&self, bin: &Path, options: &Options) -> Result<()> {
        eprintln!("Starting etcd and Kubernetes");
        self.start_control_plane(bin, options.scheduler_qps)?;
        eprintln!("Adding {} simulated nodes and Sparkyard", options.nodes);
        for index in 1..=options.nodes {
            let size = json!({"cpu": options.node_cpu, "memory": options.node_memory});
            self.add_node(&format!("node-{index}"), &size)
                .context("cannot create a node; check --node-cpu and --node-memory")?;
        }
        if options.replicas > 0 {
            self.install(options)?;
        }
        self.wait_for_control_plane()
    }

    fn start_replicas(&self, options: &Options) -> Result<()> {
        for (index, ports) in self.replicas().iter().enumerate() {
            let flags = format!(
                "serve --kubeconfig=pki/sparkyard-replica.kubeconfig --anonymous-read --tls-name=127.0.0.1 --shutdown-delay=2s \
                 --webhook-listen=127.0.0.1:{} --peer-listen=127.0.0.1:{} --extender-listen=127.0.0.1:{} --http-listen=127.0.0.1:{} {}",
                ports.webhook, ports.peer, ports.extender, ports.http, options.flags
            );
            self.processes.start(&replica_name(index), &self.dir.join("bin/sparkyard"), words(&flags))?;
        }
        Ok(())
    }

    /// With several replicas, puts relays before them and between them and the API server.
    fn start_relays(&mut self) -> Result<()> {
        let ports = &self.state.ports;
        if let Some(uplink) = ports.uplink {
            let link = Relay::start(uplink, vec![ports.api])?;
            let fronts = [ports.front.webhook, ports.front.extender, ports.front.http]
                .map(|port| Relay::start(port, Vec::new()));
            let fronts = fronts.into_iter().collect::<Result<Vec<_>>>()?;
            let replicas = (0..ports.replicas.len())
                .map(|index| Ok((self.replica(index)?.impatient(), ports.replicas[index])))
                .collect::<Result<Vec<_>>>()?;
            let watch = Arc::downgrade(&self.alive);
            std::thread::spawn(move || balance(&watch, &replicas, &fronts));
            self.uplink = Some(link);
        }
        Ok(())
    }

    /// A token of a service account. `binding` can tie it to a pod.
    pub fn account_token(&self, namespace: &str, account: &str, binding: &Value) -> Result<String> {
        let request = json!({"spec": {"expirationSeconds": 365 * 24 * 3600, "boundObjectRef": binding}});
        let reply = self
            .api
            .post(&format!("/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token"), &request)?;
        Ok(reply["status"]["token"].as_str().context("the API server issued no token")?.to_owned())
    }

    /// Installs and starts Sparkyard and its scheduler, and returns once they are in force.
    pub fn install(&self, options: &Options) -> Result<()> {
        let mut objects = self.local_objects()?;
        if let Some(text) = &options.policy {
            let metadata = json!({"name": "sparkyard-policy", "namespace": "sparkyard-system"});
            let data = json!({"policy.yaml": policy_in(text)});
            objects
                .push(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}));
        }
        self.apply(&objects)?;
        self.start_sparkyard(options)?;
        self.start_second_scheduler(&mut objects, options)?;
        (0..self.replicas().len()).try_for_each(|index| self.wait_for_replica(index))?;
        self.wait_for_scheduler("sparkyard-scheduler", self.state.ports.second_scheduler)?;
        self.wait_for_admission()
    }

    /// Installs only the second scheduler and the webhook entry for executors, and lets a server answer
    /// them that does nothing. The binary must have the feature `bench`.
    pub fn install_floor(&self, options: &Options) -> Result<()> {
        let (ports, mut objects) = (&self.state.ports, self.local_objects()?);
        objects.retain(|object| !object["kind"].as_str().is_some_and(|kind| kind.starts_with("Validating")));
        for entries in objects.iter_mut().filter_map(|object| object.get_mut("webhooks")?.as_array_mut()) {
            entries.retain(|entry| entry["name"] == "pods.sparkyard.io");
            for entry in entries {
                entry["clientConfig"]["caBundle"] = base64(&self.state.ca).into();
                entry["failurePolicy"] = "Fail".into();
            }
        }
        self.apply(&objects)?;
        self.write_kubeconfigs()?;
        let ReplicaPorts { webhook, extender, .. } = ports.front;
        let flags = format!(
            "bench floor --webhook-listen=127.0.0.1:{webhook} --extender-listen=127.0.0.1:{extender}"
        );
        self.processes.start("sparkyard", &self.dir.join("bin/sparkyard"), words(&flags))?;
        self.start_second_scheduler(&mut objects, options)?;
        self.processes.wait("sparkyard", || self.extender.get("/readyz"))?;
        self.wait_for_scheduler("sparkyard-scheduler", ports.second_scheduler)
    }

    /// The install without its Deployment, and with the addresses of this cluster.
    fn local_objects(&self) -> Result<Vec<Value>> {
        let mut objects = objects(&fs::read_to_string(plain_path())?)?;
        objects.retain(|object| object["kind"] != "Deployment");
        for webhook in
            objects.iter_mut().filter_map(|object| object.get_mut("webhooks")?.as_array_mut()).flatten()
        {
            let path = webhook["clientConfig"]["service"]["path"].as_str().unwrap_or_default();
            webhook["clientConfig"] =
                json!({"url": format!("https://127.0.0.1:{}{path}", self.state.ports.front.webhook)});
        }
        Ok(objects)
    }

    fn apply(&self, objects: &[Value]) -> Result<()> {
        let list = self.dir.join("run/install.yaml");
        fs::write(&list, json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string())?;
        output(self.kubectl().args(["apply", "--server-side", "-f"]).arg(list)).map(drop)
    }

    fn start_second_scheduler(&self, objects: &mut [Value], options: &Options) -> Result<()> {
        let mut config: Value =
            serde_saphyr::from_str(entry(objects, "config.yaml")?.as_str().unwrap_or_default())?;
        config["extenders"][0]["urlPrefix"] = format!("{}/extender", self.extender.url).into();
        config["extenders"][0]["nodeCacheCapable"] = options.node_cache.into();
        let (bin, port) = (tools::kubernetes()?, self.state.ports.second_scheduler);
        self.start_scheduler("sparkyard-scheduler", &bin, config, options.scheduler_qps, port)
    }

    /// Starts the replicas of an install that has been applied, with its service account's rights.
    pub fn start_sparkyard(&self, options: &Options) -> Result<()> {
        self.write_kubeconfigs()?;
        self.start_replicas(options)
    }

    fn write_kubeconfigs(&self) -> Result<()> {
        let ports = &self.state.ports;
        let token = self.account_token("sparkyard-system", "sparkyard", &Value::Null)?;
        self.write_kubeconfig("pki/sparkyard-scheduler.kubeconfig", ports.api, &token)?;
        self.write_kubeconfig("pki/sparkyard-replica.kubeconfig", ports.uplink.unwrap_or(ports.api), &token)
    }

    /// Waits until the API server applies the webhooks and the guard, by trying what they refuse.
    fn wait_for_admission(&self) -> Result<()> {
        let pod = json!({"metadata": {"name": "probe", "labels": {"spark-role": "driver"}}, "spec": {"nodeName": "probe", "containers": [{"name": "probe", "image": "probe"}]}});
        let binding = json!({"metadata": {"name": "probe", "annotations": {"sparkyard.io/granted": ""}}, "target": {"name": "probe"}});
        let policy = json!({"metadata": {"name": "sparkyard-policy"}});
        let probes = [
            ("default/pods", pod, "drivers.sparkyard.io\" denied"),
            ("default/pods/probe/binding", binding, "for Sparkyard alone"),
            ("sparkyard-system/configmaps", policy, "policy.sparkyard.io\" denied"),
        ];
        probes.iter().try_for_each(|(path, object, refusal)| {
            self.processes.wait("sparkyard", || {
                let answer = self
                    .api
                    .post(&format!("/api/v1/namespaces/{path}?dryRun=All"), object)
                    .err()
                    .map(|error| error.to_string())
                    .unwrap_or_default();
                ensure!(answer.contains(refusal), "admission is not in force yet: {answer}");
                Ok(())
            })
        })
    }
}

/// The value of a key in whichever ConfigMap has it.
fn entry<'a>(objects: &'a mut [Value], key: &str) -> Result<&'a mut Value> {
    objects
        .iter_mut()
        .find_map(|object| object.get_mut("data")?.get_mut(key))
        .with_context(|| format!("the install has no {key}"))
}

/// The policy itself, also where it is given inside a manifest.
fn policy_in(text: &str) -> String {
    objects(text)
        .unwrap_or_default()
        .iter()
        .find_map(|object| object["data"]["policy.yaml"].as_str())
        .unwrap_or(text)
        .to_owned()
}
