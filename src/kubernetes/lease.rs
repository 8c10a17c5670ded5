//! Reads and writes the Lease. The rules of the election are in the controller.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::{self as coordination, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::Api;
use kube::api::{ObjectMeta, PostParams};

use super::api::{CallError, within};
use crate::allocator::{Name, Time};
use crate::controller::{LEASE_DURATION, Lease, Version};

const NAME: &str = "sparkyard";
/// Short, so that a renewal can be tried several times before the Lease lapses.
const DEADLINE: Duration = Duration::from_secs(2);

pub async fn read(api: Api<coordination::Lease>) -> Result<Option<Lease>, CallError> {
    let time = |stamp: Option<MicroTime>| Time(stamp.map_or(0, |stamp| stamp.0.as_millisecond()));
    Ok(within(DEADLINE, api.get_opt(NAME)).await?.map(|coordination::Lease { metadata, spec }| {
        let spec = spec.unwrap_or_default();
        Lease {
            version: Some(Version { uid: metadata.uid, resource_version: metadata.resource_version }),
            holder: spec.holder_identity.filter(|holder| !holder.is_empty()).map(Name::from),
            term: spec.lease_transitions.unwrap_or(0),
            acquired: time(spec.acquire_time),
            renewed: time(spec.renew_time),
        }
    }))
}

/// Both ways fail if a rival was faster: a creation by its name, a replacement by its version.
pub async fn write(api: Api<coordination::Lease>, lease: Lease) -> Result<(), CallError> {
    let stamp = |time: Time| Timestamp::from_millisecond(time.0).ok().map(MicroTime);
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
