//! Keeps up with the pods of one submission, and tells the user what changes.

use std::collections::{HashMap, HashSet};

use k8s_openapi::api::core::v1::Pod;
use kube::runtime::watcher::Event;
use tokio::time::Instant;

use crate::allocator::Uid;
use crate::cli::screen;
use crate::cli::session::Session;
use crate::cli::why::heading;
use crate::controller::HEARTBEAT;
use crate::kubernetes::now;
use crate::policy::Role;
use crate::report::{AppState, AppView, LinePosition, Report};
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
    place: Option<(LinePosition, Instant)>,
    cannot_read_status: bool,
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

    /// Prints the job's state and its reason for waiting, each only when it has changed.
    pub async fn print_changes(&mut self, session: &Session) {
        let Some(mut app) = self.app.clone().filter(|app| !app.state.has_ended()) else { return };
        if let Some(wait) = &mut app.wait
            && let Some((start, _)) = wait.message.split_once("; it is past number ")
            && let Some(place) = self.position_from_status(session).await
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
        for (printed, line) in self.printed.iter_mut().zip([heading(&app), reason]) {
            if *printed != line {
                screen::note(format_args!("{} sparkyard: {line}", now()));
                *printed = line;
            }
        }
    }

    /// The job's position in its queue. Pods show only the first few positions. The status has them all,
    /// but it is large, so it is read seldom.
    async fn position_from_status(&mut self, session: &Session) -> Option<LinePosition> {
        if !self.cannot_read_status && self.place.is_none_or(|(_, at)| at.elapsed() >= HEARTBEAT) {
            let (report, own) = (session.status().await, self.app.as_ref()?);
            let listed = report.iter().flat_map(|report| &report.apps).find(|app| app.is_same_run(own));
            // Position 0 stands for a job that the status does not list yet, and is never shown.
            let place =
                listed.and_then(|app| app.wait.as_ref()?.place).unwrap_or(LinePosition { number: 0, of: 0 });
            (self.place, self.cannot_read_status) = (Some((place, Instant::now())), report.is_err());
        }
        self.place.map(|(place, _)| place).filter(|place| place.number > 0)
    }
}
