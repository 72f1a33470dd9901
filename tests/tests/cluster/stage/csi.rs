//! A CSI driver that registers with kubelet, and gives each inline volume a tmpfs.

use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::thread::{self, JoinHandle};
use std::{fs, future, io};

use podhold_tests::eventually;
use rustix::mount::{MountFlags, UnmountFlags, mount, unmount};
use serde_json::{Value, json};
use tokio::net::UnixListener;
use tokio::runtime::Builder;
use tokio::sync::oneshot;
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::http;
use tonic::codegen::tokio_stream::wrappers::UnixListenerStream;
use tonic::server::Grpc;
use tonic::transport::Server;
use tonic_prost::ProstCodec;
use tower::service_fn;
use xtask::lab::layout::NODE_NAME;

use super::node::{self, KUBELET_ROOT};

/// What a driver does when it is asked for a volume.
#[derive(Clone, Copy)]
pub enum Mounting {
    Works,
    Hangs,
}

/// Dropping it leaves its sockets behind, as a crash does.
pub struct CsiDriver {
    name: &'static str,
    stop: Option<oneshot::Sender<()>>,
    server: Option<JoinHandle<()>>,
}

impl CsiDriver {
    /// Tells the API server that the driver serves inline volumes, and starts it.
    pub fn install(name: &'static str, mounting: Mounting) -> Self {
        node::create(&json!({
            "apiVersion": "storage.k8s.io/v1",
            "kind": "CSIDriver",
            "metadata": {"name": name},
            "spec": {"attachRequired": false, "volumeLifecycleModes": ["Ephemeral"]},
        }));
        Self::start(name, mounting)
    }

    pub fn start(name: &'static str, mounting: Mounting) -> Self {
        let (stop, stopped) = oneshot::channel();
        let server = thread::spawn(move || {
            Builder::new_current_thread()
                .enable_all()
                .build()
                .unwrap()
                .block_on(async {
                    tokio::select! {
                        () = serve(name, mounting, endpoint(name)) => {}
                        () = serve(name, mounting, registration_socket(name)) => {}
                        _ = stopped => {}
                    }
                });
        });
        eventually("kubelet to register the driver", || {
            let drivers = node::kubectl(&["get", "csinodes", "--output=jsonpath={..drivers}"]);
            drivers.contains(name).then_some(())
        });
        Self {
            name,
            stop: Some(stop),
            server: Some(server),
        }
    }

    /// The source of a volume that this driver serves.
    pub fn volume(&self) -> Value {
        json!({"csi": {"driver": self.name}})
    }
}

impl Drop for CsiDriver {
    fn drop(&mut self) {
        drop(self.stop.take());
        if let Some(server) = self.server.take() {
            server.join().ok();
        }
    }
}

fn endpoint(name: &str) -> PathBuf {
    node::make_dir(Path::new(KUBELET_ROOT).join("plugins").join(name)).join("csi.sock")
}

/// kubelet sends this path, percent-encoded, as the HTTP authority. Our HTTP library accepts a
/// percent sign there only before an `@`.
fn registration_socket(name: &str) -> PathBuf {
    Path::new(KUBELET_ROOT).join(format!("plugins_registry/{name}@reg.sock"))
}

/// What the driver needs of any request.
#[derive(Clone, PartialEq, prost::Message)]
struct Request {
    /// Bytes, because this field is a map in a publish request.
    #[prost(bytes = "vec", tag = "2")]
    unpublish_path: Vec<u8>,
    #[prost(string, tag = "4")]
    publish_path: String,
}

/// kubelet's `PluginInfo`. CSI's `NodeGetInfoResponse` is its first field alone, and every other
/// answer is empty.
#[derive(Clone, PartialEq, prost::Message)]
struct Answer {
    #[prost(string, tag = "1")]
    plugin_type_or_node_id: String,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(string, tag = "3")]
    endpoint: String,
    #[prost(string, repeated, tag = "4")]
    supported_versions: Vec<String>,
}

async fn serve(name: &'static str, mounting: Mounting, socket: PathBuf) {
    // The one that an earlier instance left, if any.
    fs::remove_file(&socket).ok();
    let connections = UnixListenerStream::new(UnixListener::bind(socket).unwrap());
    let service = service_fn(move |call: http::Request<Body>| async move {
        let path = call.uri().path().to_owned();
        if matches!(mounting, Mounting::Hangs) && path.ends_with("/NodePublishVolume") {
            future::pending::<()>().await;
        }
        let handler = service_fn(|request: tonic::Request<Request>| {
            let method = path.rsplit('/').next().unwrap_or_default();
            let answer = answer(name, method, request.into_inner());
            future::ready(answer.map(tonic::Response::new).map_err(Status::from))
        });
        Ok::<_, Infallible>(Grpc::new(ProstCodec::default()).unary(handler, call).await)
    });
    Server::builder()
        .serve_with_incoming(service, connections)
        .await
        .unwrap();
}

fn answer(name: &str, method: &str, request: Request) -> io::Result<Answer> {
    let mut answer = Answer::default();
    match method {
        "GetInfo" => {
            answer.plugin_type_or_node_id = "CSIPlugin".to_owned();
            answer.name = name.to_owned();
            answer.endpoint = endpoint(name).display().to_string();
            answer.supported_versions = vec!["1.0.0".to_owned()];
        }
        "NodeGetInfo" => answer.plugin_type_or_node_id = NODE_NAME.to_owned(),
        "NodePublishVolume" => {
            let target = request.publish_path;
            // kubelet calls again whenever it syncs the pod.
            if fs::create_dir(&target).is_ok() {
                mount("tmpfs", target, "tmpfs", MountFlags::empty(), None)?;
            }
        }
        "NodeUnpublishVolume" => {
            let target = String::from_utf8_lossy(&request.unpublish_path).into_owned();
            // kubelet also asks this after a publish that it never had an answer to.
            if Path::new(&target).exists() {
                unmount(&target, UnmountFlags::empty())?;
                fs::remove_dir(target)?;
            }
        }
        _ => {}
    }
    Ok(answer)
}
