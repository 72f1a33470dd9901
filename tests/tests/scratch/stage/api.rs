//! A stand-in API server on loopback, over plain HTTP. It lists and watches one node's pods,
//! takes Events, and has whatever other objects a test gives it.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread;

use podhold_tests::Json;
use serde_json::{Value, json};

use super::{Node, Pod, PodObject, make_file};

pub const NODE_NAME: &str = "scratch-node";
/// The collections that are empty, and not absent, unless a test fills them.
const COLLECTIONS: [&str; 3] = [
    "webhookconfigurations",
    "/persistentvolumes",
    "/endpointslices",
];

pub struct Api {
    address: SocketAddr,
    shared: Arc<Shared>,
}

#[derive(Clone, Debug)]
pub struct ApiRequest {
    pub method: String,
    pub path: String,
    pub query: BTreeMap<String, String>,
    pub token: Option<String>,
    pub body: Value,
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
    /// The status and the body for each path that ends so.
    answers: BTreeMap<String, (u16, Value)>,
    requests: Vec<ApiRequest>,
    is_down: bool,
    closed: bool,
}

impl Api {
    pub fn start(node: &mut Node, pods: impl IntoIterator<Item = PodObject>) -> Self {
        let listener = Self::silent(node);
        let api = Self {
            address: listener.local_addr().unwrap(),
            shared: Arc::default(),
        };
        api.answer(&format!("/nodes/{NODE_NAME}"), 200, json!({"kind": "Node"}));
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
        let kubeconfig = kubeconfig(listener.local_addr().unwrap(), json!({}));
        let kubeconfig = make_file(node.scratch.join("kubeconfig"), kubeconfig);
        node.podhold.set("--kubeconfig", kubeconfig);
        node.podhold.set("--node-name", NODE_NAME);
        listener
    }

    /// A kubeconfig for this server, with the credentials of `user`.
    pub fn kubeconfig(&self, user: Value) -> String {
        kubeconfig(self.address, user)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.shared.state.lock().unwrap()
    }

    /// Gives this answer to every request whose path ends in `path`.
    pub fn answer(&self, path: &str, status: u16, body: Value) {
        self.state().answers.insert(path.into(), (status, body));
    }

    pub fn refuse(&self, path: &str) {
        let (status, body) = failure(403, "RBAC does not allow it");
        self.answer(path, status, body);
    }

    /// While it is down, it ends every watch and answers 503.
    pub fn set_down(&self, is_down: bool) {
        self.state().is_down = is_down;
        self.shared.changed.notify_all();
    }

    /// The requests so far whose path has `part` in it.
    pub fn requests(&self, part: &str) -> Vec<ApiRequest> {
        let mut requests = self.state().requests.clone();
        requests.retain(|request| request.path.contains(part));
        requests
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

fn kubeconfig(server: SocketAddr, user: Value) -> String {
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "scratch",
        "contexts": [{"name": "scratch", "context": {"cluster": "scratch", "user": "scratch"}}],
        "clusters": [{"name": "scratch", "cluster": {"server": format!("http://{server}")}}],
        "users": [{"name": "scratch", "user": user}],
    });
    kubeconfig.to_string()
}

fn failure(code: u16, message: &str) -> (u16, Value) {
    (
        code,
        json!({"kind": "Status", "status": "Failure", "code": code, "message": message}),
    )
}

impl ApiRequest {
    fn read(client: &TcpStream) -> Option<Self> {
        let mut reader = BufReader::new(client);
        let lines = reader.by_ref().lines().map_while(Result::ok);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let header = |name| head.iter().find_map(|line| line.strip_prefix(name));
        let mut body = vec![0; header("content-length: ").map_or(Some(0), |it| it.parse().ok())?];
        reader.read_exact(&mut body).ok()?;
        let mut words = head.first()?.split(' ');
        let (method, target) = (words.next()?, words.next()?);
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let pairs = query.split('&').filter_map(|pair| pair.split_once('='));
        Some(Self {
            method: method.into(),
            path: path.into(),
            query: pairs
                .map(|(name, value)| (name.into(), value.replace("%3D", "=")))
                .collect(),
            token: header("authorization: Bearer ").map(Into::into),
            body: serde_json::from_slice(&body).unwrap_or_default(),
        })
    }

    /// A node's own credentials allow no other list of pods.
    fn is_for_this_nodes_pods(&self) -> bool {
        self.path == "/api/v1/pods"
            && self.query.get("fieldSelector") == Some(&format!("spec.nodeName={NODE_NAME}"))
    }
}

impl State {
    fn answer(&self, request: &ApiRequest) -> (u16, Value) {
        let path = &request.path;
        let given = self.answers.iter().find(|(end, _)| path.ends_with(*end));
        let list = |items: Vec<&Value>| {
            let metadata = json!({"resourceVersion": self.events.len().to_string()});
            (200, json!({"metadata": metadata, "items": items}))
        };
        if self.is_down {
            failure(503, "etcd has no leader")
        } else if let Some((_, answer)) = given {
            answer.clone()
        } else if request.is_for_this_nodes_pods() {
            list(self.pods.values().collect())
        } else if path.ends_with("/pods") {
            failure(403, "only this node's pods may be listed")
        } else if request.method == "POST" && path.ends_with("/events") {
            (201, request.body.clone())
        } else if COLLECTIONS.iter().any(|end| path.ends_with(end)) {
            list(Vec::new())
        } else {
            failure(404, "not found")
        }
    }
}

impl Shared {
    fn serve(&self, mut client: TcpStream) -> io::Result<()> {
        let request = ApiRequest::read(&client).ok_or(io::ErrorKind::InvalidData)?;
        let mut state = self.state.lock().unwrap();
        state.requests.push(request.clone());
        let (status, body) = state.answer(&request);
        write!(
            client,
            "HTTP/1.1 {status} \r\nContent-Type: application/json\r\nConnection: close\r\n\r\n"
        )?;
        if status != 200 || !request.query.contains_key("watch") {
            return client.write_all(body.to_string().as_bytes());
        }
        let since = request.query.get("resourceVersion");
        let mut sent = since.and_then(|version| version.parse().ok()).unwrap_or(0);
        while !state.closed && !state.is_down {
            for event in &state.events[sent..] {
                client.write_all(format!("{event}\n").as_bytes())?;
            }
            sent = state.events.len();
            state = self.changed.wait(state).unwrap();
        }
        Ok(())
    }
}
