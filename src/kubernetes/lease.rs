//! Reads and writes the Lease. The rules of the election are in the controller.

use std::time::Duration;

use axum::http::{HeaderMap, header};
use k8s_openapi::api::coordination::v1::{self as coordination, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use k8s_openapi::jiff::fmt::rfc2822;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client};
use tokio::sync::watch;

use super::api::{CallError, within};
use crate::allocator::{Name, Time};
use crate::controller::{LEASE_DURATION, Lease, Version};

const NAME: &str = "sparkyard";
/// Short, so that a renewal can be tried several times before the Lease lapses.
const DEADLINE: Duration = Duration::from_secs(2);

/// Also returns the time on the API server's clock, from the `Date` header of its answer.
pub async fn read(client: Client, namespace: &str) -> Result<(Option<Lease>, Option<Time>), CallError> {
    let (note, date) = watch::channel(None);
    let noting = tower::service_fn(move |request| {
        let (client, note) = (client.clone(), note.clone());
        async move { client.send(request).await.inspect(|answer| _ = note.send(date_in(answer.headers()))) }
    });
    let api = Api::<coordination::Lease>::namespaced(Client::new(noting, namespace), namespace);
    let found = within(DEADLINE, api.get_opt(NAME)).await?;
    let time =
        |stamp: Option<MicroTime>| Time::from_millis(stamp.map_or(0, |stamp| stamp.0.as_millisecond()));
    let lease = found.map(|coordination::Lease { metadata, spec }| {
        let spec = spec.unwrap_or_default();
        Lease {
            version: Some(Version { uid: metadata.uid, resource_version: metadata.resource_version }),
            holder: spec.holder_identity.filter(|holder| !holder.is_empty()).map(Name::from),
            term: spec.lease_transitions.unwrap_or(0),
            acquired: time(spec.acquire_time),
            renewed: time(spec.renew_time),
        }
    });
    Ok((lease, *date.borrow()))
}

fn date_in(headers: &HeaderMap) -> Option<Time> {
    let date = rfc2822::parse(headers.get(header::DATE)?.to_str().ok()?).ok()?;
    Some(Time::from_millis(date.timestamp().as_millisecond()))
}

/// Both ways fail if a rival was faster: a creation by its name, a replacement by its version.
pub async fn write(api: Api<coordination::Lease>, lease: Lease) -> Result<(), CallError> {
    let stamp = |time: Time| Timestamp::from_millisecond(time.millis()).ok().map(MicroTime);
    let Version { uid, resource_version } = lease.version.clone().unwrap_or_default();
    let object = coordination::Lease {
        metadata: ObjectMeta { name: Some(NAME.to_owned()), uid, resource_version, ..ObjectMeta::default() },
        spec: Some(LeaseSpec {
            holder_identity: lease.holder.as_deref().map(str::to_owned),
            lease_duration_seconds: Some(LEASE_DURATION.as_secs() as i32),
            lease_transitions: Some(lease.term),
            acquire_time: stamp(lease.acquired),
            renew_time: stamp(lease.renewed),
            ..LeaseSpec::default()
        }),
    };
    match lease.version {
        None => within(DEADLINE, api.create(&PostParams::default(), &object)).await.map(drop),
        Some(_) => within(DEADLINE, api.replace(NAME, &PostParams::default(), &object)).await.map(drop),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_api_servers_time_is_read_even_where_there_is_no_lease() {
        let missing = tower::service_fn(|_| async {
            let answer =
                axum::http::Response::builder().status(404).header("date", "Fri, 15 Jan 2027 08:00:00 GMT");
            answer.body(axum::body::Body::from(r#"{"status": "Failure", "reason": "NotFound", "code": 404}"#))
        });
        let read = read(Client::new(missing, "default"), "sparkyard-system").await.unwrap();
        assert_eq!(read, (None, Some(Time::from_millis(1_800_000_000_000))));
    }
}
