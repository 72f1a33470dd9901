//! `cri-stand-in SOCKET TASKS NAME VERSION`: a container runtime that reports what the file TASKS
//! says, until standard input closes. It is a process of its own so that a test can stop or
//! kill it.

mod messages;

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

use messages::{ContainerList, ListRequest, SandboxList, StatusRequest, StatusResponse, Version};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let arguments: Vec<_> = env::args_os().skip(1).map(PathBuf::from).collect();
    let [socket, tasks, name, release] = &arguments[..] else {
        bail!("usage: cri-stand-in SOCKET TASKS NAME VERSION");
    };
    let connections = UnixListenerStream::new(UnixListener::bind(socket)?);
    let tasks = tasks.clone();
    let version = Version {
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

async fn route(request: Request<Body>, version: &Version, tasks: &[Task]) -> Response<Body> {
    let (sandboxes, containers): (Vec<_>, Vec<_>) =
        tasks.iter().partition(|task| task.is_sandbox());
    let status_among = |tasks: &[&Task], asked: StatusRequest| {
        let task = tasks.iter().find(|task| task.id == asked.id);
        let task = task.ok_or_else(|| Status::not_found(asked.id))?;
        Ok(StatusResponse::new(task, version, asked.verbose))
    };
    match request
        .uri()
        .path()
        .strip_prefix("/runtime.v1.RuntimeService/")
    {
        Some("Version") => unary(request, |(): ()| Ok(version.clone())).await,
        Some("ListPodSandbox") => {
            let items = || sandboxes.iter().copied().map(Into::into).collect();
            unary(request, |_: ListRequest| Ok(SandboxList { items: items() })).await
        }
        Some("ListContainers") => {
            let list = || ContainerList {
                containers: containers.iter().copied().map(Into::into).collect(),
            };
            unary(request, |_: ListRequest| Ok(list())).await
        }
        Some("PodSandboxStatus") => unary(request, |asked| status_among(&sandboxes, asked)).await,
        Some("ContainerStatus") => unary(request, |asked| status_among(&containers, asked)).await,
        _ => Status::unimplemented(request.uri().path()).into_http(),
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
