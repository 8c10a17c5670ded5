//! What the guard policy costs the API server when a kubelet writes a pod's status.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use xtask::retry;
use xtask::spark::PODS;

use super::binds::Bind;
use super::run::Run;
use super::stage::{RAISED_QPS, Stage};
use super::table::Figure;
use super::throughput::SPARKYARD;

const BINDINGS: &str = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings";

pub fn run(run: &Run) -> Result<Vec<Figure>> {
    let (stage, count) = (Stage::up(run, "guard", SPARKYARD, RAISED_QPS)?, run.scaled(400, 20));
    stage.burst(&stage.start_apps("default", 1)?, count)?;
    let (executors, api) = (stage.binds.take(count as usize)?, &stage.cluster.api);
    (0..count).try_for_each(|number| stage.add_other_pod(number).map(drop))?;
    let others = stage.binds.take(count as usize)?;
    let mut binding = api.get(&format!("{BINDINGS}/sparkyard"))?;
    binding["metadata"] = json!({"name": "sparkyard"});

    let api_server =
        || stage.cluster.cpu_seconds()?.remove("kube-apiserver").context("there is no API server");
    let millis_per_write = |round: u8, is_guarded: bool| -> Result<[f64; 2]> {
        let forged = json!({"metadata": {"annotations": {"sparkyard.io/user": "nobody"}}});
        retry(Duration::from_secs(30), || {
            let refusal = api.patch(&format!("{PODS}/default-0/status?dryRun=All"), &forged).err();
            let is_refused = refusal.is_some_and(|error| error.to_string().contains("for Sparkyard alone"));
            ensure!(is_refused == is_guarded, "the API server does not follow the guard's binding");
            Ok(())
        })?;
        let write = |pods: &[Bind]| -> Result<f64> {
            let (before, status) =
                (api_server()?, json!({"status": {"message": format!("{round} {is_guarded}")}}));
            pods.iter()
                .try_for_each(|bind| api.patch(&format!("{PODS}/{}/status", bind.pod), &status).map(drop))?;
            Ok((api_server()? - before) * 1000.0 / f64::from(count))
        };
        Ok([write(&executors)?, write(&others)?])
    };
    let (mut guarded, mut bare) = (Vec::new(), Vec::new());
    for round in 0..run.rounds {
        guarded.push(millis_per_write(round, true)?);
        api.delete(&format!("{BINDINGS}/sparkyard"))?;
        bare.push(millis_per_write(round, false)?);
        api.post(BINDINGS, &binding)?;
    }
    let figure = |(index, pod): (usize, &str)| {
        let [guarded, bare] =
            [&guarded, &bare].map(|side| side.iter().map(|both| both[index]).collect::<Vec<_>>());
        let name =
            format!("A kubelet's write of {pod}'s status: the API server's CPU over that without the guard");
        Figure::ratio(name, &guarded, &bare, "ms")
    };
    Ok(["an executor", "another pod"].into_iter().enumerate().map(figure).collect())
}
