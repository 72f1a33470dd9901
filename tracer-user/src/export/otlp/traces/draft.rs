//! What each kind of span says. A draft becomes a span once its trace's id is known.

use jiff::Timestamp;
use opentelemetry_proto::tonic::trace::v1::span::{Event, SpanKind};
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use opentelemetry_proto::tonic::trace::v1::{Span, SpanFlags, Status};
use sha2::{Digest, Sha256};
use tracer_core::id::Name;
use tracer_core::recorded::{Call, Finding, Holder, PhaseName, PhaseSpan, Pod};
use tracer_core::time::Nanoseconds;
use tracer_core::verdict::Phase;

use super::Attributes;

/// The most holders that one span lists. It counts the rest.
const MAX_HOLDERS: usize = 16;
const SAMPLED: u32 = 1;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct TraceId([u8; 16]);

impl TraceId {
    pub fn of(uid: &Name, start: Timestamp) -> Self {
        let hash = Sha256::digest(format!("{}/{}", uid.as_str(), start.as_nanosecond()));
        Self(std::array::from_fn(|index| hash[index]))
    }

    fn span_id(self, role: &Role) -> Vec<u8> {
        let hash = Sha256::new().chain_update(self.0);
        let hash = hash.chain_update(match role {
            Role::Root => "root".to_owned(),
            Role::Phase(phase) => format!("phase/{phase}"),
            Role::Other(time, ordinal) => format!("{}/{ordinal}", time.as_nanosecond()),
        });
        hash.finalize()[..8].to_vec()
    }
}

/// What a span's id derives from, so that a child can name a parent that is yet to come.
#[derive(Clone, PartialEq, Eq)]
pub enum Role {
    Root,
    Phase(PhaseName),
    Other(Timestamp, usize),
}

pub const VOLUMES: PhaseName = PhaseName::Known(Phase::Volumes);

#[derive(Clone, Copy)]
pub struct Period {
    pub start: Timestamp,
    pub end: Timestamp,
}

impl Period {
    pub fn at(time: Timestamp) -> Self {
        Self::lasting(time, Nanoseconds::default())
    }

    pub fn lasting(start: Timestamp, duration: Nanoseconds) -> Self {
        let end = start.checked_add(duration.0).unwrap_or(start);
        Self { start, end }
    }

    pub fn union(self, other: Self) -> Self {
        Self {
            start: self.start.min(other.start),
            end: self.end.max(other.end),
        }
    }
}

pub struct Draft {
    name: String,
    pub period: Period,
    pub parent: Role,
    pub attributes: Attributes,
    pub error: Option<String>,
    pub is_of_call: bool,
    holders: Vec<Attributes>,
}

impl Draft {
    pub fn new(name: impl ToString, period: Period) -> Self {
        Self {
            name: name.to_string(),
            period,
            parent: Role::Root,
            attributes: Attributes::default(),
            error: None,
            is_of_call: false,
            holders: Vec::new(),
        }
    }

    pub fn phase(phase: &PhaseName, period: Period) -> Self {
        let mut draft = Self::new(phase, period);
        draft.attributes.text("podhold.phase", Some(phase));
        draft
    }

    pub fn volume(volume: &PhaseSpan, period: Period) -> Self {
        let mut draft = match &volume.volume_type {
            Some(kind) => Self::new(format_args!("{kind} volume"), period),
            None => Self::new("volume", period),
        };
        draft.parent = Role::Phase(VOLUMES);
        (draft.attributes)
            .text("k8s.volume.name", volume.volume.as_ref())
            .text("k8s.volume.type", volume.volume_type.as_ref());
        draft
    }

    pub fn failed_call(call: &Call, error: &Name, period: Period) -> Self {
        let mut draft = Self::new(format_args!("{} {error}", call.op), period);
        draft.is_of_call = true;
        draft.error = Some(format!("{} of {} failed: {error}", call.op, call.path));
        (draft.attributes)
            .text("podhold.op", Some(&call.op))
            .text("error.type", Some(error))
            .text("file.path", Some(&call.path))
            .number("process.pid", call.pid)
            .text("process.executable.name", call.comm.as_ref());
        draft
    }

    /// The moment at which a finding appears or changes.
    pub fn sighting(finding: &Finding, time: Timestamp) -> Self {
        let kind = if is_released(finding) {
            "released"
        } else {
            "finding"
        };
        let name = format_args!("{kind}: {}", finding.cause);
        Self::new(name, Period::at(time)).describing(finding)
    }

    /// The whole time for which a finding stood.
    pub fn standing(finding: &Finding, period: Period, is_cleared: bool) -> Self {
        let verb = match finding.effect.as_ref().map(Name::as_str) {
            _ if finding.blocking => "blocked",
            Some("leaks") => "leaked",
            _ => "delayed",
        };
        let mut draft = Self::new(format_args!("{verb}: {}", finding.cause), period);
        draft.attributes.flag("podhold.cleared", is_cleared);
        let mut finding = finding.clone();
        if is_cleared {
            // By now its pid may be another process's.
            (finding.advice, finding.next_step, finding.warning) = (None, None, None);
        }
        draft.describing(&finding)
    }

    fn describing(mut self, finding: &Finding) -> Self {
        let call = finding.call.as_ref();
        let process = finding.holders.iter().find(|holder| holder.pid.is_some());
        let holders = finding.holders.iter().take(MAX_HOLDERS);
        self.error = finding.blocking.then(|| finding.headline());
        self.holders = holders.clone().map(holder_attributes).collect();
        (self.attributes)
            .text("podhold.cause", Some(&finding.cause))
            .text("podhold.summary", finding.summary.as_ref())
            .texts("podhold.holders", holders)
            .number("podhold.holder_count", Some(finding.holders.len() as u64))
            .text("podhold.advice", finding.advice.as_ref())
            .text("podhold.next_step", finding.next_step.as_ref())
            .text("podhold.warning", finding.warning.as_ref())
            .texts(
                "podhold.evidence",
                finding.evidence.iter().take(MAX_HOLDERS),
            )
            .flag("podhold.blocking", finding.blocking)
            .text("podhold.basis", finding.basis.as_ref())
            .text("podhold.finding.id", finding.id.as_ref())
            .text("podhold.finding.phase", finding.phase.as_ref())
            .text("podhold.op", call.and_then(|call| call.op.as_ref()))
            .number("podhold.attempts", call.and_then(|call| call.attempts))
            .text("error.type", call.and_then(|call| call.error.as_ref()))
            .text("file.path", finding.path.as_ref());
        if let Some(holder) = process {
            describe_process(&mut self.attributes, holder);
        }
        self
    }

    pub fn into_span(mut self, trace: TraceId, role: &Role, pod: &Pod) -> Span {
        let nanoseconds = |time: Timestamp| time.as_nanosecond().clamp(0, u64::MAX.into()) as u64;
        let start = nanoseconds(self.period.start);
        (self.attributes)
            .text("k8s.pod.uid", Some(&pod.uid))
            .text("k8s.pod.name", pod.name.as_ref())
            .text("k8s.namespace.name", pod.namespace.as_ref())
            .flag_if("podhold.name_guessed", pod.name_guessed);
        let events = self.holders.into_iter().map(|attributes| Event {
            time_unix_nano: start,
            name: "holder".to_owned(),
            attributes: attributes.into(),
            ..Event::default()
        });
        Span {
            trace_id: trace.0.to_vec(),
            span_id: trace.span_id(role),
            parent_span_id: match role {
                Role::Root => Vec::new(),
                _ => trace.span_id(&self.parent),
            },
            flags: SAMPLED | SpanFlags::ContextHasIsRemoteMask as u32,
            name: self.name,
            kind: SpanKind::Internal.into(),
            start_time_unix_nano: start,
            end_time_unix_nano: nanoseconds(self.period.end).max(start),
            attributes: self.attributes.into(),
            events: events.collect(),
            status: self.error.map(|message| Status {
                message,
                code: StatusCode::Error.into(),
            }),
            ..Span::default()
        }
    }
}

/// Whether its holders have all let go, so that only kubelet's next attempt is missing.
pub fn is_released(finding: &Finding) -> bool {
    !finding.holders.is_empty() && finding.holders.iter().all(|holder| holder.released)
}

/// `k8s.pod.*` is the pod that is torn down, so a holder's pod has a prefix.
fn describe_process(attributes: &mut Attributes, holder: &Holder) {
    let pod = holder.pod.as_ref();
    attributes
        .number("process.pid", holder.pid)
        .text("process.executable.name", holder.comm.as_ref())
        .text("podhold.holder.pod.uid", pod.map(|pod| &pod.uid))
        .text(
            "podhold.holder.pod.name",
            pod.and_then(|pod| pod.name.as_ref()),
        )
        .text(
            "podhold.holder.namespace.name",
            pod.and_then(|pod| pod.namespace.as_ref()),
        )
        .text("podhold.holder.container.name", holder.container.as_ref())
        .text("podhold.holder.unit", holder.unit.as_ref());
}

fn holder_attributes(holder: &Holder) -> Attributes {
    let mut attributes = Attributes::default();
    describe_process(&mut attributes, holder);
    attributes
        .text("podhold.holder.kind", holder.kind.as_ref())
        .text("file.path", holder.path.as_ref())
        .number("podhold.holder.fd", holder.fd)
        .text("podhold.holder.device", holder.device.as_ref())
        .text("podhold.holder.via", holder.via.as_ref())
        .text("podhold.holder.since", holder.since)
        .flag_if("podhold.holder.released", holder.released);
    attributes
}
