//! Lines in JSON: kubelet's and containerd's own, and those of the journal and of Docker, which
//! wrap another line.

use std::fmt::Write as _;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::calendar::ZonedTime;
use super::record::{Format, Header, Line};

pub enum Opened {
    Message(Line<'static>),
    Wrapped {
        text: String,
        time: Option<ZonedTime>,
    },
}

type Raw<'a> = Option<&'a RawValue>;

#[derive(Deserialize)]
struct Object<'a> {
    #[serde(borrow, rename = "MESSAGE", alias = "log")]
    wrapped: Raw<'a>,
    #[serde(rename = "__REALTIME_TIMESTAMP")]
    journal_time: Option<&'a str>,
    time: Raw<'a>,
    ts: Option<f64>,
    level: Raw<'a>,
    caller: Option<&'a str>,
    msg: Raw<'a>,
    #[serde(alias = "error")]
    err: Raw<'a>,
    pod: Raw<'a>,
    pods: Raw<'a>,
    #[serde(rename = "podUID", alias = "podID")]
    pod_uid: Raw<'a>,
    #[serde(rename = "containerID", alias = "podSandboxID", alias = "sandboxID")]
    container: Raw<'a>,
    #[serde(rename = "cgroupName")]
    cgroup: Raw<'a>,
    event: Raw<'a>,
    source: Raw<'a>,
    reflector: Raw<'a>,
}

#[derive(Deserialize)]
struct PodObject<'a> {
    name: &'a str,
    namespace: &'a str,
}

pub fn open(line: &str) -> Option<Opened> {
    let object = Object::deserialize(&mut serde_json::Deserializer::from_str(line)).ok()?;
    let time = object.time();
    if let Some(wrapped) = object.wrapped {
        // The journal gives a message with control characters as an array of bytes.
        let bytes = || {
            serde_json::from_str::<Vec<u8>>(wrapped.get())
                .map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
        };
        let text = serde_json::from_str(wrapped.get())
            .or_else(|_| bytes())
            .ok()?;
        return Some(Opened::Wrapped { text, time });
    }
    let (format, mut text) = match (object.ts, object.level) {
        (Some(_), _) => (Format::Klog, String::with_capacity(line.len())),
        (None, Some(_)) => (Format::Logrus, "msg=".to_owned()),
        (None, None) => return None,
    };
    text.push_str(object.msg?.get());
    object.write_fields(&mut text);
    let is_from_kubelet = object.caller.is_some_and(|file| file.starts_with("kube"));
    let header = Header {
        format,
        time,
        is_from_kubelet,
        ..Header::default()
    };
    Some(Opened::Message(Line {
        header,
        text: text.into(),
    }))
}

impl Object<'_> {
    fn time(&self) -> Option<ZonedTime> {
        // kubelet writes milliseconds, and its documentation shows seconds.
        let from_number = |ts: f64| (if ts < 1e11 { ts * 1e6 } else { ts * 1e3 }).round() as i64;
        let micros = self
            .journal_time
            .and_then(|time| time.parse().ok())
            .or(self.ts.map(from_number));
        let plausible = micros.filter(|micros| jiff::Timestamp::from_microsecond(*micros).is_ok());
        plausible
            .map(ZonedTime::utc)
            .or_else(|| ZonedTime::parse(self.time?.get().strip_prefix('"')?))
    }

    /// As klog's text format has them. JSON's strings and Go's are escaped alike.
    fn write_fields(&self, text: &mut String) {
        let fields = [
            (" err=", self.err),
            (" podUID=", self.pod_uid),
            (" containerID=", self.container),
            (" cgroupName=", self.cgroup),
            (" event=", self.event),
            (" source=", self.source),
            (" reflector=", self.reflector),
        ];
        for (key, value) in fields {
            if let Some(value) = value {
                text.extend([key, value.get()]);
            }
        }
        if let Some(pod) = self.pod {
            let _ = match serde_json::from_str(pod.get()) {
                Ok(PodObject { name, namespace }) => write!(text, " pod=\"{namespace}/{name}\""),
                Err(_) => write!(text, " pod={pod}"),
            };
        }
        if let Some(pods) = self.pods {
            let objects: Vec<PodObject> = serde_json::from_str(pods.get()).unwrap_or_default();
            let names: Vec<_> = objects
                .iter()
                .map(|pod| format!("{}/{}", pod.namespace, pod.name))
                .collect();
            let _ = write!(text, " pods=[{}]", names.join(" "));
        }
    }
}
