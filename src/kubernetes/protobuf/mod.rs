//! Lists and watches pods in protobuf, and hands on only the fields that the ledger needs, as JSON.
//!
//! The API server has each change encoded in protobuf already, for kube-scheduler, and would have to
//! encode it in JSON for Sparkyard alone. The audit reads whole pods in JSON, and so checks this way.

mod fields;
#[cfg(test)]
mod tests;
mod wire;

use axum::body::{Body, Bytes, to_bytes};
use axum::http::{Request, Response, header};
use futures::{Stream, StreamExt};
use kube::Client;
use serde::Serialize;
use tokio_util::codec::{FramedRead, LengthDelimitedCodec};
use tokio_util::io::StreamReader;
use tower::BoxError;

use fields::{ONE_FAILURE, ONE_PAGE, ONE_POD};
use wire::{Damaged, Json, Kind, field};

const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";
/// etcd stores 1.5 MiB for an object by default, and advises 8 MiB at most.
const MAX_EVENT_BYTES: usize = 64 << 20;

/// A client for nothing but lists and watches of pods.
pub fn pod_client(client: Client) -> Client {
    Client::new(tower::service_fn(move |request| get(client.clone(), request)), "default")
}

async fn get(client: Client, request: Request<kube::client::Body>) -> Result<Response<Body>, BoxError> {
    let (mut head, _) = request.into_parts();
    head.headers.insert(header::ACCEPT, format!("{PROTOBUF}, application/json").try_into()?);
    let (mut head, body) = client.send(Request::from_parts(head, Vec::new().into())).await?.into_parts();
    let form = head.headers.get(header::CONTENT_TYPE).and_then(|form| form.to_str().ok());
    let body = match form.and_then(|form| form.strip_prefix(PROTOBUF)) {
        None => Body::new(body),
        Some(rest) if rest.contains("stream=watch") && head.status.is_success() => {
            Body::from_stream(events(Body::new(body)))
        }
        Some(_) => {
            let kind = if head.status.is_success() { &ONE_PAGE } else { &ONE_FAILURE };
            serde_json::to_vec(&open(kind, &to_bytes(Body::new(body), usize::MAX).await?)?)?.into()
        }
    };
    head.headers.remove(header::CONTENT_LENGTH);
    Ok(Response::from_parts(head, body))
}

fn open<'a>(kind: &'a Kind, envelope: &'a [u8]) -> Result<Json<'a>, Damaged> {
    Ok(Json(kind, envelope.strip_prefix(b"k8s\0").ok_or(Damaged)?))
}

fn events(body: Body) -> impl Stream<Item = Result<Bytes, BoxError>> {
    let bytes = StreamReader::new(body.into_data_stream().map(|chunk| chunk.map_err(std::io::Error::other)));
    let frames = LengthDelimitedCodec::builder().max_frame_length(MAX_EVENT_BYTES).new_codec();
    FramedRead::new(bytes, frames).map(|frame| Ok(line(&frame?)?.into()))
}

fn line(frame: &[u8]) -> Result<Vec<u8>, BoxError> {
    #[derive(Serialize)]
    struct Event<'a> {
        r#type: Json<'a>,
        object: Json<'a>,
    }
    let name = field(frame, 1)?;
    let object = open(if name == b"ERROR" { &ONE_FAILURE } else { &ONE_POD }, field(field(frame, 2)?, 1)?)?;
    let mut line = Vec::with_capacity(4 << 10);
    serde_json::to_writer(&mut line, &Event { r#type: Json(&Kind::Text, name), object })?;
    line.push(b'\n');
    Ok(line)
}
