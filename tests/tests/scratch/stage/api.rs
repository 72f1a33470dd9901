//! A stand-in API server on loopback, which lists and watches one node's pods over plain HTTP.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;

use podhold_tests::Json;
use serde_json::{Value, json};

use super::{Node, Pod, PodObject, make_file};

pub(super) const NODE_NAME: &str = "scratch-node";

pub struct Api {
    address: SocketAddr,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    pods: BTreeMap<String, Value>,
    /// A resource version is the length that this had at the time.
    events: Vec<Value>,
    closed: bool,
}

impl Api {
    pub fn start(node: &mut Node, pods: impl IntoIterator<Item = PodObject>) -> Self {
        let listener = Self::silent(node);
        let api = Self {
            address: listener.local_addr().unwrap(),
            shared: Arc::default(),
        };
        pods.into_iter().for_each(|pod| api.put(pod));
        let shared = Arc::clone(&api.shared);
        thread::spawn(move || {
            for client in listener.incoming().map_while(Result::ok) {
                if shared.state.lock().unwrap().closed {
                    return;
                }
                let shared = Arc::clone(&shared);
                // An error only means that the client has gone.
                thread::spawn(move || shared.serve(client));
            }
        });
        api
    }

    /// Points podhold at a port that takes connections and never answers.
    pub fn silent(node: &mut Node) -> TcpListener {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = format!("http://{}", listener.local_addr().unwrap());
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "scratch",
            "contexts": [{"name": "scratch", "context": {"cluster": "scratch", "user": "scratch"}}],
            "clusters": [{"name": "scratch", "cluster": {"server": server}}],
            "users": [{"name": "scratch", "user": {}}],
        });
        let kubeconfig = make_file(node.scratch.join("kubeconfig"), kubeconfig.to_string());
        node.podhold.set("--kubeconfig", kubeconfig);
        node.podhold.set("--node-name", NODE_NAME);
        listener
    }

    /// Adds or replaces a pod.
    pub fn put(&self, PodObject(mut pod): PodObject) {
        let mut state = self.shared.state.lock().unwrap();
        pod["metadata"]["resourceVersion"] = json!((state.events.len() + 1).to_string());
        let known = state
            .pods
            .insert(pod["metadata"]["uid"].text().into(), pod.clone());
        let change = if known.is_some() { "MODIFIED" } else { "ADDED" };
        state.events.push(json!({"type": change, "object": pod}));
        self.shared.changed.notify_all();
    }

    pub fn remove(&self, pod: &Pod) {
        let mut state = self.shared.state.lock().unwrap();
        let mut pod = state.pods.remove(&pod.uid).unwrap();
        pod["metadata"]["resourceVersion"] = json!((state.events.len() + 1).to_string());
        state.events.push(json!({"type": "DELETED", "object": pod}));
        self.shared.changed.notify_all();
    }
}

impl Drop for Api {
    fn drop(&mut self) {
        self.shared.state.lock().unwrap().closed = true;
        self.shared.changed.notify_all();
        // Wakes the accepting thread, if it is still there.
        let _ = TcpStream::connect(self.address);
    }
}

impl Shared {
    fn serve(&self, mut client: TcpStream) -> io::Result<()> {
        let lines = BufReader::new(&client).lines().map_while(Result::ok);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let request = head.first().ok_or(io::ErrorKind::UnexpectedEof)?;
        let parameter = |name: &str| {
            let mut pairs = request
                .split(['?', '&', ' '])
                .filter_map(|pair| pair.split_once('='));
            pairs.find_map(|(key, value)| (key == name).then(|| value.replace("%3D", "=")))
        };
        if request.starts_with(&format!("GET /api/v1/nodes/{NODE_NAME}?")) {
            return write!(client, "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n{{}}");
        }
        // What a node's own credentials allow, and all that podhold should need.
        let allowed = request.starts_with("GET /api/v1/pods?")
            && parameter("fieldSelector") == Some(format!("spec.nodeName={NODE_NAME}"));
        if !allowed {
            return write!(
                client,
                "HTTP/1.1 403 Forbidden\r\nConnection: close\r\n\r\n"
            );
        }
        write!(
            client,
            "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nConnection: close\r\n\r\n"
        )?;
        if parameter("watch").is_some() {
            let since = parameter("resourceVersion").and_then(|version| version.parse().ok());
            self.stream_events(client, since.unwrap_or(0))
        } else {
            client.write_all(self.list().to_string().as_bytes())
        }
    }

    fn list(&self) -> Value {
        let state = self.state.lock().unwrap();
        json!({
            "apiVersion": "v1",
            "kind": "PodList",
            "metadata": {"resourceVersion": state.events.len().to_string()},
            "items": state.pods.values().collect::<Vec<_>>(),
        })
    }

    fn stream_events(&self, mut client: TcpStream, mut sent: usize) -> io::Result<()> {
        let mut state = self.state.lock().unwrap();
        while !state.closed {
            for event in &state.events[sent..] {
                client.write_all(format!("{event}\n").as_bytes())?;
            }
            sent = state.events.len();
            state = self.changed.wait(state).unwrap();
        }
        Ok(())
    }
}
