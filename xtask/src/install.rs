//! Installs Sparkyard from `manifests/`. Only addresses differ from a real cluster's.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::cluster::{Cluster, Options};
use crate::control_plane::{base64, words};
use crate::{output, repository};

fn manifest(name: &str) -> Result<Vec<Value>> {
    let path = repository().join("manifests").join(name);
    serde_saphyr::from_multiple(&fs::read_to_string(&path)?)
        .with_context(|| format!("cannot read {}", path.display()))
}

impl Cluster {
    /// A token of a service account. `binding` can tie it to a pod.
    pub fn account_token(&self, namespace: &str, account: &str, binding: &Value) -> Result<String> {
        let request = json!({"spec": {"expirationSeconds": 365 * 24 * 3600, "boundObjectRef": binding}});
        let reply = self
            .api
            .post(&format!("/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token"), &request)?;
        Ok(reply["status"]["token"].as_str().context("the API server issued no token")?.to_owned())
    }

    pub(crate) fn install(&self, bin: &Path, options: &Options) -> Result<()> {
        let ports = &self.state.ports;
        let mut objects = [
            manifest("rbac.yaml")?,
            manifest("guard.yaml")?,
            vec![policy(options.policy.as_deref())?],
            manifest("webhooks.yaml")?,
        ]
        .concat();
        for webhook in
            objects.iter_mut().filter_map(|object| object.get_mut("webhooks")?.as_array_mut()).flatten()
        {
            let path = webhook["clientConfig"]["service"]["path"].as_str().unwrap_or_default();
            webhook["clientConfig"] = json!({"url": format!("https://127.0.0.1:{}{path}", ports.webhook), "caBundle": base64(&self.state.ca)});
        }
        let list = self.dir.join("run/install.yaml");
        fs::write(&list, json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string())?;
        output(self.kubectl().args(["apply", "--server-side", "-f"]).arg(list))?;

        for account in ["sparkyard", "sparkyard-scheduler"] {
            self.write_kubeconfig(
                &format!("pki/{account}.kubeconfig"),
                &self.account_token("sparkyard-system", account, &Value::Null)?,
            )?;
        }
        let flags = format!(
            "serve --kubeconfig=pki/sparkyard.kubeconfig --tls-cert=pki/server.crt --tls-key=pki/server.key --anonymous-read \
             --webhook-listen=127.0.0.1:{} --extender-listen=127.0.0.1:{} --http-listen=127.0.0.1:{}",
            ports.webhook, ports.extender, ports.http
        );
        self.processes.start("sparkyard", &self.dir.join("bin/sparkyard"), words(&flags))?;
        let mut config =
            manifest("scheduler-config.yaml")?.pop().context("the scheduler's configuration is empty")?;
        config["extenders"][0]["urlPrefix"] = format!("{}/extender", self.extender.url).into();
        config["extenders"][0]["nodeCacheCapable"] = options.node_cache.into();
        self.start_scheduler(
            "sparkyard-scheduler",
            bin,
            config,
            options.scheduler_qps,
            ports.second_scheduler,
        )
    }

    /// Waits until the API server applies the webhooks and the guard, by trying what they refuse.
    pub(crate) fn wait_for_admission(&self) -> Result<()> {
        let pod = json!({"metadata": {"name": "probe", "labels": {"spark-role": "driver"}}, "spec": {"nodeName": "probe", "containers": [{"name": "probe", "image": "probe"}]}});
        let binding = json!({"metadata": {"name": "probe", "annotations": {"sparkyard.io/granted": ""}}, "target": {"name": "probe"}});
        let policy = json!({"metadata": {"name": "sparkyard-policy"}});
        let probes = [
            ("default/pods", pod, "pods.sparkyard.io\" denied"),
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

/// The policy's ConfigMap, from a policy, from a manifest that holds one, or the default.
fn policy(text: Option<&str>) -> Result<Value> {
    let mut config_map = manifest("policy.yaml")?.pop().context("the default policy is empty")?;
    if let Some(text) = text {
        let documents: Vec<Value> = serde_saphyr::from_multiple(text).unwrap_or_default();
        config_map["data"]["policy.yaml"] = documents
            .iter()
            .find_map(|document| document["data"]["policy.yaml"].as_str())
            .unwrap_or(text)
            .into();
    }
    Ok(config_map)
}
