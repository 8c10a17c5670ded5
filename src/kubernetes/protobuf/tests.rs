//! The API server's own protobuf, beside its JSON for the same pods.

use futures::TryStreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::{ListParams, WatchEvent, WatchParams};
use proptest::prelude::*;

use super::*;
use crate::allocator::Observed;
use crate::spark::observe;
use crate::testing::fixtures;

fn recording(name: &str) -> Vec<u8> {
    std::fs::read(fixtures().join("kube-apiserver").join(name)).unwrap()
}

/// Answers with a recording, in pieces that end in the middle of events.
fn server(name: &'static str, status: u16) -> Client {
    let form = match name {
        "watch.pb" => format!("{PROTOBUF};stream=watch"),
        _ if name.ends_with(".pb") => PROTOBUF.to_owned(),
        _ => "application/json".to_owned(),
    };
    let answer = move |_| {
        let pieces: Vec<_> =
            recording(name).chunks(777).map(|piece| Ok::<_, Damaged>(piece.to_vec())).collect();
        let head = Response::builder().status(status).header(header::CONTENT_TYPE, &form);
        std::future::ready(head.body(Body::from_stream(futures::stream::iter(pieces))))
    };
    Client::new(tower::service_fn(answer), "default")
}

fn facts(pod: &Pod) -> (Option<String>, Observed) {
    (pod.metadata.resource_version.clone(), observe::pod(pod, Some("sparkyard")))
}

async fn watched(client: Client) -> kube::Result<Vec<(bool, Pod)>> {
    let events = Api::<Pod>::all(client).watch(&WatchParams::default(), "0").await?;
    let read = |event| match event {
        WatchEvent::Added(pod) | WatchEvent::Modified(pod) => (true, pod),
        WatchEvent::Deleted(pod) => (false, pod),
        other => panic!("{other:?}"),
    };
    events.map_ok(read).try_collect().await
}

#[tokio::test]
async fn a_watch_tells_the_ledger_what_json_would() {
    let whole = watched(server("watch.json", 200)).await.unwrap();
    let partial = watched(pod_client(server("watch.pb", 200))).await.unwrap();
    assert_eq!((whole.len(), partial.len()), (14, 14));
    for ((exists, whole), (exists_too, partial)) in whole.iter().zip(&partial) {
        assert_eq!((exists_too, facts(partial)), (exists, facts(whole)));
    }
    assert!(format!("{whole:?}").contains("hunter2") && !format!("{partial:?}").contains("hunter2"));
    assert_eq!(watched(pod_client(server("watch.json", 200))).await.unwrap(), whole);
}

#[tokio::test]
async fn a_page_keeps_its_place_in_the_list() {
    let list = async |client| Api::<Pod>::all(client).list(&ListParams::default()).await.unwrap();
    let (whole, partial) =
        (list(server("page.json", 200)).await, list(pod_client(server("page.pb", 200))).await);
    assert_eq!(partial.items.iter().map(facts).collect::<Vec<_>>(), [facts(&whole.items[0])]);
    assert_eq!(partial.metadata.resource_version.unwrap(), whole.metadata.resource_version.unwrap());
    assert_eq!(partial.metadata.continue_.unwrap(), whole.metadata.continue_.unwrap());
}

#[test]
fn a_page_of_no_pods_still_has_its_items() {
    let page = serde_json::to_string(&open(&ONE_PAGE, b"k8s\0\x12\x05\x0a\x03\x12\x017").unwrap()).unwrap();
    assert_eq!(page, r#"{"metadata":{"resourceVersion":"7"},"items":[]}"#);
}

#[tokio::test]
async fn a_refusal_keeps_its_code_and_words() {
    let error =
        super::super::CallError::from(watched(pod_client(server("forbidden.pb", 403))).await.unwrap_err());
    assert_eq!(error.code(), Some(403));
    assert!(error.to_string().starts_with("pods is forbidden: User \"nobody\""), "{error}");
}

proptest! {
    #![proptest_config(crate::testing::seeded(500))]

    #[test]
    fn damage_gives_json_or_an_error(changes in prop::collection::vec((4..2200_usize, any::<u8>()), 1..5), cut in 0..2_usize) {
        let mut page = recording("page.pb");
        changes.iter().for_each(|(at, byte)| page[*at] = *byte);
        page.truncate(page.len() - cut * changes[0].0);
        match serde_json::to_string(&open(&ONE_PAGE, &page).unwrap()) {
            Ok(json) => prop_assert!(serde_json::from_str::<serde_json::Value>(&json).is_ok()),
            Err(error) => prop_assert_eq!(error.to_string(), Damaged.to_string()),
        }
    }
}
