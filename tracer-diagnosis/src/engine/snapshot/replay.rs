//! Reads a snapshot, and feeds its inputs to a new engine.

use std::fmt;
use std::io::{ErrorKind, Read};

use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use tracer_core::model::{Clock, Name, PodUid, Report, Verdict, text};

use super::{Document, FORMAT, Input, SnapshotError, VERSION, cycles};
use crate::engine::{Engine, Scope, Settings};

/// All that a verdict was made from, on any machine.
///
/// It stays JSON until it is replayed, one input at a time, so that a file of many small inputs
/// cannot fill the memory.
pub struct Snapshot {
    json: Vec<u8>,
    head: Head,
}

/// What decides how the rest is read. A newer format may have changed anything else.
#[derive(Deserialize)]
struct Label {
    format: Option<Name>,
    version: Option<u64>,
}

#[derive(Deserialize)]
struct Head {
    podhold: Name,
    settings: Settings,
    clock: Clock,
    pod: Option<PodUid>,
}

fn describe(error: &serde_json::Error) -> String {
    let message = error.to_string();
    text::printable(&message[..message.floor_char_boundary(200)]).into_owned()
}

fn damaged(error: serde_json::Error) -> SnapshotError {
    if error.is_eof() {
        return SnapshotError::CutOff;
    }
    SnapshotError::Damaged(describe(&error))
}

fn check_label(json: &[u8]) -> Result<(), SnapshotError> {
    match json.trim_ascii_start() {
        [] => return Err(SnapshotError::Foreign("it is empty")),
        [b'{', ..] => {}
        _ => return Err(SnapshotError::Foreign("it does not start as a JSON object")),
    }
    // A recording is a series of objects, and only the first is looked at.
    let label = Label::deserialize(&mut serde_json::Deserializer::from_slice(json));
    let label = match label {
        Err(error) if !error.is_data() => return Err(damaged(error)),
        label => label.ok(),
    };
    let label = label.filter(|label| {
        label
            .format
            .as_ref()
            .is_some_and(|it| it.as_str() == FORMAT)
    });
    let unlabelled = "it lacks a snapshot's `format` or `version`; `podhold snapshot` makes one, and `podhold report` reads a recording";
    match label.and_then(|label| label.version) {
        None | Some(0) => Err(SnapshotError::Foreign(unlabelled)),
        Some(version) if version > VERSION => Err(SnapshotError::NewerFormat(version)),
        Some(_) => Ok(()),
    }
}

impl Snapshot {
    /// Of its JSON, without compression.
    pub const MAX_BYTES: usize = 128 << 20;

    /// Takes the JSON. Decompressing the file is the caller's part.
    pub fn read(source: impl Read) -> Result<Self, SnapshotError> {
        let mut json = Vec::new();
        let read = source
            .take(Self::MAX_BYTES as u64 + 1)
            .read_to_end(&mut json);
        read.map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof => SnapshotError::CutOff,
            ErrorKind::InvalidData | ErrorKind::InvalidInput => {
                SnapshotError::Damaged(error.to_string())
            }
            _ => SnapshotError::Unreadable(error),
        })?;
        Self::from_json(json)
    }

    pub fn from_json(mut json: Vec<u8>) -> Result<Self, SnapshotError> {
        if json.len() > Self::MAX_BYTES {
            return Err(SnapshotError::TooLarge);
        }
        if json.starts_with("\u{feff}".as_bytes()) {
            json.drain(..3);
        }
        check_label(&json)?;
        let head = serde_json::from_slice(&json).map_err(damaged)?;
        Ok(Self { json, head })
    }

    pub fn json(&self) -> &[u8] {
        &self.json
    }

    /// Gives the engine as it was at the end. `ask` chooses the scope once the pods are known,
    /// and whatever else it works out is handed back.
    pub fn replay<Asked, E: From<SnapshotError>>(
        &self,
        ask: impl FnOnce(&Engine) -> Result<(Scope, Asked), E>,
    ) -> Result<(Engine, Asked), E> {
        let mut engine = Engine::new(self.head.settings.clone(), self.head.clock);
        let (mut ask, mut asked, mut has_scan) = (Some(ask), None, false);
        let mut each = |input: Input| {
            has_scan |= asked.is_some() && matches!(input, Input::Inspection(..));
            let Some(ask) = ask.take_if(|_| matches!(input, Input::Scope)) else {
                return feed(&mut engine, input);
            };
            asked = Some(ask(&engine).and_then(|(scope, rest)| {
                engine.set_scope(self.confine(scope)?);
                Ok(rest)
            }));
        };
        self.each_input(&mut each)?;
        let no_scan = || SnapshotError::Damaged("it holds no scan".into());
        Ok((engine, asked.filter(|_| has_scan).ok_or_else(no_scan)??))
    }

    /// The other pods of a narrowed snapshot were not inspected, so a verdict on them could be wrong.
    fn confine(&self, mut scope: Scope) -> Result<Scope, SnapshotError> {
        if let Some(own) = &self.head.pod
            && scope.pod.get_or_insert_with(|| own.clone()) != own
        {
            return Err(SnapshotError::OfOnePod(own.clone()));
        }
        Ok(scope)
    }

    pub fn replay_for(&self, uid: &PodUid) -> Result<Engine, SnapshotError> {
        let scope = Scope {
            pod: Some(uid.clone()),
            all_holders: false,
        };
        Ok(self.replay(|_| Ok::<_, SnapshotError>((scope, ())))?.0)
    }

    pub(super) fn each_input(&self, visit: &mut dyn FnMut(Input)) -> Result<(), SnapshotError> {
        let mut json = serde_json::Deserializer::from_slice(&self.json);
        let visited = json.deserialize_map(Inputs(visit));
        visited.map_err(|error| self.explain(error))
    }

    /// A snapshot for questions about one pod, with each input as `write` has it.
    pub(super) fn rewritten(
        &self,
        pod: &PodUid,
        write: impl Fn(&Input, &mut Vec<u8>) -> serde_json::Result<()>,
    ) -> Result<Self, SnapshotError> {
        const END: &[u8] = b"]}";
        let empty = Document {
            pod: Some(pod.clone()),
            ..Document::new(self.head.settings.clone(), self.head.clock, Vec::new())
        };
        // The inputs go between the last brackets one by one, so that only one is in memory.
        let mut json = serde_json::to_vec(&empty).map_err(damaged)?;
        json.truncate(json.len() - END.len());
        let mut failure = None;
        self.each_input(&mut |input| {
            if !json.ends_with(b"[") {
                json.push(b',');
            }
            failure = failure.take().or(write(&input, &mut json).err());
        })?;
        json.extend(END);
        failure.map_or_else(|| Self::from_json(json), |error| Err(damaged(error)))
    }

    /// What `podhold why` says of one pod, or of each that is being torn down.
    pub fn why(&self, pod: Option<&str>) -> Result<Report<Verdict>, SnapshotError> {
        let ask = |engine: &Engine| Ok::<_, SnapshotError>((engine.scope_of(pod)?, ()));
        Ok(self.replay(ask)?.0.verdicts())
    }

    /// A later release may save inputs that this one does not know.
    fn explain(&self, error: serde_json::Error) -> SnapshotError {
        let numbers = |version: &str| -> Vec<u64> {
            version.split('.').map_while(|it| it.parse().ok()).collect()
        };
        let writer = &self.head.podhold;
        if numbers(writer.as_str()) <= numbers(env!("CARGO_PKG_VERSION")) {
            return damaged(error);
        }
        SnapshotError::OtherRelease {
            writer: writer.clone(),
            reason: describe(&error),
        }
    }
}

fn feed(engine: &mut Engine, input: Input) {
    match input {
        Input::Tick(clock) => engine.tick(clock),
        Input::Observation(observation) => engine.observe(*observation),
        Input::HeardUntil(moment) => engine.set_heard_until(moment),
        Input::Survey(mut survey) => {
            cycles::cut_mounts(&mut survey.mounts);
            cycles::cut_processes(&mut survey.processes);
            engine.set_survey(*survey);
        }
        Input::Inspection(mut found, at) => {
            cycles::cut_mounts(&mut found.mounts);
            engine.diagnose(*found, at);
        }
        Input::Gap(gap) => engine.note_gap(gap),
        Input::Resume(resumed) => engine.resume(*resumed),
        Input::Scope => {}
    }
    engine.take_records();
}

/// Visits the document, and hands over each item of its `inputs` as soon as it is read.
struct Inputs<'a>(&'a mut dyn FnMut(Input));

impl<'de> Visitor<'de> for Inputs<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of inputs")
    }

    fn visit_map<Fields: MapAccess<'de>>(self, mut fields: Fields) -> Result<(), Fields::Error> {
        while let Some(name) = fields.next_key::<String>()? {
            if name == "inputs" {
                fields.next_value_seed(Inputs(self.0))?;
            } else {
                fields.next_value::<IgnoredAny>()?;
            }
        }
        Ok(())
    }

    fn visit_seq<Items: SeqAccess<'de>>(self, mut items: Items) -> Result<(), Items::Error> {
        while let Some(input) = items.next_element()? {
            self.0(input);
        }
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for Inputs<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_seq(self)
    }
}
