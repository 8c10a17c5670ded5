//! Leader election on a Lease.
//!
//! The holder decides only until [`VALID_FOR`] after it *sent* its last successful renewal, and a
//! rival takes over only [`DURATION`] after it *saw* that renewal. Each uses its own steady clock,
//! so the clocks of two machines are never compared.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ObjectMeta, PostParams};
use tokio::time::Instant;
use tracing::{info, warn};

use super::{CallError, Replica, within};

const NAME: &str = "sparkyard";
const DURATION: Duration = Duration::from_secs(10);
/// The rest of the Lease is for the leader's last writes to land.
const VALID_FOR: Duration = Duration::from_secs(7);
const RENEW_EVERY: Duration = Duration::from_secs(2);
/// How soon a Lease that was handed back is noticed.
const LOOK_EVERY: Duration = Duration::from_millis(400);
const DEADLINE: Duration = Duration::from_secs(2);

/// Where this replica stands.
#[derive(Debug, Clone, Default)]
pub struct Standing {
    /// The holder as last seen, which may be this replica.
    pub holder: Option<String>,
    pub term: i32,
    /// Set for as long as this replica is not known to have lost the Lease.
    pub valid_until: Option<Instant>,
    pub is_resigning: bool,
}

/// An identity is `host@address`. Only one process can listen there, so one that finds its own
/// identity on the Lease knows that its predecessor is dead.
pub fn address_of(identity: &str) -> Option<SocketAddr> {
    identity.rsplit_once('@')?.1.parse().ok()
}

/// The Lease as last read, and since when it has looked like that.
struct Sighting {
    lease: Option<Lease>,
    since: Instant,
}

fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

fn term(lease: &Lease) -> i32 {
    lease.spec.as_ref().and_then(|spec| spec.lease_transitions).unwrap_or(0)
}

pub(super) async fn run(replica: Arc<Replica>) -> anyhow::Result<()> {
    let (mut seen, mut has_failed) = (Sighting { lease: None, since: Instant::now() }, false);
    loop {
        let result = {
            let _turn = replica.lease_turn.lock().await;
            step(&replica, &mut seen).await
        };
        if let Some(error) = result.as_ref().err().filter(|error| !has_failed && error.code() != Some(409)) {
            warn!(%error, "cannot read or write the Lease");
        }
        has_failed = result.is_err();
        tokio::time::sleep(if matches!(result, Ok(true)) { RENEW_EVERY } else { LOOK_EVERY }).await;
    }
}

/// Reads the Lease, and takes or renews it if it may. Returns whether it did.
async fn step(replica: &Replica, seen: &mut Sighting) -> Result<bool, CallError> {
    let (api, identity) = (replica.api::<Lease>(&replica.options.namespace), &replica.options.identity);
    let current = within(DEADLINE, api.get_opt(NAME)).await?;
    if current != seen.lease {
        *seen = Sighting { lease: current.clone(), since: Instant::now() };
    }
    let known = replica.standing();
    // Deleting the Lease does not stop its holder, so the one seen last still counts.
    let holder = current.as_ref().map_or(known.holder.as_deref(), holder).map(str::to_owned);
    let (term, is_mine) = (current.as_ref().map_or(known.term, term), holder.as_ref() == Some(identity));
    let is_renewal = is_mine && known.valid_until.is_some() && term == known.term;
    if !is_renewal {
        replica.note_holder(holder.clone(), term, None);
    }
    let is_free = holder.is_none() || is_mine || seen.since.elapsed() >= DURATION;
    if !is_free || known.is_resigning {
        return Ok(false);
    }
    let (sent, stamp) = (Instant::now(), Some(MicroTime(Timestamp::now())));
    let term = if is_renewal { term } else { term.wrapping_add(1) };
    let mut lease = current.clone().unwrap_or(Lease {
        metadata: ObjectMeta { name: Some(NAME.to_owned()), ..ObjectMeta::default() },
        spec: None,
    });
    lease.spec = Some(LeaseSpec {
        holder_identity: Some(identity.clone()),
        lease_duration_seconds: Some(DURATION.as_secs() as i32),
        lease_transitions: Some(term),
        acquire_time: lease.spec.and_then(|spec| spec.acquire_time).filter(|_| is_renewal).or(stamp.clone()),
        renew_time: stamp,
        ..LeaseSpec::default()
    });
    // Both fail if a rival was faster: the one by its name, the other by its resourceVersion.
    match current {
        None => within(DEADLINE, api.create(&PostParams::default(), &lease)).await?,
        Some(_) => within(DEADLINE, api.replace(NAME, &PostParams::default(), &lease)).await?,
    };
    replica.note_holder(Some(identity.clone()), term, Some(sent + VALID_FOR));
    Ok(true)
}

impl Replica {
    pub fn standing(&self) -> Standing {
        self.progress.borrow().standing.clone()
    }

    fn note_holder(&self, holder: Option<String>, term: i32, valid_until: Option<Instant>) {
        self.progress.send_modify(|progress| {
            if valid_until.is_some() != progress.standing.valid_until.is_some() {
                info!(
                    term,
                    "{}",
                    if valid_until.is_some() { "took the Lease" } else { "no longer holds the Lease" }
                );
                progress.epoch += 1;
            }
            progress.standing = Standing { holder, term, valid_until, ..progress.standing };
        });
    }

    /// Stops deciding for good, and hands the Lease back so that another replica need not wait for it.
    pub async fn resign(&self) {
        self.progress.send_modify(|progress| progress.standing.is_resigning = true);
        // Writes that are under way should be on the next leader's list.
        let _ =
            tokio::time::timeout(LOOK_EVERY, self.calls.acquire_many(super::CONCURRENT_CALLS as u32)).await;
        let _turn = self.lease_turn.lock().await;
        let api = self.api::<Lease>(&self.options.namespace);
        let release = async {
            let mut lease = api.get(NAME).await?;
            if holder(&lease) == Some(&self.options.identity) {
                lease.spec.iter_mut().for_each(|spec| spec.holder_identity = None);
                api.replace(NAME, &PostParams::default(), &lease).await?;
            }
            Ok(())
        };
        if let Err(error) = within(DEADLINE, release).await {
            warn!(%error, "cannot hand the Lease back; it will run out");
        }
    }
}
