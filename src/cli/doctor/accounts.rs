//! Whether a namespace's service accounts have the rights that Spark needs.

use std::collections::BTreeSet;

use futures::future::try_join_all;
use k8s_openapi::api::core::v1::{Pod, ServiceAccount};
use kube::{Api, ResourceExt};

use super::finding::{Finding, or_ok};
use super::list;
use crate::cli::session::Session;
use crate::kubernetes::{CallError, DEADLINE, account_may};
use crate::policy::names::is_object_name;
use crate::spark::pod;

/// Rights, each as a verb and a resource, and what fails without them.
struct Need {
    rights: &'static [&'static str],
    fails: &'static str,
    /// Whether every job needs them.
    is_vital: bool,
}

const NEEDS: [Need; 4] = [
    Need {
        rights: &["get pods", "list pods", "watch pods", "create pods", "delete pods", "create configmaps"],
        fails: "its drivers cannot run executors",
        is_vital: true,
    },
    Need {
        rights: &[
            "deletecollection pods",
            "deletecollection configmaps",
            "deletecollection services",
            "deletecollection persistentvolumeclaims",
        ],
        fails: "its drivers cannot clean up when they end",
        is_vital: false,
    },
    Need {
        rights: &["create services", "patch services", "patch configmaps"],
        fails: "it cannot run spark-submit itself",
        is_vital: false,
    },
    Need {
        rights: &["create networkpolicies.networking.k8s.io", "patch networkpolicies.networking.k8s.io"],
        fails: "it cannot run the spark-submit of Spark 4.3",
        is_vital: false,
    },
];

/// The name goes into a command that the user may paste.
pub fn name(text: &str) -> Result<String, &'static str> {
    is_object_name(text).then(|| text.to_owned()).ok_or("give the account's own name, such as spark")
}

fn grant(namespace: &str, account: &str) -> String {
    format!(
        "kubectl -n {namespace} create role run-spark --verb=get,list,watch,create,patch,delete,deletecollection \
         --resource=pods,services,configmaps,persistentvolumeclaims,networkpolicies; \
         kubectl -n {namespace} create rolebinding run-spark-{account} --role=run-spark --serviceaccount={namespace}:{account}"
    )
}

pub async fn check(
    session: &Session,
    namespace: &str,
    given: Option<&str>,
    drivers: &[Pod],
) -> Result<Vec<Finding>, CallError> {
    let existing = list(Api::<ServiceAccount>::namespaced(session.client.clone(), namespace), "").await?;
    let existing: Vec<_> = existing.iter().map(ServiceAccount::name_any).collect();
    if existing.is_empty() {
        let remedy = format!("check its name, or run: kubectl create namespace {namespace}");
        return Ok(vec![Finding::problem("the namespace does not exist, or has no service account", remedy)]);
    }
    let in_use = drivers.iter().filter(|driver| driver.metadata.namespace.as_deref() == Some(namespace));
    let mut accounts: BTreeSet<_> =
        given.map_or_else(|| in_use.map(pod::account).collect(), |it| [it].into());
    if accounts.is_empty() {
        for account in &existing {
            accounts
                .extend(may(session, (namespace, account), "create pods").await?.then_some(account.as_str()));
        }
    }
    if accounts.is_empty() {
        accounts.insert("spark");
    }
    let mut found = Vec::new();
    for account in accounts {
        if existing.iter().any(|name| name == account) {
            found.extend(check_rights(session, namespace, account).await?);
        } else {
            let remedy = format!(
                "kubectl -n {namespace} create serviceaccount {account}; {}",
                grant(namespace, account)
            );
            found
                .push(Finding::problem(format!("there is no service account {account} for drivers"), remedy));
        }
    }
    Ok(found)
}

async fn check_rights(session: &Session, namespace: &str, account: &str) -> Result<Vec<Finding>, CallError> {
    let (mut lacks, mut is_broken) = (Vec::new(), false);
    for Need { rights, fails, is_vital } in NEEDS {
        let answers =
            try_join_all(rights.iter().map(|right| may(session, (namespace, account), right))).await?;
        let missing: Vec<_> =
            rights.iter().zip(answers).filter_map(|(right, has)| (!has).then_some(*right)).collect();
        if !missing.is_empty() {
            lacks.push(format!("{}, so {fails}", missing.join(", ")));
            is_broken |= is_vital;
        }
    }
    let finding = if is_broken { Finding::problem } else { Finding::warning };
    let message = format!("{account} may not {}", lacks.join("; nor "));
    let fault = (!lacks.is_empty()).then(|| finding(message, grant(namespace, account)));
    Ok(or_ok(fault, format!("{account} may run Spark")))
}

async fn may(session: &Session, account: (&str, &str), right: &str) -> Result<bool, CallError> {
    account_may(&session.client, account, right, DEADLINE).await
}
