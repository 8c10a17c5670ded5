//! Who may call which port, with what, and with which certificates.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use serde_json::json;
use xtask::cluster::Options;
use xtask::output;
use xtask::spark::PODS;

use crate::web::{account, token_of};
use crate::yard::{Yard, client_pod, eventually, eventually_says, policy, text};

/// A CA and certificates from it, made as certs/README.md says.
struct Authority(tempfile::TempDir);

impl Authority {
    fn openssl(&self, line: &str) {
        output(Command::new("openssl").current_dir(self.0.path()).args(line.split(' '))).unwrap();
    }

    fn new() -> Self {
        let authority = Self(tempfile::tempdir().unwrap());
        authority
            .openssl("req -x509 -newkey rsa:2048 -nodes -keyout ca.key -out ca.crt -subj /CN=ca -days 2");
        authority
    }

    fn issue(&self, file: &str, names: &str) {
        let extensions = std::fs::read_to_string(xtask::repository().join("certs/extensions.cnf")).unwrap();
        std::fs::write(
            self.0.path().join("extensions.cnf"),
            extensions.replace("DNS:sparkyard.sparkyard-system.svc", names),
        )
        .unwrap();
        self.openssl(&format!(
            "req -newkey rsa:2048 -nodes -keyout {file}.key -out {file}.csr -subj /CN=sparkyard"
        ));
        self.openssl(&format!("x509 -req -in {file}.csr -CA ca.crt -CAkey ca.key -CAcreateserial -days 1 -extfile extensions.cnf -out {file}.crt"));
    }

    fn read(&self, file: &str) -> String {
        std::fs::read_to_string(self.0.path().join(file)).unwrap()
    }
}

#[test]
fn own_files_are_reloaded_and_the_peer_port_wants_sparkyards_name() {
    let [first, second] = [(); 2].map(|()| Authority::new());
    [&first, &second].into_iter().for_each(|authority| authority.issue("tls", "IP:127.0.0.1"));
    first.issue("colleague", "DNS:web.example.com");
    let live = tempfile::tempdir().unwrap();
    let path = |file: &str| live.path().join(file).display().to_string();
    let mount = |authority: &Authority| {
        ["tls.crt", "tls.key", "ca.crt"]
            .into_iter()
            .for_each(|file| std::fs::write(path(file), authority.read(file)).unwrap())
    };
    mount(&first);
    let flags = format!(
        "--anonymous-read=false --tls-cert={} --tls-key={} --tls-ca={}",
        path("tls.crt"),
        path("tls.key"),
        path("ca.crt")
    );
    let yard = Yard::with(Options {
        policy: Some(policy("queues: [{name: default}]")),
        flags,
        ..Options::default()
    });
    assert_eq!(yard.ca_bundle(), first.read("ca.crt"));

    let peer = yard.tls_port(yard.replicas()[0].peer);
    let call = json!({"Pod": {}, "NodeNames": ["node-1"]});
    let client = |authority: &Authority, file: &str| {
        let (certificate, key) =
            (authority.read(&format!("{file}.crt")), authority.read(&format!("{file}.key")));
        xtask::api::Api::with_certificate(&peer.url, &yard.ca_bundle(), &certificate, &key).unwrap()
    };
    let as_client =
        |authority: &Authority, file: &str| client(authority, file).post("/extender/filter", &call);
    let unread = client(&first, "tls").get("/api/v1/apps").unwrap_err().to_string();
    assert!(
        unread.starts_with("401: this needs a Kubernetes token"),
        "a certificate names no reader: {unread}"
    );
    assert_eq!(as_client(&first, "tls").unwrap()["NodeNames"], json!(["node-1"]));
    for refused in
        [peer.post("/extender/filter", &call), as_client(&first, "colleague"), as_client(&second, "tls")]
    {
        let error = format!("{:#}", refused.unwrap_err());
        assert!(
            ["alert", "reset", "Broken pipe", "disconnected"].iter().any(|word| error.contains(word)),
            "{error}"
        );
    }

    std::fs::write(path("tls.key"), second.read("tls.key")).unwrap();
    eventually_says("give a matching pair", || yard.log("sparkyard").unwrap());
    assert_eq!(as_client(&first, "tls").unwrap()["NodeNames"], json!(["node-1"]));
    mount(&second);
    eventually(second.read("ca.crt"), || yard.ca_bundle());
    eventually(true, || {
        as_client(&second, "tls").is_ok() && yard.api.post(PODS, &client_pod("job", 1, "default")).is_ok()
    });
    yard.tls_port(yard.replicas()[0].http).get("/healthz").unwrap();
}

/// The answer to a GET over plain HTTP, with a bearer token if there is one. Only 127.0.0.1 is a port-forward's address.
fn plain_get(from: [u8; 4], port: u16, path: &str, token: Option<&str>) -> String {
    let connect = async {
        let socket = tokio::net::TcpSocket::new_v4()?;
        socket.bind((from, 0).into())?;
        socket.connect(([127, 0, 0, 1], port).into()).await?.into_std()
    };
    let mut stream = tokio::runtime::Runtime::new().unwrap().block_on(connect).unwrap();
    stream.set_nonblocking(false).unwrap();
    let header = token.map(|token| format!("Authorization: Bearer {token}\r\n")).unwrap_or_default();
    write!(stream, "GET {path} HTTP/1.1\r\nHost: localhost\r\nX-Forwarded-For: 127.0.0.1\r\n{header}Connection: close\r\n\r\n")
        .unwrap();
    std::io::read_to_string(stream).unwrap()
}

#[test]
fn a_token_is_taken_over_tls_or_from_a_port_forward_and_no_other_way() {
    const ELSEWHERE: [u8; 4] = [127, 0, 0, 6];
    let yard = Yard::with(Options { replicas: 2, nodes: 1, ..Options::default() });
    let (leader, token) = (yard.leader().unwrap(), token_of(&yard, "ann"));
    let token_reviews = || {
        let metrics = text(&yard.api.get("/metrics").unwrap());
        let counts = metrics
            .lines()
            .filter(|line| line.starts_with("apiserver_request_total") && line.contains("tokenreviews"));
        counts.map(str::to_owned).collect::<Vec<_>>()
    };
    let before = token_reviews();
    for port in yard.replicas().iter().map(|ports| ports.http) {
        for (path, form) in [("/api/v1/session", "\"code\":403"), ("/ws/v1/cluster/apps", "RemoteException")]
        {
            let answer = plain_get(ELSEWHERE, port, path, Some(&token));
            for words in ["HTTP/1.1 403", form, "came over plain HTTP", "use https:// on this same port"] {
                assert!(answer.contains(words), "{answer}");
            }
            assert!(plain_get(ELSEWHERE, port, path, None).starts_with("HTTP/1.1 200"));
        }
        for path in ["/healthz", "/readyz", "/metrics"] {
            for token in [None, Some(&*token)] {
                assert!(plain_get(ELSEWHERE, port, path, token).starts_with("HTTP/1.1 200"), "{path}");
            }
        }
    }
    assert_eq!(token_reviews(), before, "a refused token goes no further");

    // A follower's answer is the leader's, which it gets on the peer port.
    for index in [1 - leader, leader] {
        let port = yard.replicas()[index].http;
        let session = yard.tls_port(port).with_token(&token).get("/api/v1/session").unwrap();
        assert_eq!((text(&session["user"]), &session["deciding"]), (account("ann"), &json!(true)));
        assert!(plain_get([127, 0, 0, 1], port, "/api/v1/session", Some(&token)).contains(&account("ann")));
    }
    assert_ne!(token_reviews(), before);
    let metrics = text(&yard.replica(leader).unwrap().get("/metrics").unwrap());
    let forwarded = "sparkyard_request_duration_seconds_count{port=\"peer\",route=\"/api/v1\"} 3\n";
    assert!(metrics.contains(forwarded), "one anonymous call and two with a token: {metrics}");
}

#[test]
fn oversized_and_slow_clients_stall_nobody_and_take_little_memory() {
    let yard = Yard::start(1, "queues: [{name: default}]");
    let ports = yard.replicas()[0];
    let send = |length: usize| {
        let mut stream = TcpStream::connect(("127.0.0.1", ports.extender)).unwrap();
        write!(stream, "POST /extender/filter HTTP/1.1\r\nHost: x\r\nContent-Length: {length}\r\n\r\n{{")
            .unwrap();
        stream
    };
    let status = |mut stream: TcpStream| {
        let mut start = [0; 12];
        stream.read_exact(&mut start).unwrap();
        String::from_utf8_lossy(&start[9..]).into_owned()
    };
    assert_eq!(status(send(1 << 40)), "413");
    let slow_large = [(); 3].map(|()| send(64 << 20));
    let slow_small: Vec<_> = (0..100).map(|_| send(1000)).collect();
    let _silent: Vec<_> =
        (0..300).map(|_| TcpStream::connect(("127.0.0.1", ports.webhook)).unwrap()).collect();

    yard.client_app("job", "default", 1);
    eventually([1], || yard.counts(["job"]));
    assert_eq!(slow_small.into_iter().map(status).collect::<Vec<_>>(), ["408"; 100]);
    let mut large = slow_large.map(status);
    large.sort();
    assert_eq!(large, ["408", "408", "503"], "only two of the largest bodies are read at a time");

    // The largest body that is read, in the form that takes the most memory once parsed.
    let padding = format!("[{}0]", "[0],".repeat((8 << 20) / 4 - 1000));
    let review = format!(
        r#"{{"request":{{"uid":"1","resource":{{"resource":"pods"}},"operation":"CREATE","userInfo":{{}},"object":{padding}}}}}"#
    );
    let refusal = yard
        .tls_port(ports.webhook)
        .send("POST", "/mutate", "application/json", review)
        .unwrap_err()
        .to_string();
    assert!(refusal.starts_with("413: the review has more than"), "{refusal}");
    yard.client_app("after", "default", 1);
    let peak = yard.peak_memory("sparkyard").unwrap() >> 20;
    assert!(peak < 256, "it took {peak} MiB");
}
