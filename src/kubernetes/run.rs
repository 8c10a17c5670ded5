//! Starts a replica's tasks. The main one polls the controller, makes its calls and brings it the answers.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;

use super::perform::perform;
use super::replica::Replica;
use super::{forecasts, modes, policy, quotas, watches};
use crate::controller::Work;

const POLL_EVERY: Duration = Duration::from_millis(100);

/// No task ends by itself.
pub fn spawn(replica: &Arc<Replica>, tasks: &mut JoinSet<anyhow::Result<()>>) {
    tasks.spawn(watches::pods(replica.clone()));
    tasks.spawn(watches::nodes(replica.clone()));
    tasks.spawn(modes::follow(replica.clone()));
    tasks.spawn(watches::client_orders(replica.clone()));
    tasks.spawn(quotas::follow(replica.clone()));
    tasks.spawn(policy::follow(replica.clone()));
    tasks.spawn(forecasts::run(replica.clone()));
    tasks.spawn(poll(replica.clone()));
    let replica = replica.clone();
    tasks.spawn(async move { replica.events.run(&replica.client).await });
}

async fn poll(replica: Arc<Replica>) -> anyhow::Result<()> {
    let (shared, mut open, mut answers) = (&replica.controller, JoinSet::new(), Vec::new());
    loop {
        let Work { calls, events, counts } = shared.update_quietly(|controller| {
            answers.drain(..).for_each(|(ticket, answer)| controller.answer(ticket, answer));
            controller.poll()
        });
        for (ticket, call) in calls {
            let replica = replica.clone();
            open.spawn(async move { (ticket, perform(&replica, call).await) });
        }
        events.into_iter().for_each(|event| replica.events.send(event));
        counts.into_iter().for_each(|count| replica.metrics.count(count, &replica.policy()));
        tokio::select! {
            Some(answered) = open.join_next() => answers.push(answered?),
            () = shared.changed() => {}
            () = tokio::time::sleep(POLL_EVERY) => {}
        }
        while let Some(answered) = open.try_join_next() {
            answers.push(answered?);
        }
    }
}
