//! Notes the moment at which each pod is bound.
//!
//! It watches in protobuf, as kube-scheduler does, so the API server encodes nothing for it. A watch
//! in JSON would add to the baseline the encoding that is part of Sparkyard's cost.

use std::io::Read;
use std::sync::Mutex;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use xtask::api::Api;
use xtask::spark::PODS;

/// How long a measure waits for its next bind.
const PATIENCE: Duration = Duration::from_secs(90);

pub struct Bind {
    pub pod: String,
    pub at: Instant,
}

pub struct Binds(Mutex<Receiver<Bind>>);

impl Binds {
    /// Watches until the cluster is gone.
    pub fn watch(api: &Api) -> Self {
        let (api, (sender, receiver)) = (api.clone(), channel());
        std::thread::spawn(move || {
            let mut version = "0".to_owned();
            // The API server ends a watch that lags. Bookmarks keep the version recent while nothing is bound.
            let path = format!(
                "{PODS}?watch=true&fieldSelector=spec.nodeName!%3D&timeoutSeconds=30&allowWatchBookmarks=true"
            );
            let form = "application/vnd.kubernetes.protobuf;stream=watch";
            while let Ok(events) = api.stream(&format!("{path}&resourceVersion={version}"), form) {
                if follow(events, &mut version, &sender).is_none() {
                    return;
                }
            }
        });
        Self(receiver.into())
    }

    /// Waits for the next binds.
    pub fn take(&self, count: usize) -> Result<Vec<Bind>> {
        let binds = self.0.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
        let next = |seen| {
            binds.recv_timeout(PATIENCE).with_context(|| format!("only {seen} of {count} pods were bound"))
        };
        (0..count).map(next).collect()
    }
}

/// Reads one watch to its end. `None` if it cannot be resumed, or nobody listens any more.
fn follow(mut events: impl Read, version: &mut String, binds: &Sender<Bind>) -> Option<()> {
    let (mut length, mut event) = ([0; 4], Vec::new());
    while events.read_exact(&mut length).is_ok() {
        event.resize(u32::from_be_bytes(length) as usize, 0);
        if events.read_exact(&mut event).is_err() {
            break;
        }
        let (at, kind) = (Instant::now(), field(&event, 1).filter(|kind| *kind != b"ERROR")?);
        let envelope = field(field(&event, 2)?, 1)?.strip_prefix(b"k8s\0")?;
        let metadata = field(field(envelope, 2)?, 1)?;
        let text = |number| String::from_utf8(field(metadata, number)?.to_vec()).ok();
        *version = text(6)?;
        // To a watch that selects bound pods, a bind is an addition.
        if kind == b"ADDED" {
            binds.send(Bind { pod: text(1)?, at }).ok()?;
        }
    }
    Some(())
}

/// A field of a protobuf message, where it and all before it are strings or messages.
fn field(mut message: &[u8], number: usize) -> Option<&[u8]> {
    loop {
        let (tag, length) = (varint(&mut message)?, varint(&mut message)?);
        let value = message.split_off(..length)?;
        if tag >> 3 == number {
            return Some(value);
        }
    }
}

fn varint(bytes: &mut &[u8]) -> Option<usize> {
    let digits = bytes.split_off(..=bytes.iter().position(|byte| *byte < 0x80)?)?;
    Some(digits.iter().rev().fold(0, |value, digit| value << 7 | usize::from(digit & 0x7f)))
}
