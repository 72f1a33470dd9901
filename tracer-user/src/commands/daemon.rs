//! `daemon`: `watch`, always on, for whoever asks.

use crate::cli::{DaemonArgs, NodeArgs};
use crate::daemon::Daemon;
use crate::exit::Exit;
use crate::platform::{Interrupts, Service};

pub async fn run(args: &DaemonArgs, node: &NodeArgs) -> anyhow::Result<Exit> {
    let mut interrupts = Interrupts::listen()?;
    let service = Service::join(&args.state_dir).await;
    let outcome = async {
        let daemon = Daemon::start(args, node).await?;
        service.report_running();
        let stop = async {
            tokio::select! {
                () = interrupts.next() => {}
                () = service.stop_request() => {}
            }
        };
        daemon.run(stop).await;
        Ok(())
    };
    let outcome = outcome.await;
    service.report_stopped(&outcome);
    outcome.map(|()| Exit::Clear)
}
