//! What a bundle is made from: that of the whole node, or that of one pod without other tenants.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result};
use flate2::read::GzDecoder;
use jiff::Timestamp;
use serde_json::json;
use tracer_core::model::record::SCHEMA;
use tracer_core::model::{
    ContainerId, LogQuote, PodRef, PodUid, Report, ResourceRef, State, Verdict,
};
use tracer_core::node::os::Os;
use tracer_diagnosis::{Engine, Narrowed, Snapshot, TenantFilter};
use tracer_report::history::remove_step;
use tracing::warn;

use super::subject::Subject;
use crate::daemon::client::Client;
use crate::daemon::stuck_snapshots;

pub struct Evidence {
    pub verdicts: Report<Verdict>,
    /// When the verdicts held.
    pub time: Timestamp,
    pub snapshot: Option<Snapshot>,
    /// Those whose log lines are wanted.
    pub pods: Vec<PodRef>,
    pub containers: Vec<ContainerId>,
    pub logged_errors: Vec<LogQuote>,
    pub volumes: Vec<ResourceRef>,
    /// For all that is added to a pod's evidence.
    pub filter: Option<TenantFilter>,
}

/// Where the daemon's snapshots of stuck pods are.
pub struct Kept<'a> {
    pub daemon: Option<&'a Client>,
    pub state_dir: &'a Path,
}

impl Evidence {
    pub fn of_node(mut engine: Engine) -> Result<Self> {
        let verdicts = engine.verdicts();
        let pods = Vec::from_iter(verdicts.pods.iter().map(|it| it.status.pod.clone()));
        let containers = pods.iter().flat_map(|pod| engine.container_ids(&pod.uid));
        Ok(Self {
            verdicts,
            time: engine.now(),
            containers: containers.collect(),
            pods,
            logged_errors: engine.logged_errors(None),
            volumes: engine.csi_volumes(None),
            snapshot: Some(take_snapshot(&mut engine)?),
            filter: None,
        })
    }

    /// The present counts while the pod is being torn down, and after that the time that it was stuck.
    pub async fn of_pod(subject: &Subject, mut engine: Engine, kept: Kept<'_>) -> Result<Self> {
        let mut filter = TenantFilter::new(Os::of(&engine.roots().kubelet), &subject.pods);
        let mut verdicts = engine.verdicts().pods.into_iter();
        let present = verdicts.find(|verdict| subject.has(&verdict.status.pod.uid));
        let is_under_way = |it: &Verdict| it.is_blocked() || it.status.state == State::TearingDown;
        let earlier = match present.as_ref().is_some_and(is_under_way) {
            true => None,
            false => kept.latest(&subject.pods).await,
        };
        let now = take_snapshot(&mut engine)?;
        let mut evidence = Self::of_gone(&subject.pods, engine.now())?;
        match (earlier, present) {
            (Some((uid, snapshot, replayed)), _) => {
                evidence.narrow(&mut filter, &snapshot, &replayed, &uid)?;
                evidence.mark_as_past();
                filter.note_neighbours(&now, &engine)?;
            }
            (None, Some(verdict)) => {
                let uid = verdict.status.pod.uid;
                drop(engine);
                evidence.narrow(&mut filter, &now, &now.replay_for(&uid)?, &uid)?;
            }
            (None, None) => filter.note_neighbours(&now, &engine)?,
        }
        evidence.filter = Some(filter);
        Ok(evidence)
    }

    fn of_gone(pods: &[PodRef], time: Timestamp) -> Result<Self> {
        let mut verdict = json!(pods.last());
        verdict["state"] = json!(State::Done);
        let note = "The pod has gone, and no daemon has kept a snapshot of it";
        let report = json!({"schema": SCHEMA, "pods": [verdict], "notes": [note]});
        Ok(Self {
            verdicts: serde_json::from_value(report).context("its UID or name cannot be read")?,
            time,
            snapshot: None,
            pods: pods.to_vec(),
            containers: Vec::new(),
            logged_errors: Vec::new(),
            volumes: Vec::new(),
            filter: None,
        })
    }

    fn narrow(
        &mut self,
        filter: &mut TenantFilter,
        whole: &Snapshot,
        replayed: &Engine,
        uid: &PodUid,
    ) -> Result<()> {
        let Narrowed { verdict, snapshot } = filter.narrow(whole, replayed, uid)?;
        let own = BTreeSet::from([uid.clone()]);
        (self.verdicts, self.snapshot, self.time) = (verdict, snapshot, replayed.now());
        self.containers = replayed.container_ids(uid);
        self.logged_errors = replayed.logged_errors(Some(&own));
        self.volumes = replayed.csi_volumes(Some(&own));
        if self.snapshot.is_none() {
            let note = "The snapshot is left out, since it gives another verdict without the other \
                        pods' names. A bundle of the whole node has one";
            self.verdicts.notes.push(note.to_owned());
        }
        Ok(())
    }

    fn mark_as_past(&mut self) {
        let findings = self
            .verdicts
            .pods
            .iter_mut()
            .flat_map(|it| &mut it.findings);
        findings.for_each(remove_step);
        self.verdicts.notes.push(format!(
            "This is the verdict of {:.0}, when the pod was stuck. It is not stuck any more, so the \
             next steps are left out",
            self.time
        ));
    }
}

fn take_snapshot(engine: &mut Engine) -> Result<Snapshot> {
    let snapshot = engine.snapshot().and_then(Snapshot::from_json);
    snapshot.context("cannot save a snapshot of this node")
}

impl Kept<'_> {
    /// That of the latest of these pods that has one, with its replay.
    async fn latest(&self, pods: &[PodRef]) -> Option<(PodUid, Snapshot, Engine)> {
        // A record's UID can be any text.
        for uid in pods
            .iter()
            .rev()
            .filter_map(|it| PodUid::parse(it.uid.as_str()))
        {
            let replay = |packed: Vec<u8>| {
                let snapshot = Snapshot::read(GzDecoder::new(&packed[..]))?;
                anyhow::Ok((snapshot.replay_for(&uid)?, snapshot))
            };
            match self
                .read(&uid)
                .await
                .and_then(|it| it.map(replay).transpose())
            {
                Ok(Some((replayed, snapshot))) => return Some((uid, snapshot, replayed)),
                Ok(None) => {}
                Err(error) => warn!("cannot use the daemon's snapshot of {uid}: {error:#}"),
            }
        }
        None
    }

    async fn read(&self, uid: &PodUid) -> Result<Option<Vec<u8>>> {
        if let Some(daemon) = self.daemon {
            match daemon.stuck_snapshot(uid).await {
                Ok(packed) => return Ok((!packed.is_empty()).then(|| packed.into())),
                Err(error) => daemon.give_up(&error),
            }
        }
        Ok(stuck_snapshots::read(self.state_dir, uid)?)
    }
}
