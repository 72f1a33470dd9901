//! `registrar-stand-in SOCKET NAME ENDPOINT`: the sidecar that tells kubelet where a CSI driver
//! listens, as node-driver-registrar does. It knows nothing of whether the driver does.

use std::convert::Infallible;
use std::{env, future, io};

use anyhow::{Result, bail};
use tokio::net::UnixListener;
use tonic::body::Body;
use tonic::codegen::http::Request;
use tonic::codegen::tokio_stream::wrappers::UnixListenerStream;
use tonic::server::Grpc;
use tonic::transport::Server;
use tonic::{Response, Status};
use tonic_prost::ProstCodec;
use tower::service_fn;
use tracer_core::node::protobuf::registration::{GET_INFO, PluginInfo};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let Ok([socket, name, endpoint]) = <[_; 3]>::try_from(Vec::from_iter(env::args().skip(1)))
    else {
        bail!("usage: registrar-stand-in SOCKET NAME ENDPOINT");
    };
    let info = PluginInfo {
        kind: "CSIPlugin".to_owned(),
        name,
        endpoint,
        supported_versions: Vec::new(),
    };
    let service = service_fn(move |call: Request<Body>| {
        let answer = match call.uri().path() {
            GET_INFO => Ok(info.clone()),
            other => Err(Status::unimplemented(other)),
        };
        let method = service_fn(move |_: tonic::Request<()>| {
            future::ready(answer.clone().map(Response::new))
        });
        async { Ok::<_, Infallible>(Grpc::new(ProstCodec::default()).unary(method, call).await) }
    });
    let connections = UnixListenerStream::new(UnixListener::bind(socket)?);
    tokio::select! {
        served = Server::builder().serve_with_incoming(service, connections) => served?,
        _ = tokio::task::spawn_blocking(|| io::read_to_string(io::stdin())) => {}
    }
    Ok(())
}
