use std::io::{self, Cursor, Read, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tracer_core::model::Name;
use tracer_core::model::record::Record;

use super::error::LONGEST_LINE;
use super::{CutOff, Error, Fault, Reader};

fn line(name: &str) -> String {
    let name = serde_json::to_string(name).unwrap();
    format!(
        r#"{{"schema":1,"type":"teardown","time":"2026-01-01T00:00:00Z","pod_uid":"u","name":{name},"duration_ns":5,"phases":{{"volumes":4}}}}"#
    )
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn reader(bytes: impl Into<Vec<u8>>) -> Reader {
    Reader::new(Name::new("run"), Cursor::new(bytes.into())).unwrap()
}

fn name(record: Record) -> String {
    record.pod.unwrap().name.unwrap().as_str().to_owned()
}

fn read(mut reader: Reader) -> (Vec<String>, Option<CutOff>) {
    let names = reader.by_ref().map(|item| name(item.unwrap())).collect();
    (names, reader.cut_off().cloned())
}

fn complaint(bytes: impl Into<Vec<u8>>) -> String {
    let reader = Reader::new(Name::new("run"), Cursor::new(bytes.into()));
    let records = reader.and_then(|reader| reader.collect::<Result<Vec<_>, _>>());
    format!("{:#}", anyhow::Error::from(records.unwrap_err()))
}

/// One way to save a recording.
#[derive(Clone, Debug)]
struct Form {
    line_break: &'static str,
    has_mark: bool,
    utf16: Option<fn(u16) -> [u8; 2]>,
    is_compressed: bool,
}

impl Form {
    fn any() -> impl Strategy<Value = Self> {
        let line_breaks = prop::sample::select(&["\n", "\r\n", "\r", "\n\n", " \r\n\t\r\n"][..]);
        let orders: Vec<fn(u16) -> [u8; 2]> = vec![u16::to_le_bytes, u16::to_be_bytes];
        let utf16 = prop::option::of(prop::sample::select(orders));
        (line_breaks, any::<bool>(), utf16, any::<bool>()).prop_map(
            |(line_break, has_mark, utf16, is_compressed)| Self {
                line_break,
                has_mark,
                utf16,
                is_compressed,
            },
        )
    }

    fn save(&self, names: &[String]) -> Vec<u8> {
        let mut text = String::from(if self.has_mark { "\u{feff}" } else { "" });
        text.extend(names.iter().map(|name| line(name) + self.line_break));
        let bytes = match self.utf16 {
            Some(order) => text.encode_utf16().flat_map(order).collect(),
            None => text.into_bytes(),
        };
        if self.is_compressed {
            gzip(&bytes)
        } else {
            bytes
        }
    }
}

/// Gives a few bytes at a time, as a pipe may.
struct Trickle(Cursor<Vec<u8>>, u64);

impl Read for Trickle {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        Read::by_ref(&mut self.0).take(self.1).read(buffer)
    }
}

fn names() -> impl Strategy<Value = Vec<String>> {
    let name = prop::collection::vec(any::<char>(), 0..6).prop_map(String::from_iter);
    prop::collection::vec(name, 1..5)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(7),
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_form_gives_the_same_records(names in names(), form in Form::any(), step in 1..9u64) {
        let bytes = Trickle(Cursor::new(form.save(&names)), step);
        let reader = Reader::new(Name::new("run"), bytes).unwrap();
        prop_assert_eq!(read(reader), (names, None));
    }

    #[test]
    fn joined_files_give_the_records_of_both(names in names(), form in Form::any()) {
        let found = read(reader(form.save(&names).repeat(2)));
        prop_assert_eq!(found, ([&names[..], &names[..]].concat(), None));
    }

    #[test]
    fn a_file_cut_anywhere_keeps_its_whole_records(
        names in names(),
        form in Form::any(),
        cut in any::<prop::sample::Index>(),
    ) {
        let whole = form.save(&names);
        let start = if form.is_compressed { 80 } else { 4 };
        let end = start + cut.index(whole.len() - start);
        let (found, cut_off) = read(reader(&whole[..end]));
        prop_assert!(names.starts_with(&found));
        if form.is_compressed {
            prop_assert!(cut_off.is_some());
        } else {
            let saved = |count: usize| form.save(&names[..count]).len();
            prop_assert!(found.len() == names.len() || end < saved(found.len() + 1));
            prop_assert!(cut_off.is_some() || end <= saved(found.len()));
        }
    }

    #[test]
    fn damage_gives_records_or_printable_errors(
        names in names(),
        form in Form::any(),
        damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..6),
    ) {
        let mut bytes = form.save(&names);
        for (place, byte) in damage {
            *place.get_mut(&mut bytes) = byte;
        }
        let errors: Vec<Error> = match Reader::new(Name::new("run"), Cursor::new(bytes)) {
            Ok(reader) => reader.filter_map(Result::err).collect(),
            Err(error) => vec![error],
        };
        for message in errors.iter().map(Error::to_string) {
            prop_assert!(message.contains("run") && !message.contains(char::is_control));
        }
    }

    #[test]
    fn a_bad_line_is_reported_with_its_number(
        before in 0..20usize,
        line_break in prop::sample::select(&["\n", "\r\n", "\r"][..]),
    ) {
        let good = [line("a"), String::new()].into_iter().cycle().take(before);
        let lines: Vec<_> = good.chain(["oops".into(), line("b")]).collect();
        let expected = format!("run, line {}: not a JSON object: it starts with `oops`", before + 1);
        prop_assert_eq!(complaint(lines.join(line_break)), expected);
    }
}

#[test]
fn only_the_last_line_may_be_cut_off() {
    let (whole, half) = (line("a"), &line("b")[..30]);
    for end in ["", "\r\n\r\n", "\0\0\0", "\n\x1a"] {
        let (names, cut_off) = read(reader(format!("{whole}\n{half}{end}")));
        assert_eq!((names.len(), cut_off.unwrap().line), (1, Some(2)));
    }
    let inside = complaint(format!("{whole}\n{half}\n\n{whole}"));
    assert_eq!(inside, "run, line 2: the record is cut off");
    assert!(complaint(format!("{whole}\noops")).contains("line 2"));
}

#[test]
fn reading_goes_on_after_a_bad_line() {
    let long = "x".repeat(2 * LONGEST_LINE + 1);
    let unknown = r#"{"schema":1,"type":"weather"}"#;
    let lines = [&long, "{\"a\":", unknown, "?", &line("a")];
    let mut reader = reader(lines.join("\n"));
    for expected in [1, 2, 4] {
        let item = reader.next();
        assert!(matches!(item, Some(Err(Error::Line { number, .. })) if number == expected));
    }
    assert_eq!(name(reader.next().unwrap().unwrap()), "a");
    assert_eq!(reader.line(), line("a"));
}

#[test]
fn a_line_may_reach_the_limit_and_an_endless_one_is_refused() {
    let longest = "n".repeat(LONGEST_LINE - line("").len());
    assert_eq!(read(reader(line(&longest))).0, [longest]);
    let mut endless = Reader::new(Name::new("run"), io::repeat(0)).unwrap();
    let item = endless.next();
    assert!(matches!(item, Some(Err(Error::Line { fault, .. })) if fault == Fault::TooLong));
}

#[test]
fn what_is_no_recording_is_called_by_its_name() {
    let mut damaged = gzip(line("a").as_bytes());
    *damaged.last_mut().unwrap() ^= 1;
    for (bytes, expected) in [
        (&b"{\"schema\":2}"[..], "line 1: it has schema 2"),
        (b"[\n{}\n]", "jq -c '.[]'"),
        (b"{\n  \"schema\": 1\n}", "indented JSON"),
        (b"{\"name\":\"caf\xe9\"}", "byte 13 is not valid text"),
        (b"\x28\xb5\x2f\xfd\0", "a zstd file"),
        (&gzip(&gzip(b"{}")), "compressed twice"),
        (&damaged, "checksum"),
        (&damaged[..9], "cut off before its first record"),
    ] {
        let found = complaint(bytes);
        assert!(found.contains(expected), "{found}");
    }
}
