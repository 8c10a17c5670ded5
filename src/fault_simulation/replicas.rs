//! The replicas' processes, and the network between them and the API server.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use super::api_server::ApiServer;
use super::objects::{SCHEDULER, START};
use super::watches::{KINDS, Watches, pod_list};
use crate::allocator::{Name, Node, Time};
use crate::controller::{
    Agenda, Answer, Call, Controller, Failure, NodeList, Now, Options, PodChange, Reply, Ticket,
};
use crate::report::{self, Status};

/// After this long, a call that timed out can no longer land.
pub const LATEST_WRITE: Duration = Duration::from_secs(15);
const AUDIT_INTERVAL: Duration = Duration::from_secs(25);

/// How unreliable the network is.
#[derive(Default)]
pub struct Weather {
    /// The share of calls that get an error or no answer.
    pub loss: f64,
    /// The share of calls and changes that take seconds.
    pub slowness: f64,
}

impl Weather {
    pub fn delay(&self, rng: &mut Rng) -> Duration {
        Duration::from_millis(rng.u64(0..if rng.clone().f64() < self.slowness { 3000 } else { 150 }))
    }
}

enum Returning {
    Answer(Answer),
    Cluster(Vec<PodChange>, Vec<Node>),
    Copy,
}

pub struct Process {
    pub controller: Controller,
    pub watches: Watches,
    began: Duration,
    returning: Agenda<(Ticket, Returning)>,
}

#[derive(Default)]
pub struct Replica {
    /// `None` while it is down.
    pub process: Option<Process>,
    /// Counts its processes, so that an answer never reaches a later one.
    starts: u32,
    pub down_until: Duration,
    pub frozen_until: Duration,
    /// It does not reach the API server, nor is it reached.
    pub cut_off_until: Duration,
    /// How far its wall clock is ahead, in milliseconds.
    pub clock_error: i64,
}

impl Replica {
    /// The controller with its clocks set, unless the process is down or frozen.
    fn awake(&mut self, now: Duration) -> Option<&mut Process> {
        let process = self.process.as_mut().filter(|_| now >= self.frozen_until)?;
        process.controller.set_time(now - process.began);
        Some(process)
    }

    /// The controller, if it would answer a request now.
    pub fn serving(&mut self, now: Duration) -> Option<&mut Controller> {
        let is_reachable = now >= self.cut_off_until;
        let controller = &mut self.awake(now).filter(|_| is_reachable)?.controller;
        controller.state().progress.is_ready().then_some(controller)
    }

    pub fn stop(&mut self, until: Duration) {
        (self.process, self.down_until, self.frozen_until) = (None, until, Duration::ZERO);
    }
}

/// A reading for the bill, with the bound pods that its replica's ledger had.
pub struct SentReading {
    pub at: Time,
    pub process: (usize, u32),
    pub pods: Vec<Name>,
}

/// A call on its way. One whose caller has given up has no address.
struct Sent(Call, Option<(usize, u32, Ticket)>);

pub struct Replicas {
    pub all: Vec<Replica>,
    pub weather: Weather,
    /// The messages of the Events on preempted pods.
    pub preemptions: BTreeSet<String>,
    /// For others to take.
    pub readings: Vec<SentReading>,
    sent: Agenda<Sent>,
}

fn at(time: Duration) -> Now {
    Now { steady: time, ..Now::default() }
}

impl Replicas {
    pub fn new(count: usize, weather: Weather) -> Self {
        Self {
            all: (0..count).map(|_| Replica::default()).collect(),
            weather,
            preemptions: BTreeSet::new(),
            readings: Vec::new(),
            sent: Agenda::default(),
        }
    }

    /// Any replica that answers, as the Service chooses one.
    pub fn any(&mut self, now: Duration, rng: &mut Rng) -> Option<&mut Controller> {
        let first = rng.usize(..self.all.len());
        let (before, after) = self.all.split_at_mut(first);
        after.iter_mut().chain(before).find_map(|replica| replica.serving(now))
    }

    /// The replica that a request for the leader ends up at.
    pub fn leader(&mut self, now: Duration, rng: &mut Rng) -> Option<&mut Controller> {
        let holder: usize = self.any(now, rng)?.state().leadership.holder?.parse().ok()?;
        self.all.get_mut(holder)?.serving(now)
    }

    pub fn step(&mut self, api: &mut ApiServer, rng: &mut Rng) {
        self.pass_on_changes(api, rng);
        for index in 0..self.all.len() {
            self.run(index, api, rng);
        }
        while let Some(Sent(call, address)) = self.sent.take_due(at(api.now)) {
            let returning = match call {
                Call::ListCluster => Returning::Cluster(
                    api.pods.values().map(|pod| pod.change.clone()).collect(),
                    api.nodes.values().cloned().collect(),
                ),
                Call::CopyStatus => Returning::Copy,
                call => Returning::Answer(api.perform(call)),
            };
            if let Some((index, starts, ticket)) = address
                && let Replica { process: Some(process), starts: current, .. } = &mut self.all[index]
                && *current == starts
            {
                process.returning.add(api.now + self.weather.delay(rng), (ticket, returning));
            }
        }
    }

    fn pass_on_changes(&mut self, api: &mut ApiServer, rng: &mut Rng) {
        for change in api.changes.drain(..) {
            for process in self.all.iter_mut().filter_map(|replica| replica.process.as_mut()) {
                process.watches.send(&change, api.now + self.weather.delay(rng));
            }
        }
    }

    fn run(&mut self, index: usize, api: &ApiServer, rng: &mut Rng) {
        let (now, count, replica) = (api.now, self.all.len(), &mut self.all[index]);
        if replica.process.is_none() && now >= replica.down_until {
            replica.starts += 1;
            replica.process =
                start(index, count, Time::from_millis((START + now).millis() + replica.clock_error), now);
        }
        let (is_cut_off, starts) = (now < replica.cut_off_until, replica.starts);
        let Some(Process { controller, watches, returning, .. }) = replica.awake(now) else { return };
        while let Some((ticket, returned)) = returning.take_due(at(now)) {
            let answer = answer_of(returned, controller, now);
            controller.answer(ticket, answer);
        }
        let state = controller.state();
        if !is_cut_off {
            if watches.epoch.replace(state.progress.epoch) != Some(state.progress.epoch) {
                KINDS.into_iter().for_each(|kind| watches.list(kind, api, now + self.weather.delay(rng)));
            }
            watches.deliver(controller, now);
        }
        let outbox = controller.poll();
        let preempted = outbox.events.into_iter().filter(|event| event.reason == "Preempted");
        self.preemptions.extend(preempted.map(|event| event.message));
        for (ticket, call) in outbox.calls {
            if let Call::Bill(reading) = &call {
                let bound = controller.ledger().ledger().pods_where(|entry| entry.node().is_some());
                let pods = bound.iter().map(|uid| uid.to_string().into()).collect();
                self.readings.push(SentReading { at: reading.at, process: (index, starts), pods });
            }
            if !is_cut_off && rng.f64() >= self.weather.loss {
                self.sent.add(now + self.weather.delay(rng), Sent(call, Some((index, starts, ticket))));
                continue;
            }
            // The call is lost, or its answer is, or it lands long after the caller has given up.
            let is_lease = matches!(call, Call::ReadLease | Call::WriteLease(_));
            let deadline = Duration::from_secs(if rng.bool() {
                0
            } else if is_lease {
                2
            } else {
                10
            });
            let failure = Failure { code: None, message: "no answer".to_owned() };
            returning.add(now + deadline, (ticket, Returning::Answer(Err(failure))));
            if !is_cut_off && rng.bool() {
                self.sent.add(now + LATEST_WRITE.mul_f64(rng.f64().powi(3)), Sent(call, None));
            }
        }
        if state.leadership.has_resigned {
            replica.stop(now + Duration::from_secs(rng.u64(1..15)));
        }
    }
}

fn start(index: usize, replicas: usize, wall: Time, began: Duration) -> Option<Process> {
    let options = Options {
        identity: index.to_string().into(),
        scheduler_name: Some(SCHEDULER.to_owned()),
        replicas: replicas as u32,
        audit_interval: AUDIT_INTERVAL,
        ..Options::default()
    };
    let controller = Controller::new(options, Now { wall, steady: Duration::ZERO }).ok()?;
    Some(Process { controller, watches: Watches::default(), began, returning: Agenda::default() })
}

fn answer_of(returned: Returning, controller: &Controller, now: Duration) -> Answer {
    match returned {
        Returning::Answer(answer) => answer,
        Returning::Cluster(pods, nodes) => {
            let mut listed = NodeList::default();
            nodes.into_iter().for_each(|node| listed.push(node, controller.ledger()));
            Ok(Reply::Cluster(pod_list(pods, controller), listed))
        }
        Returning::Copy => {
            let (ledger, at) = (controller.ledger(), START + now);
            let apps = report::app_keys(ledger)
                .into_iter()
                .filter_map(|key| report::app_view(ledger, &key, at).map(Arc::new));
            let status = Arc::new(Status::new(at, Vec::new(), Vec::new(), apps.collect()));
            // A slow copy is made seldom, which keeps a run quick.
            Ok(Reply::Status { status, changes: controller.changes(), took: Duration::from_millis(200) })
        }
    }
}
