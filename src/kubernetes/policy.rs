//! Keeps the policy in force equal to its ConfigMap, or else to the last one that was good.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use backon::BackoffBuilder;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{ObjectMeta, Patch, PatchParams};
use tokio::sync::watch;
use tracing::{info, warn};

use super::api::{DEADLINE, within};
use super::clock::now;
use super::config_maps::{LAST_GOOD_POLICY_NAME, POLICY_NAME, policy_text};
use super::given_policy::GivenPolicy;
use super::policy_state::PolicyState;
use super::replica::Replica;
use super::watch::WatchOne;
use crate::controller::{Event, Severity, Subject, Watched, backoff};
use crate::policy::{CONFIG_MAP_KEY, Policy, Problems};

const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const GIVEN_POLICY_INTERVAL: Duration = Duration::from_secs(2);

fn put_in_force(replica: &Replica, policy: Policy, config_map: &ConfigMap) {
    let text = policy_text(config_map).map(|text| text.as_str().into());
    *replica.policy_state.lock() = PolicyState { text, since: now(), error: None };
    replica.set_policy(policy);
}

/// Reads the policy in a ConfigMap. The error is fit to show.
pub async fn read_policy(config_map: &ConfigMap) -> Result<Policy, String> {
    read_with(Policy::parse, config_map).await
}

async fn read_with(
    parse: fn(&str) -> Result<Policy, Problems>,
    config_map: &ConfigMap,
) -> Result<Policy, String> {
    let text = policy_text(config_map)
        .cloned()
        .ok_or(format!("the ConfigMap has no key {CONFIG_MAP_KEY}; put the policy under it"))?;
    let parsed =
        tokio::task::spawn_blocking(move || parse(&text)).await.map_err(|error| error.to_string())?;
    parsed.map_err(|problems| format!("{CONFIG_MAP_KEY}, {problems}"))
}

pub(super) async fn follow(replica: Arc<Replica>) -> anyhow::Result<()> {
    let (in_force, to_save) = watch::channel(String::new());
    // First, so that a new install does not start out without a policy.
    let mut given = GivenPolicy::default();
    given.refresh(&replica).await;
    let follow_given = async {
        loop {
            tokio::time::sleep(GIVEN_POLICY_INTERVAL).await;
            given.refresh(&replica).await;
        }
    };
    tokio::select! {
        () = follow_given => {}
        () = watch_config_map(&replica, in_force) => {}
        () = save_copies(&replica, to_save) => {}
    }
    anyhow::bail!("the watch on the policy ended")
}

async fn watch_config_map(replica: &Replica, in_force: watch::Sender<String>) {
    let mut stored = WatchOne::<ConfigMap>::new(&replica.controller, replica.own(), POLICY_NAME);
    let mut last_seen = None;
    loop {
        let current = stored.next().await;
        let seen = Some(current.as_ref().map(|config_map| policy_text(config_map).cloned()));
        if seen != last_seen {
            last_seen = seen;
            if let Some(text) = apply(replica, current.as_ref()).await {
                in_force.send_replace(text);
            }
            replica.watch(Watched::Policy(None));
        }
    }
}

/// Puts the ConfigMap's policy in force and returns its text, or says why not.
async fn apply(replica: &Replica, config_map: Option<&ConfigMap>) -> Option<String> {
    let about = Subject {
        api_version: "v1".into(),
        kind: "ConfigMap".into(),
        namespace: replica.options.namespace.as_str().into(),
        name: POLICY_NAME.into(),
        uid: config_map.and_then(|config_map| config_map.metadata.uid.as_deref()).map(Into::into),
    };
    let (reason, cause) = match config_map {
        None => ("PolicyMissing", "the ConfigMap does not exist; apply it".to_owned()),
        Some(config_map) => match read_policy(config_map).await {
            Err(cause) => ("PolicyInvalid", cause),
            Ok(policy) => {
                policy.warnings.iter().for_each(|warning| warn!(%warning, "the policy has a weak spot"));
                let message =
                    format!("the policy is in force, with {} queues", policy.root.descendants().len() - 1);
                put_in_force(replica, policy, config_map);
                info!("{message}");
                replica.events.send(Event::new(about, Severity::Normal, "PolicyApplied", message));
                return policy_text(config_map).cloned();
            }
        },
    };
    if !replica.has_policy() {
        restore_copy(replica).await;
    }
    let outcome = if replica.has_policy() {
        "the last good policy stays in force"
    } else {
        "there is no earlier policy, so new jobs are refused"
    };
    warn!(%cause, "{outcome}");
    replica.policy_state.lock().error = Some(cause.clone());
    replica.events.send(Event::new(about, Severity::Warning, reason, format!("{outcome}: {cause}")));
    None
}

async fn restore_copy(replica: &Replica) {
    let (api, name) = (replica.own::<ConfigMap>(), LAST_GOOD_POLICY_NAME);
    for pause in backoff(LONGEST_PAUSE).build() {
        match within(DEADLINE, api.get_opt(name)).await {
            Ok(Some(copy)) if copy.data.is_some() => {
                return match read_with(Policy::parse_last_good, &copy).await {
                    Ok(policy) => put_in_force(replica, policy, &copy),
                    Err(cause) => warn!(%cause, "the copy of the last good policy is damaged"),
                };
            }
            Ok(_) => return,
            Err(error) => warn!(%error, "cannot read the copy of the last good policy yet"),
        }
        tokio::time::sleep(pause).await;
    }
}

async fn save_copies(replica: &Replica, mut in_force: watch::Receiver<String>) {
    let (api, name) = (replica.own::<ConfigMap>(), LAST_GOOD_POLICY_NAME);
    while in_force.changed().await.is_ok() {
        for pause in backoff(LONGEST_PAUSE).build() {
            let data = BTreeMap::from([(CONFIG_MAP_KEY.to_owned(), in_force.borrow_and_update().clone())]);
            let copy = ConfigMap {
                metadata: ObjectMeta { name: Some(name.to_owned()), ..ObjectMeta::default() },
                data: Some(data),
                ..ConfigMap::default()
            };
            match within(
                DEADLINE,
                api.patch(name, &PatchParams::apply("sparkyard").force(), &Patch::Apply(copy)),
            )
            .await
            {
                Ok(_) => break,
                Err(error) => warn!(%error, "cannot save a copy of the policy yet"),
            }
            tokio::time::sleep(pause).await;
        }
    }
}
