//! Whether the API server can call the webhooks, and will trust their certificate.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use anyhow::Context;
use futures::future::try_join_all;
use k8s_openapi::api::admissionregistration::v1::{ValidatingAdmissionPolicyBinding, WebhookClientConfig};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::Api;
use kube::api::{ObjectMeta, PostParams};
use rustls::pki_types::ServerName;

use super::finding::{Finding, or_ok};
use super::namespaces::default_pod;
use crate::cli::messages::refusal_of;
use crate::cli::session::Session;
use crate::kubernetes::{
    CallError, DEADLINE, GUARD_BINDINGS, INSTALL_NAME, POLICY_NAME, webhook_apis, within,
};
use crate::policy::Role;
use crate::tls::Material;

const REINSTALL: &str =
    "install the chart, or run `helm upgrade`; `sparkyard release` and an uninstall remove them";
const DRY_RUN: PostParams = PostParams { dry_run: true, field_manager: None };
/// Sparkyard's own certificate is replaced 30 days before its end.
const EXPIRES_SOON: Duration = Duration::from_hours(7 * 24);

/// Where each webhook is called. `None` if one of the two configurations is missing.
async fn entries(session: &Session) -> anyhow::Result<Option<Vec<WebhookClientConfig>>> {
    let mut entries = Vec::new();
    for api in webhook_apis(&session.client) {
        let Some(found) = within(DEADLINE, api.get_opt(INSTALL_NAME)).await? else { return Ok(None) };
        for webhook in found.data["webhooks"].as_array().into_iter().flatten() {
            entries.push(serde_json::from_value(webhook["clientConfig"].clone())?);
        }
    }
    Ok(Some(entries))
}

pub async fn reachable(session: &Session, namespaces: &[String]) -> anyhow::Result<Vec<Finding>> {
    let Some(entries) = entries(session).await? else {
        return Ok(vec![Finding::problem("they are not installed, so no job is queued", REINSTALL)]);
    };
    let mut homes = entries.iter().filter_map(|entry| Some(&entry.service.as_ref()?.namespace));
    if let Some(home) = homes.find(|home| **home != session.home) {
        let message = format!("they call namespace {home}, and this command looks in {}", session.home);
        return Ok(vec![Finding::problem(message, format!("add --sparkyard-namespace {home}"))]);
    }
    let guard = Api::<ValidatingAdmissionPolicyBinding>::all(session.client.clone());
    let bindings = try_join_all(GUARD_BINDINGS.map(|name| within(DEADLINE, guard.get_opt(name)))).await?;
    let unguarded = bindings.contains(&None).then(|| {
        Finding::problem(
            "the guard's binding is missing, so anyone who may patch a pod can ungate it",
            REINSTALL,
        )
    });
    let namespace = namespaces.first().map_or(session.client.default_namespace(), String::as_str);
    let faults = unanswered(session, namespace).await?.into_iter().chain(unguarded);
    Ok(or_ok(faults, "the API server reaches them"))
}

/// Sends two dry runs: a driver, whose failure has the cause in it, and an empty policy, which Sparkyard
/// refuses whatever the modes of the namespaces.
async fn unanswered(session: &Session, namespace: &str) -> anyhow::Result<Option<Finding>> {
    const REMEDY: &str = "see that a replica is ready, and that the API server may reach its port 8443; a private cluster needs a firewall rule for that";
    // The API server itself waits 10 s for a webhook.
    let sent =
        within(DEADLINE * 2, session.pods(namespace).create(&DRY_RUN, &default_pod(Role::Driver)?)).await;
    let cause = sent.err().map(|error| error.to_string());
    if let Some(cause) =
        cause.filter(|cause| cause.contains("failed calling") && cause.contains(".sparkyard.io"))
    {
        let remedy =
            if cause.contains("x509") { "mend what the check of the certificates finds" } else { REMEDY };
        return Ok(Some(Finding::problem(format!("new jobs are refused: {cause}"), remedy)));
    }
    let metadata = ObjectMeta { name: Some(POLICY_NAME.to_owned()), ..ObjectMeta::default() };
    let empty = ConfigMap { metadata, ..ConfigMap::default() };
    match within(DEADLINE * 2, session.config_maps().create(&DRY_RUN, &empty)).await {
        Err(error) if refusal_of(&error).is_some() => Ok(None),
        Err(error) if error.code() != Some(409) => Err(error.into()),
        _ => Ok(Some(Finding::problem("the API server got no answer from them", REMEDY))),
    }
}

pub async fn certificates(session: &Session, own: &[Deployment]) -> anyhow::Result<Vec<Finding>> {
    let entries = entries(session).await?.context("there are no webhooks to call")?;
    let specs = own.iter().filter_map(|deployment| deployment.spec.as_ref()?.template.spec.as_ref());
    let mounted =
        specs.flat_map(|spec| spec.volumes.iter().flatten()).find(|volume| volume.name == "certificate");
    let mounted = mounted.and_then(|volume| volume.secret.as_ref()?.secret_name.as_deref());
    let name = mounted.unwrap_or("sparkyard-tls");
    let remedy = match mounted {
        Some(name) => format!("renew the Secret {name}, or have cert-manager do so; see certs/README.md"),
        None => format!("see that a replica runs; it makes a new one if you delete the Secret {name}"),
    };
    let secrets = Api::<Secret>::namespaced(session.client.clone(), &session.home);
    let secret: Result<_, CallError> = within(DEADLINE, secrets.get_opt(name)).await;
    let Some(certificate) = secret?.and_then(|secret| secret.data?.remove("tls.crt")) else {
        return Ok(vec![Finding::problem(
            format!("the Secret {name} is missing, or has no tls.crt"),
            remedy,
        )]);
    };
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let caller = |entry: &WebhookClientConfig| {
        let of_url = || Some(entry.url.as_ref()?.parse::<axum::http::Uri>().ok()?.host()?.to_owned());
        let host =
            entry.service.as_ref().map(|service| format!("{}.{}.svc", service.name, service.namespace));
        (host.or_else(of_url).unwrap_or_default(), entry.ca_bundle.as_ref().map(|bundle| text(&bundle.0)))
    };
    let mut faults = Vec::new();
    for (host, authorities) in entries.iter().map(caller).collect::<BTreeSet<_>>() {
        let Some(authorities) = authorities else {
            let remedy = "see that a replica runs, and that no GitOps controller resets that field";
            faults.push(Finding::problem("a webhook has no caBundle", remedy));
            continue;
        };
        let material = Material { certificate: text(&certificate.0), authorities, ..Material::default() };
        let (names, now) = ([ServerName::try_from(host)?], SystemTime::now());
        if let Err(cause) = material.verify(&names, now) {
            let message = format!("the webhooks' caBundle does not accept the Secret {name}: {cause}");
            faults.push(Finding::problem(message, &remedy));
        } else if material.verify(&names, now + EXPIRES_SOON).is_err() {
            faults
                .push(Finding::warning(format!("that of the Secret {name} expires within 7 days"), &remedy));
        }
    }
    Ok(or_ok(faults, format!("the API server trusts that of the Secret {name}, for more than 7 days")))
}
