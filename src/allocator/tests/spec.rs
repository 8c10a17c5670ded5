//! Jobs and nodes as a test describes them.

use std::sync::Arc;

use crate::allocator::*;
use crate::policy::{Spot, Zones};
use crate::testing::resources;

pub fn uid(name: &str) -> Uid {
    name.into()
}

pub fn shape(requests: &str) -> Shape {
    Shape::new(resources(&format!("{requests} pods=1")), Constraints::default())
}

pub fn node(name: &str, size: &str) -> Node {
    Node { name: name.into(), allocatable: resources(&format!("pods=110 {size}")), ..Node::default() }
}

/// A job as its user describes it.
#[derive(Debug, Clone)]
pub struct Spec {
    pub job: Job,
    /// `None` in client mode.
    pub driver: Option<Shape>,
    pub executor: Shape,
    pub executors: u32,
    pub executor_partition: Option<&'static str>,
    /// What its ConfigMap says, where that differs from the truth.
    pub hint: Option<Shape>,
    /// In executor-seconds.
    pub work: u32,
    pub is_slow_to_ask: bool,
    pub(super) created: u32,
}

/// A job with a driver. Each pod takes one core, and it runs until it is told to end.
pub fn job(name: &str, queue: &str, executors: u32) -> Spec {
    let job = Job {
        key: AppKey::Driver(uid(name)),
        namespace: "spark".into(),
        id: name.into(),
        name: name.into(),
        user: "alice".into(),
        queue: crate::policy::names::full_path(queue).into(),
        partition: "default".into(),
        spot: Spot::Any,
        zones: Zones::Any,
        priority: None,
        min_executors: None,
        account: "spark".into(),
        terms: None,
        lifetime: None,
        conf: ConfSource::default(),
        source: None,
        amendment: None,
    };
    let core = shape("cpu=1 memory=1Gi");
    Spec {
        job,
        driver: Some(core.clone()),
        executor: core,
        executors,
        executor_partition: None,
        hint: None,
        work: u32::MAX,
        is_slow_to_ask: false,
        created: 0,
    }
}

impl Spec {
    pub fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    pub fn user(self, user: &str) -> Self {
        self.with(|spec| spec.job.user = user.into())
    }

    pub fn each(self, requests: &str) -> Self {
        self.with(|spec| spec.executor = shape(requests))
    }

    pub fn constrained(self, constraints: Constraints) -> Self {
        self.with(|spec| spec.executor = Shape::new(spec.executor.requests.clone(), constraints))
    }

    pub fn client(self) -> Self {
        let Job { namespace, id, user, queue, .. } = self.job.clone();
        self.with(|spec| {
            (spec.driver, spec.job.key) =
                (None, AppKey::Client(Arc::new(ClientKey { namespace, id, user, queue })))
        })
    }
}
