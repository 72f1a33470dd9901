//! `cri-stand-in SOCKET TASKS NAME VERSION`: a container runtime that reports what the file TASKS
//! says, until standard input closes. It is a process of its own so that a test can stop or
//! kill it.

mod answers;

use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use anyhow::{Result, bail};
use podhold_tests::cri::Task;
use prost::Message;
use tokio::net::UnixListener;
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::http::{Request, Response};
use tonic::codegen::tokio_stream::wrappers::UnixListenerStream;
use tonic::server::Grpc;
use tonic::transport::Server;
use tonic_prost::ProstCodec;
use tower::service_fn;
use tracer_core::node::protobuf::cri;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let arguments: Vec<_> = env::args_os().skip(1).map(PathBuf::from).collect();
    let [socket, tasks, name, release] = &arguments[..] else {
        bail!("usage: cri-stand-in SOCKET TASKS NAME VERSION");
    };
    let connections = UnixListenerStream::new(UnixListener::bind(socket)?);
    let tasks = tasks.clone();
    let version = cri::VersionResponse {
        runtime_name: name.display().to_string(),
        runtime_version: release.display().to_string(),
    };
    let service = service_fn(move |request| {
        let (tasks, version) = (read_tasks(&tasks), version.clone());
        async move {
            Ok::<_, Infallible>(match tasks {
                Ok(tasks) => route(request, &version, &tasks).await,
                Err(error) => Status::internal(error.to_string()).into_http(),
            })
        }
    });
    tokio::select! {
        served = Server::builder().serve_with_incoming(service, connections) => served?,
        _ = tokio::task::spawn_blocking(|| io::read_to_string(io::stdin())) => {}
    }
    Ok(())
}

fn read_tasks(path: &Path) -> Result<Vec<Task>> {
    Ok(serde_json::from_slice(&fs::read(path)?)?)
}

async fn route(
    request: Request<Body>,
    version: &cri::VersionResponse,
    tasks: &[Task],
) -> Response<Body> {
    let (sandboxes, containers): (Vec<_>, Vec<_>) =
        tasks.iter().partition(|task| task.is_sandbox());
    let info_among = |tasks: &[&Task], asked: cri::StatusRequest| {
        let task = tasks.iter().find(|task| task.id == asked.id);
        let task = task.ok_or_else(|| Status::not_found(asked.id))?;
        Ok::<_, Status>(answers::info(task, version, asked.verbose))
    };
    // A list's filter is not read.
    match request.uri().path() {
        cri::VERSION => unary(request, |(): ()| Ok(version.clone())).await,
        cri::LIST_SANDBOXES => {
            let items = || sandboxes.iter().copied().map(answers::sandbox).collect();
            unary(request, |(): ()| Ok(cri::SandboxList { items: items() })).await
        }
        cri::LIST_CONTAINERS => {
            let list = || cri::ContainerList {
                containers: containers.iter().copied().map(answers::container).collect(),
            };
            unary(request, |(): ()| Ok(list())).await
        }
        cri::SANDBOX_STATUS => {
            let status = |info| cri::SandboxStatusResponse { info };
            unary(request, |asked| info_among(&sandboxes, asked).map(status)).await
        }
        cri::CONTAINER_STATUS => {
            let status = |info| cri::ContainerStatusResponse {
                status: Some(cri::ContainerStatus::default()),
                info,
            };
            unary(request, |asked| info_among(&containers, asked).map(status)).await
        }
        other => Status::unimplemented(other).into_http(),
    }
}

async fn unary<Asked, Answer>(
    request: Request<Body>,
    answer: impl Fn(Asked) -> Result<Answer, Status>,
) -> Response<Body>
where
    Asked: Message + Default + 'static,
    Answer: Message + 'static,
{
    let method = service_fn(|request: tonic::Request<Asked>| {
        std::future::ready(answer(request.into_inner()).map(tonic::Response::new))
    });
    Grpc::new(ProstCodec::default())
        .unary(method, request)
        .await
}
