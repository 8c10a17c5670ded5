//! Keeps up with the pods of one submission, and tells the user what changes.

use std::collections::{HashMap, HashSet};

use k8s_openapi::api::core::v1::Pod;
use kube::runtime::watcher::Event;

use super::listing::Listing;
use crate::allocator::Uid;
use crate::cli::screen;
use crate::cli::session::Session;
use crate::cli::why::heading;
use crate::kubernetes::now;
use crate::policy::{AUTO, Role};
use crate::report::{AppState, AppView, Report};
use crate::spark::{app_from_pods, observe, pod};

#[derive(Default)]
pub struct Tracker {
    pods: HashMap<Uid, Pod>,
    /// The pods that the listing in progress has shown.
    listed: HashSet<Uid>,
    has_changed: bool,
    /// The latest view. Once the driver has ended or the job is killed, it stays.
    pub app: Option<AppView>,
    pub is_over: bool,
    /// How the driver's pod ended.
    pub ending: Option<String>,
    printed: [String; 2],
    listing: Listing,
}

impl Tracker {
    pub fn handle_event(&mut self, event: Event<Pod>) {
        match event {
            Event::Init => self.listed.clear(),
            Event::InitApply(pod) => {
                self.listed.insert(observe::uid(&pod));
                self.apply(pod);
            }
            Event::InitDone => self.pods.retain(|uid, _| self.listed.contains(uid)),
            Event::Apply(pod) => self.apply(pod),
            Event::Delete(pod) => {
                let uid = observe::uid(&pod);
                self.apply(pod);
                self.pods.remove(&uid);
            }
        }
        self.has_changed = true;
    }

    /// Stores a pod. If it shows that the job has ended, that is noted at once, as the pod may be gone a
    /// moment later.
    fn apply(&mut self, mut pod: Pod) {
        let is_driver = pod::role(&pod) == Some(Role::Driver);
        let is_final = |app: &AppView| app.state.has_ended() && is_driver || app.state == AppState::Killed;
        if !self.is_over
            && let Some(app) = app_from_pods::apps([&pod], now()).pop().filter(is_final)
        {
            (self.app, self.is_over) = (Some(app), true);
            self.ending = app_from_pods::ending(&pod).filter(|_| is_driver);
        }
        pod.metadata.managed_fields = None;
        self.pods.insert(observe::uid(&pod), pod);
    }

    /// Works out the view anew, if a pod has changed.
    pub fn update(&mut self) {
        if !std::mem::take(&mut self.has_changed) || self.is_over {
            return;
        }
        let mut apps = app_from_pods::apps(self.pods.values(), now()).into_iter();
        match &mut self.app {
            // The driver was deleted while the watch was broken, so its outcome is unknown.
            Some(app) if !app.client_mode && !self.pods.contains_key(&Uid::from(&*app.uid)) => {
                let (state, final_status) = AppState::after(None);
                *app = AppView { state, final_status, ..app.without_pods() };
                self.is_over = true;
            }
            app => *app = apps.find(|app| !app.state.has_ended()).or(app.take()),
        }
    }

    /// Prints the job's state its reason for waiting and its forecast, each only when it has changed.
    pub async fn print_changes(&mut self, session: &Session) {
        let Some(mut app) = self.app.clone().filter(|app| !app.state.has_ended()) else { return };
        self.listing.refresh(session, &app).await;
        if let Some(wait) = &mut app.wait
            && let Some((start, _)) = wait.message.split_once("; it is past number ")
            && let Some(place) = self.listing.place()
        {
            wait.message = format!("{start}; it is number {} in its queue's line", place.number);
        }
        let why = Report::default().why(&app);
        let reason = match (&app.wait, &app.problem) {
            (None, None) if self.printed[1].is_empty() || app.waiting_pods > 0 => self.printed[1].clone(),
            (None, None) => "nothing of it waits any more".to_owned(),
            _ => [format!("{}: {}", why.reason, why.summary)]
                .into_iter()
                .chain(why.also)
                .collect::<Vec<_>>()
                .join("; also, "),
        };
        let heading = self.outside_queues(&app).unwrap_or_else(|| heading(&app));
        for (printed, line) in self.printed.iter_mut().zip([heading, reason]) {
            if *printed != line {
                screen::note(format_args!("{} sparkyard: {line}", now()));
                *printed = line;
            }
        }
        if let Some(line) = self.listing.new_expectation(&app, now()) {
            screen::note(format_args!("{} sparkyard: {line}", now()));
        }
    }

    /// The state of a job whose driver was not admitted, and so has no user or queue.
    fn outside_queues(&self, app: &AppView) -> Option<String> {
        let driver = self.pods.get(&Uid::from(&*app.uid)).filter(|driver| !observe::is_admitted(driver))?;
        let has_auto = pod::images(driver).any(|(_, image)| image == AUTO);
        Some(format!(
            "{}/{} is {} and in no queue, as its namespace is not enforced or it names another scheduler{}",
            app.namespace,
            app.id,
            <&str>::from(app.state),
            if has_auto { "; it cannot start without a real spark.kubernetes.container.image" } else { "" }
        ))
    }
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::*;
    use crate::spark::annotations::USER;
    use crate::testing::recorded;

    #[test]
    fn a_driver_that_was_not_admitted_is_not_said_to_be_in_a_queue() {
        let line = |is_admitted: bool| {
            let mut raw = recorded("spark-3.5.10/jvm-image-auto.driver-pod")["request"]["object"].take();
            raw["metadata"]["uid"] = "1".into();
            if is_admitted {
                raw["metadata"]["annotations"][USER] = "alice".into();
            }
            let mut tracker = Tracker::default();
            tracker.handle_event(Event::Apply(Pod::deserialize(raw).unwrap()));
            tracker.update();
            tracker.outside_queues(tracker.app.as_ref().unwrap())
        };
        assert_eq!(line(true), None);
        let said = line(false).unwrap();
        assert!(said.contains("in no queue") && said.contains("cannot start without a real"), "{said}");
    }
}
