//! `record`: the records of a load run, in a file.

mod file;
mod progress;

use std::ffi::OsString;
use std::io;
use std::process::{Command, ExitStatus};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tokio::time::{Instant, timeout};
use tracer_core::model::Name;

use self::file::RecordingFile;
use self::progress::Progress;
use crate::cli::{NodeArgs, RecordArgs};
use crate::exit::Exit;
use crate::output::{Format, Output};
use crate::platform::{self, Interrupts, Job};
use crate::session::{Session, Use};

const TICK: Duration = Duration::from_millis(100);
/// How long after `kubectl delete --wait=false` the node may still show nothing of it.
const DELETION_LAG: Duration = Duration::from_secs(2);
/// Long enough for kubelet's first retries. After them a stuck pod would only hold up the end.
const WAIT_FOR_BLOCKED: Duration = Duration::from_secs(10);
/// Between asking the command to stop and killing it.
const COMMAND_GRACE: Duration = Duration::from_secs(5);

struct Recorder {
    session: Session,
    file: RecordingFile,
    progress: Progress,
    interrupts: Interrupts,
}

#[derive(PartialEq)]
enum Tick {
    Passed,
    Interrupted,
}

pub async fn run(args: &RecordArgs, node: &NodeArgs, out: &mut Output) -> Result<Exit> {
    let interrupts = Interrupts::listen()?;
    let mut session = Session::open(node, Use::Live { calls: args.calls }).await?;
    if !args.calls {
        session.engine.record_failures();
    }
    let mut recorder = Recorder {
        session,
        file: RecordingFile::create(&args.file)?,
        progress: Progress::new(args),
        interrupts,
    };
    recorder.write_records()?;
    recorder.progress.announce(recorder.session.node.name());

    let is_output_taken = recorder.file.is_standard_output() || out.format() == Format::Json;
    let mut job = start(&args.command, is_output_taken)?;
    platform::leave_working_directory();
    let status = recorder.follow(job.as_mut(), args.duration).await?;
    if let Some(job) = job.as_mut().filter(|_| status.is_none()) {
        recorder.stop(job).await?;
    }
    let lag = job.map_or(Duration::ZERO, |_| DELETION_LAG);
    recorder.drain(lag, args.drain).await?;
    recorder.close(out).await?;

    match status.filter(|status| !status.success()) {
        Some(status) => bail!("the command failed ({status}), and the recording is kept"),
        None => Ok(Exit::Clear),
    }
}

fn start(words: &[OsString], is_output_taken: bool) -> Result<Option<Job>> {
    let Some((program, arguments)) = words.split_first() else {
        return Ok(None);
    };
    let mut command = Command::new(program);
    command.args(arguments);
    if is_output_taken {
        command.stdout(io::stderr());
    }
    let name = Name::new(program.as_encoded_bytes());
    let job = Job::start(command).with_context(|| format!("cannot start the command {name}"))?;
    Ok(Some(job))
}

impl Recorder {
    /// Records until the run ends. Gives the command's status if it was that which ended it.
    async fn follow(
        &mut self,
        mut job: Option<&mut Job>,
        duration: Option<Duration>,
    ) -> Result<Option<ExitStatus>> {
        let began = Instant::now();
        while duration.is_none_or(|duration| began.elapsed() < duration)
            && self.tick().await? == Tick::Passed
        {
            if let Some(status) = job.as_mut().map(|job| job.status()).transpose()?.flatten() {
                return Ok(Some(status));
            }
        }
        Ok(None)
    }

    async fn stop(&mut self, job: &mut Job) -> Result<()> {
        self.progress.say("stopping the command");
        job.ask_to_stop();
        self.follow(Some(job), Some(COMMAND_GRACE)).await.map(drop)
    }

    /// Waits for the teardowns under way, and for those that begin within `lag`.
    async fn drain(&mut self, lag: Duration, limit: Duration) -> Result<()> {
        let began = Instant::now();
        let mut has_said = false;
        while began.elapsed() < limit && self.tick().await? == Tick::Passed {
            let under_way = self.session.engine.under_way();
            let awaited = if began.elapsed() < WAIT_FOR_BLOCKED {
                under_way.all
            } else {
                under_way.all - under_way.blocked
            };
            if awaited == 0 && began.elapsed() >= lag {
                break;
            }
            if awaited > 0 && !std::mem::replace(&mut has_said, true) {
                self.progress.say_waiting(awaited, limit);
            }
        }
        Ok(())
    }

    async fn tick(&mut self) -> Result<Tick> {
        let Self {
            session,
            file,
            progress,
            interrupts,
        } = self;
        let record = async {
            loop {
                let records = session.next_records().await;
                progress.count(&records);
                if let Err(error) = file.write(&records) {
                    break error;
                }
            }
        };
        let tick = tokio::select! {
            biased;
            () = interrupts.next() => Tick::Interrupted,
            failure = timeout(TICK, record) => match failure {
                Ok(error) => return Err(error),
                Err(_) => Tick::Passed,
            },
        };
        self.progress.show(self.session.engine.under_way().all);
        Ok(tick)
    }

    fn write_records(&mut self) -> Result<()> {
        let records = self.session.engine.take_records();
        self.progress.count(&records);
        self.file.write(&records)
    }

    async fn close(mut self, out: &mut Output) -> Result<()> {
        let records = self.session.close().await;
        self.progress.count(&records);
        self.file.write(&records)?;
        let is_output_taken = self.file.is_standard_output();
        self.file.finish()?;
        let summary = self.progress.summary();
        if is_output_taken {
            self.progress.say(summary.to_string().trim_end());
            return Ok(());
        }
        self.progress.clear();
        match out.result(&summary, &summary) {
            // The command's failure must not be lost with the reader.
            Err(error) if crate::output::is_reader_gone(&error) => Ok(()),
            written => written,
        }
    }
}
