//! Installs Sparkyard from `manifests/install.yaml`. Its programs run as processes instead of the
//! Deployment, so addresses differ from a real cluster's; nothing else does.

use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::cluster::{Cluster, Options};
use crate::manifests::{objects, plain_path};
use crate::{output, tools};

impl Cluster {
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
        let ports = &self.state.ports;
        let mut objects = objects(&fs::read_to_string(plain_path())?)?;
        objects.retain(|object| object["kind"] != "Deployment");
        for webhook in
            objects.iter_mut().filter_map(|object| object.get_mut("webhooks")?.as_array_mut()).flatten()
        {
            let path = webhook["clientConfig"]["service"]["path"].as_str().unwrap_or_default();
            webhook["clientConfig"] =
                json!({"url": format!("https://127.0.0.1:{}{path}", ports.front.webhook)});
        }
        if let Some(text) = &options.policy {
            let metadata = json!({"name": "sparkyard-policy", "namespace": "sparkyard-system"});
            let data = json!({"policy.yaml": policy_in(text)});
            objects
                .push(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}));
        }
        let list = self.dir.join("run/install.yaml");
        fs::write(&list, json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string())?;
        output(self.kubectl().args(["apply", "--server-side", "-f"]).arg(list))?;

        self.start_sparkyard(options)?;
        let mut config: Value =
            serde_saphyr::from_str(entry(&mut objects, "config.yaml")?.as_str().unwrap_or_default())?;
        config["extenders"][0]["urlPrefix"] = format!("{}/extender", self.extender.url).into();
        config["extenders"][0]["nodeCacheCapable"] = options.node_cache.into();
        self.start_scheduler(
            "sparkyard-scheduler",
            &tools::kubernetes()?,
            config,
            options.scheduler_qps,
            ports.second_scheduler,
        )?;

        (0..ports.replicas.len()).try_for_each(|index| self.wait_for_replica(index))?;
        self.wait_for_scheduler("sparkyard-scheduler", ports.second_scheduler)?;
        self.wait_for_admission()
    }

    /// Starts the replicas of an install that has been applied, with its service account's rights.
    pub fn start_sparkyard(&self, options: &Options) -> Result<()> {
        let ports = &self.state.ports;
        let token = self.account_token("sparkyard-system", "sparkyard", &Value::Null)?;
        self.write_kubeconfig("pki/sparkyard-scheduler.kubeconfig", ports.api, &token)?;
        self.write_kubeconfig("pki/sparkyard-replica.kubeconfig", ports.uplink.unwrap_or(ports.api), &token)?;
        self.start_replicas(options)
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
