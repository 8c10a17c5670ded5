//! The API server's call to the webhook for a new pod, with the rules that the real webhook applies.

use std::time::Duration;

use fastrand::Rng;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use serde_json::json;

use super::api_server::ApiServer;
use super::objects::{SCHEDULER, START};
use super::replicas::Replicas;
use crate::allocator::Shape;
use crate::policy::{Refusal, Role};
use crate::spark::admission::Decision;
use crate::spark::annotations::{GATE, Requester};
use crate::spark::driver_lookup::{MustRead, ReadPod, ReadPods};
use crate::spark::{patch, pod};

/// The pod as it will be stored, or `None` for a driver that no replica has answered for.
pub fn admit(
    pod: Pod,
    sender: &Requester,
    api: &ApiServer,
    replicas: &mut Replicas,
    rng: &mut Rng,
) -> Result<Option<Pod>, Refusal> {
    let (role, loss) = (pod::role(&pod).unwrap_or(Role::Executor), replicas.weather.loss);
    let Some(controller) = replicas.any(api.now, rng).filter(|_| rng.f64() >= loss) else {
        return Ok((role == Role::Executor).then_some(pod));
    };
    let mut read = ReadPods::new();
    let decision = loop {
        match controller.known(&read).decide(&pod, role, sender) {
            Ok(decision) => break decision?,
            Err(MustRead(name)) => {
                let found = api.pods.get(&name).map(|stored| stored.object.clone().into());
                read.insert(name, if rng.u8(..4) == 0 { ReadPod::Failed } else { found.into() });
            }
        }
    };
    let stamp = (START + api.now + Duration::from_millis(rng.u64(..100))).millis() * 1000 + rng.i64(0..1000);
    let (mut raw, mut skips_gate) = (json!(pod), false);
    match decision {
        Decision::LeftAlone => return Ok(Some(pod)),
        Decision::Unsettled => patch::mark_unsettled(&mut raw, sender),
        Decision::Admitted(admission) => {
            patch::apply_admission(&mut raw, &pod, role, &admission)?;
            let shape = Shape::new(pod::spec_requests(&pod), admission.constraints_of(&pod));
            skips_gate =
                admission.joins.is_some_and(|job| controller.may_skip_gate(&job.key, &shape, stamp, true));
        }
    }
    patch::set_submitted(&mut raw, &pod, Timestamp::from_microsecond(stamp).unwrap_or_default());
    patch::set_scheduler(&mut raw, SCHEDULER);
    if !skips_gate {
        patch::add_gate(&mut raw, GATE);
    }
    Ok(serde_json::from_value(raw).ok())
}
