//! How the daemon reports to the system's service manager.

#[cfg(unix)]
pub use self::unix::Service;
#[cfg(windows)]
pub use self::windows::Service;

#[cfg(unix)]
mod unix {
    use std::env;
    use std::os::linux::net::SocketAddrExt;
    use std::os::unix::ffi::OsStrExt;
    use std::os::unix::net::{SocketAddr, UnixDatagram};
    use std::path::Path;

    /// systemd stops a service by a signal, and only wants to hear when it is up.
    pub struct Service;

    impl Service {
        pub async fn join(_state_dir: &Path) -> Self {
            Self
        }

        pub fn report_running(&self) {
            let Some(socket) = env::var_os("NOTIFY_SOCKET") else {
                return;
            };
            let address = match socket.as_bytes() {
                [b'@', name @ ..] => SocketAddr::from_abstract_name(name),
                _ => SocketAddr::from_pathname(&socket),
            };
            let sent =
                address.and_then(|to| UnixDatagram::unbound()?.send_to_addr(b"READY=1", &to));
            if let Err(error) = sent {
                tracing::warn!("cannot tell systemd that the daemon is up: {error}");
            }
        }

        pub async fn stop_request(&self) {
            std::future::pending().await
        }

        pub fn report_stopped(self, _outcome: &anyhow::Result<()>) {}
    }
}

#[cfg(windows)]
mod windows {
    use std::ffi::OsString;
    use std::fs::{self, File};
    use std::os::windows::io::IntoRawHandle;
    use std::path::Path;
    use std::sync::OnceLock;
    use std::thread;
    use std::time::Duration;

    use tokio::sync::Notify;
    use windows_service::service::{
        ServiceControl, ServiceControlAccept, ServiceExitCode, ServiceState, ServiceStatus,
        ServiceType,
    };
    use windows_service::service_control_handler::{
        self, ServiceControlHandlerResult, ServiceStatusHandle,
    };
    use windows_service::{define_windows_service, service_dispatcher};
    use windows_sys::Win32::System::Console::{STD_ERROR_HANDLE, SetStdHandle};

    use crate::platform::create_private_directory;

    const MAX_LOG_BYTES: u64 = 1 << 20;
    /// From a console, the service manager says no at once.
    const TIMEOUT: Duration = Duration::from_secs(3);

    // The service manager's callback takes no context.
    static HANDLE: OnceLock<ServiceStatusHandle> = OnceLock::new();
    static DECIDED: Notify = Notify::const_new();
    static STOP: Notify = Notify::const_new();

    define_windows_service!(entry, register);

    fn register(arguments: Vec<OsString>) {
        let name = arguments.into_iter().next().unwrap_or_default();
        let handle = service_control_handler::register(name, |control| match control {
            ServiceControl::Stop | ServiceControl::Shutdown => {
                report(ServiceState::StopPending, ServiceExitCode::NO_ERROR);
                STOP.notify_one();
                ServiceControlHandlerResult::NoError
            }
            ServiceControl::Interrogate => ServiceControlHandlerResult::NoError,
            _ => ServiceControlHandlerResult::NotImplemented,
        });
        if let Ok(handle) = handle {
            let _ = HANDLE.set(handle);
        }
        DECIDED.notify_one();
    }

    fn report(state: ServiceState, exit_code: ServiceExitCode) {
        let Some(handle) = HANDLE.get() else { return };
        let (controls_accepted, wait_seconds) = match state {
            ServiceState::Running => (
                ServiceControlAccept::STOP | ServiceControlAccept::SHUTDOWN,
                0,
            ),
            ServiceState::Stopped => (ServiceControlAccept::empty(), 0),
            _ => (ServiceControlAccept::empty(), 30),
        };
        let _ = handle.set_service_status(ServiceStatus {
            service_type: ServiceType::OWN_PROCESS,
            current_state: state,
            controls_accepted,
            exit_code,
            checkpoint: 0,
            wait_hint: Duration::from_secs(wait_seconds),
            process_id: None,
        });
    }

    /// A service has no standard error, so its log goes beside its history.
    fn log_to_file(state_dir: &Path) -> std::io::Result<()> {
        create_private_directory(state_dir)?;
        let path = state_dir.join("daemon.log");
        if fs::metadata(&path).is_ok_and(|log| log.len() > MAX_LOG_BYTES) {
            fs::rename(&path, path.with_extension("old.log"))?;
        }
        let log = File::options().append(true).create(true).open(path)?;
        // SAFETY: the handle is open, and is given up for as long as the process lives.
        unsafe { SetStdHandle(STD_ERROR_HANDLE, log.into_raw_handle()) };
        Ok(())
    }

    /// It does nothing unless the service manager has started this process.
    pub struct Service;

    impl Service {
        pub async fn join(state_dir: &Path) -> Self {
            thread::spawn(|| {
                // A service that has its process to itself may go by any name.
                let _ = service_dispatcher::start("podhold", entry);
                DECIDED.notify_one();
            });
            let _ = tokio::time::timeout(TIMEOUT, DECIDED.notified()).await;
            if HANDLE.get().is_some() {
                report(ServiceState::StartPending, ServiceExitCode::NO_ERROR);
                let _ = log_to_file(state_dir);
            }
            Self
        }

        pub fn report_running(&self) {
            report(ServiceState::Running, ServiceExitCode::NO_ERROR);
        }

        pub async fn stop_request(&self) {
            STOP.notified().await;
        }

        /// The service manager may end the process from here on, so a failure is logged first.
        pub fn report_stopped(self, outcome: &anyhow::Result<()>) {
            let code = match outcome {
                Ok(()) => ServiceExitCode::NO_ERROR,
                Err(error) => {
                    if HANDLE.get().is_some() {
                        tracing::error!("{error:#}");
                    }
                    ServiceExitCode::ServiceSpecific(2)
                }
            };
            report(ServiceState::Stopped, code);
        }
    }
}
