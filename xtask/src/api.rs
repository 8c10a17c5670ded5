//! A small blocking JSON client, for the API server and for Sparkyard's own ports.

use std::io::{BufRead, BufReader, Read};
use std::time::Duration;

use anyhow::{Result, bail};
use serde_json::Value;
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};
use ureq::{Agent, Body, http};

/// A server's address and who is calling it.
#[derive(Clone)]
pub struct Api {
    agent: Agent,
    /// The scheme, host and port.
    pub url: String,
    headers: Vec<(String, String)>,
    deadline: Duration,
}

impl Api {
    /// A client that trusts only these certificate authorities, and sends the token if there is one.
    pub fn new(url: &str, ca_pem: &str, token: Option<&str>) -> Result<Self> {
        Self::build(url, ca_pem, token, None)
    }

    /// A client that shows a certificate.
    pub fn with_certificate(url: &str, ca_pem: &str, certificate: &str, key: &str) -> Result<Self> {
        let own = ClientCert::new_with_certs(
            &[Certificate::from_pem(certificate.as_bytes())?],
            PrivateKey::from_pem(key.as_bytes())?,
        );
        Self::build(url, ca_pem, None, Some(own))
    }

    fn build(url: &str, ca_pem: &str, token: Option<&str>, own: Option<ClientCert>) -> Result<Self> {
        #[expect(
            deprecated,
            reason = "loopback needs no post-quantum key exchange, and ring builds much faster"
        )]
        let provider = rustls::crypto::ring::default_provider();
        let roots = ca_pem
            .split_inclusive("-----END CERTIFICATE-----\n")
            .map(|pem| Certificate::from_pem(pem.as_bytes()));
        let roots = RootCerts::new_with_certs(&roots.collect::<Result<Vec<_>, _>>()?);
        let tls = TlsConfig::builder()
            .root_certs(roots)
            .client_cert(own)
            .unversioned_rustls_crypto_provider(provider.into())
            .build();
        let config = Agent::config_builder().tls_config(tls).proxy(None).http_status_as_error(false);
        let headers =
            token.map(|token| ("Authorization".to_owned(), format!("Bearer {token}"))).into_iter().collect();
        Ok(Self {
            agent: config.build().into(),
            url: url.to_owned(),
            headers,
            deadline: Duration::from_secs(60),
        })
    }

    /// Gives up on a server that does not answer at once.
    pub fn impatient(self) -> Self {
        Self { deadline: Duration::from_secs(1), ..self }
    }

    fn with(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.to_owned(), value.to_owned()));
        self
    }

    /// Sends this token instead, over the same connections.
    pub fn with_token(&self, token: &str) -> Self {
        Self { headers: Vec::new(), ..self.clone() }.with("Authorization", &format!("Bearer {token}"))
    }

    /// Acts as another user. The caller must be an administrator.
    pub fn as_user(&self, user: &str, groups: &[&str]) -> Self {
        groups.iter().fold(self.clone().with("Impersonate-User", user), |api, group| {
            api.with("Impersonate-Group", group)
        })
    }

    /// Acts as a process inside this pod, with the identity that its mounted token would give it.
    pub fn as_pod(&self, pod: &Value) -> Self {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let account = format!(
            "system:serviceaccount:{}:{}",
            text(&pod["metadata"]["namespace"]),
            text(&pod["spec"]["serviceAccountName"])
        );
        self.as_user(&account, &[])
            .with(
                "Impersonate-Extra-authentication.kubernetes.io%2Fpod-name",
                &text(&pod["metadata"]["name"]),
            )
            .with("Impersonate-Extra-authentication.kubernetes.io%2Fpod-uid", &text(&pod["metadata"]["uid"]))
    }

    /// A failure reads `<status code>: <the server's message>`.
    fn open(&self, method: &str, path: &str, content_type: &str, body: String) -> Result<Body> {
        let request = http::Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.url))
            .header("Content-Type", content_type);
        let request = self.headers.iter().fold(request, |request, (name, value)| request.header(name, value));
        let (head, mut body) = self
            .agent
            .run(
                self.agent.configure_request(request.body(body)?).timeout_global(Some(self.deadline)).build(),
            )?
            .into_parts();
        if !head.status.is_success() {
            let text = body.read_to_string()?;
            let status: Value = serde_json::from_str(&text).unwrap_or_default();
            bail!("{}: {}", head.status.as_u16(), status["message"].as_str().unwrap_or(&text));
        }
        Ok(body)
    }

    /// Sends any text. A reply that is not JSON comes back as a string.
    pub fn send(&self, method: &str, path: &str, content_type: &str, body: String) -> Result<Value> {
        let text = self
            .open(method, path, content_type, body)?
            .into_with_config()
            .limit(1 << 30)
            .read_to_string()?;
        Ok(serde_json::from_str(&text).unwrap_or(Value::String(text)))
    }

    /// Creates an object from its JSON and drops the reply, which spares a load generator the parsing.
    pub fn post_text(&self, path: &str, object: String) -> Result<()> {
        self.open("POST", path, "application/json", object)?.read_to_vec()?;
        Ok(())
    }

    /// The reply in another form than JSON, as it arrives.
    pub fn stream(&self, path: &str, accept: &str) -> Result<impl Read + use<>> {
        let body =
            self.clone().with("Accept", accept).open("GET", path, "application/json", String::new())?;
        Ok(BufReader::new(body.into_reader()))
    }

    /// Reads an object.
    pub fn get(&self, path: &str) -> Result<Value> {
        self.send("GET", path, "application/json", String::new())
    }

    /// Reads the items of a list.
    pub fn list(&self, path: &str) -> Result<Vec<Value>> {
        Ok(serde_json::from_value::<Option<_>>(self.get(path)?["items"].take())?.unwrap_or_default())
    }

    /// Creates an object.
    pub fn post(&self, path: &str, object: &Value) -> Result<Value> {
        self.send("POST", path, "application/json", object.to_string())
    }

    /// Sends a strategic merge patch.
    pub fn patch(&self, path: &str, patch: &Value) -> Result<Value> {
        self.send("PATCH", path, "application/strategic-merge-patch+json", patch.to_string())
    }

    /// Deletes an object.
    pub fn delete(&self, path: &str) -> Result<Value> {
        self.send("DELETE", path, "application/json", String::new())
    }

    /// The present objects as `ADDED` events, then their changes, for up to a minute.
    pub fn watch(&self, path: &str) -> Result<impl Iterator<Item = Value> + use<>> {
        let body = self.open(
            "GET",
            &format!("{path}?watch=true&timeoutSeconds=55"),
            "application/json",
            String::new(),
        )?;
        Ok(BufReader::new(body.into_reader())
            .lines()
            .map_while(|line| serde_json::from_str(&line.ok()?).ok()))
    }
}

/// The path of a pod.
pub fn pod_path(pod: &Value) -> String {
    let text = |key: &str| pod["metadata"][key].as_str().unwrap_or_default();
    format!("/api/v1/namespaces/{}/pods/{}", text("namespace"), text("name"))
}
