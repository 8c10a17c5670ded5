//! A set of scenarios with Hadoop's answers. Its file has a header, a line for each scenario, and a line
//! for each answer. Under `cargo xtask conformance`, a real Hadoop adds the answers that the file lacks.

use std::collections::BTreeMap;
use std::env::var_os;
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};

use super::causes::Cause;
use super::scenario::{Groups, Scenario, Seen};

/// A seed, and the behaviours that are switched off.
type Question = (u64, Vec<Cause>);

pub struct Recording {
    pub groups: Groups,
    pub scenarios: Vec<Scenario>,
    path: PathBuf,
    /// Each scenario's line, by its seed.
    lines: BTreeMap<u64, String>,
    answers: Mutex<BTreeMap<Question, Vec<Seen>>>,
    /// The harness without GPUs and with them. Each ends when its input does.
    harnesses: Mutex<[Option<Child>; 2]>,
}

impl Recording {
    pub fn open(name: &str) -> Self {
        #[derive(Deserialize)]
        struct Header {
            groups: Groups,
        }
        let recorded = || PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests/conformance");
        let path = var_os("SPARKYARD_CONFORMANCE").map_or_else(recorded, PathBuf::from).join(name);
        let text = std::fs::read_to_string(&path).unwrap();
        let mut rest = text.lines();
        let Header { groups } = serde_json::from_str(rest.next().unwrap()).unwrap();
        let (mut scenarios, mut lines, mut answers) = (Vec::new(), BTreeMap::new(), BTreeMap::new());
        for line in rest {
            if line.starts_with('[') {
                let (seed, without, seen) = serde_json::from_str(line).unwrap();
                answers.insert((seed, without), seen);
            } else {
                let scenario: Scenario = serde_json::from_str(line).unwrap();
                lines.insert(scenario.seed, line.to_owned());
                scenarios.push(scenario);
            }
        }
        Self { groups, scenarios, path, lines, answers: Mutex::new(answers), harnesses: Mutex::default() }
    }

    /// What Hadoop does in the recorded scenario of this seed, with these behaviours switched off.
    /// `None` if that is not recorded, and there is no Hadoop to ask.
    pub fn answer(
        &self,
        scenario: &Scenario,
        without: &[Cause],
        bounds: impl FnOnce() -> Value,
    ) -> Option<Vec<Seen>> {
        let key = (scenario.seed, without.to_vec());
        if let Some(seen) = self.answers.lock().get(&key) {
            return Some(seen.clone());
        }
        let java = var_os("SPARKYARD_JAVA")?;
        let bounds = without.contains(&Cause::RoundedGuarantee).then(bounds);
        let (line, without, bounds) = (&self.lines[&scenario.seed], json!(without), json!(bounds));

        let mut harnesses = self.harnesses.lock();
        let harness = harnesses[usize::from(scenario.has_gpus())].get_or_insert_with(|| {
            let mut harness = Command::new(java)
                .args(["-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-Xms256m", "Main"])
                .arg(scenario.site.get("resource-types").map_or("", String::as_str))
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn()
                .unwrap();
            writeln!(harness.stdin.as_mut().unwrap(), "{}", json!(self.groups)).unwrap();
            harness
        });
        let request = format!(r#"{{"scenario":{line},"without":{without},"bounds":{bounds}}}"#) + "\n";
        harness.stdin.as_mut().unwrap().write_all(request.as_bytes()).unwrap();
        let answer = BufReader::new(harness.stdout.as_mut().unwrap()).lines().next();
        let answer = answer.expect("Hadoop has ended, and has printed why").unwrap();
        let seen: Vec<Seen> = serde_json::from_str(&answer).unwrap();
        let mut file = File::options().append(true).open(&self.path).unwrap();
        file.write_all(format!("[{},{without},{answer}]\n", scenario.seed).as_bytes()).unwrap();
        self.answers.lock().insert(key, seen.clone());
        Some(seen)
    }
}
