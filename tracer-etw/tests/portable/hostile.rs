//! Any bytes give an answer, and take memory in proportion to their length.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use tracer_etw::etl::{Capture, Flaw, ReadError};
use tracer_etw::event::{PointerSize, Provider, RawEvent, Status};
use tracer_etw::replay::Options;
use tracer_etw::synthetic::{BUFFER_LEN, Payload, SERVER_2022, SHARE_READ_WRITE, Script};

use crate::{DOCKER, KUBELET, Replayed, SHIPPER, node, pod, volume};

thread_local! {
    static ALLOCATED: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: it passes every request on as it is.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let _ = ALLOCATED.try_with(|total| total.set(total.get().saturating_add(layout.size())));
        // SAFETY: as above.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, address: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(address, layout) }
    }
}

/// Under MinGW, a thread's own storage is allocated too.
#[cfg_attr(unix, global_allocator)]
#[cfg_attr(
    not(unix),
    expect(dead_code, reason = "the limits are checked on Unix")
)]
static ALLOCATOR: Counting = Counting;

/// Fails if `work` allocates more than `limit` in all.
pub fn within<T>(limit: usize, work: impl FnOnce() -> T) -> T {
    let before = ALLOCATED.get();
    let result = work();
    let allocated = ALLOCATED.get() - before;
    assert!(
        allocated <= limit,
        "allocated {allocated} bytes, of {limit} allowed"
    );
    result
}

pub fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(4),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

fn read(bytes: &[u8]) -> Result<Capture, ReadError> {
    within((8 << 20) + 2048 * bytes.len(), || Capture::read(bytes))
}

fn busy_node() -> Script {
    let mut script = node(SERVER_2022);
    let (file, disk) = (format!(r"{}\a", volume()), format!(r"{}\d.vhdx", volume()));
    let object = script.open(SHIPPER, &file, SHARE_READ_WRITE);
    script.attach(DOCKER, &disk);
    script.refuse(KUBELET, &file, Status::SHARING_VIOLATION);
    script.rename(KUBELET, &volume(), &pod(), Status::ACCESS_DENIED);
    script.close(SHIPPER, object);
    script.exit(SHIPPER, "fluent-bit.exe");
    script.detach(DOCKER, &disk);
    [file, volume(), pod()]
        .iter()
        .for_each(|path| script.remove(KUBELET, path, Status::SUCCESS));
    script
}

#[test]
fn other_files_are_no_captures() {
    let header_cut = &busy_node().capture()[..200];
    for bytes in [
        &b""[..],
        b"{\"schema\": 1}\n",
        &[0; 9000],
        &[0xff; 9000],
        header_cut,
        include_bytes!("main.rs"),
    ] {
        assert!(matches!(read(bytes), Err(ReadError::NotACapture)));
    }
}

#[test]
fn a_capture_that_is_cut_anywhere_says_so() {
    let bytes = busy_node().capture();
    let whole = read(&bytes).unwrap();
    let mut count = 0;
    for len in (512..bytes.len()).step_by(64) {
        let part = read(&bytes[..len]).unwrap();
        match len % BUFFER_LEN {
            0 => assert!(matches!(part.flaws[..], [Flaw::BuffersMissing { .. }])),
            _ => assert_eq!(part.flaws, [Flaw::CutInBuffer(len as u64)]),
        }
        assert!(
            part.events.len() >= count
                && part.events.iter().all(|event| whole.events.contains(event))
        );
        count = part.events.len();
    }
    assert_eq!(count, whole.events.len());
}

#[test]
fn a_damaged_buffer_costs_no_other() {
    let mut bytes = busy_node().capture();
    let whole = read(&bytes).unwrap().events.len();
    bytes[BUFFER_LEN + 72..][..2].fill(0);
    let damaged = read(&bytes).unwrap();
    assert_eq!(damaged.flaws, [Flaw::DamagedBuffers(1)]);
    assert!((whole / 2..whole).contains(&damaged.events.len()));
}

#[test]
fn a_compression_bomb_is_refused() {
    // One literal, repeated as often as a length can say.
    let body = Payload::default()
        .u32(0x4000_0000)
        .bytes(&[8, 7, 0, 15, 255, 0, 0])
        .u32(u32::MAX);
    let bomb = Payload::default()
        .u32(72 + body.0.len() as u32)
        .pad_to(0x30, 0)
        .u32(16 << 20)
        .u16(0x40);
    let bomb = bomb.pad_to(72, 0).bytes(&body.0).0;
    let bytes = [&busy_node().capture()[..BUFFER_LEN], &bomb.repeat(100)].concat();
    assert_eq!(
        read(&bytes).unwrap().flaws,
        [Flaw::Unreadable(BUFFER_LEN as u64)]
    );
}

#[test]
fn a_payload_that_is_cut_never_gives_another_path() {
    for event in busy_node().events {
        let whole = event.raw().decode().unwrap().unwrap();
        for len in 0..event.payload.len() {
            let part = RawEvent {
                payload: &event.payload[..len],
                ..event.raw()
            }
            .decode();
            assert!(
                part.is_err() || part.unwrap().unwrap().path() == whole.path(),
                "{event:?} at {len}"
            );
        }
    }
}

fn damage() -> impl Strategy<Value = Vec<(Index, u8)>> {
    vec(
        (
            any::<Index>(),
            prop_oneof![any::<u8>(), select(&[0, 0x40, 0x7f, 0xff][..])],
        ),
        1..24,
    )
}

proptest! {
    #![proptest_config(seeded(512))]

    #[test]
    fn any_payload_decodes_or_is_refused(
        provider in select(&Provider::ALL[..]),
        id: Index,
        version in prop_oneof![0..6_u8, any::<u8>()],
        pointer_size in select(&[PointerSize::Four, PointerSize::Eight][..]),
        payload in vec(prop_oneof![Just(0), any::<u8>()], 0..200),
    ) {
        let raw = RawEvent { provider, id: *id.get(provider.ids()), version, pointer_size, payload: &payload };
        prop_assert_ne!(within(64 + 16 * payload.len(), || raw.decode()), Ok(None));
    }

    #[test]
    fn any_buffer_is_read(records: Vec<u8>, filled: u32, is_compressed: bool, is_honest: bool) {
        let len = 72 + records.len() as u32;
        let header = Payload::default().u32(len).pad_to(0x30, 0).u32(if is_honest { len } else { filled >> 10 });
        let buffer = header.u16(u16::from(is_compressed) << 6).pad_to(72, 0).bytes(&records).0;
        let capture = read(&[&Script::new(SERVER_2022).capture()[..BUFFER_LEN], &buffer].concat());
        prop_assert!(capture.is_ok_and(|capture| !capture.flaws.is_empty()));
        prop_assert!(read(&buffer).is_err());
    }

    #[test]
    fn a_damaged_capture_is_replayed(anywhere in damage(), in_header in damage(), spares_header: bool) {
        let mut bytes = busy_node().capture();
        anywhere.iter().for_each(|(at, byte)| *at.get_mut(&mut bytes[BUFFER_LEN..]) = *byte);
        if !spares_header {
            in_header.iter().for_each(|(at, byte)| *at.get_mut(&mut bytes[..384]) = *byte);
        }
        match read(&bytes) {
            Ok(capture) => {
                prop_assert!(capture.events.is_sorted_by_key(|event| event.at));
                let replayed = Replayed::from_capture(&capture, &Options { all_paths: true, ..Options::default() });
                prop_assert_eq!(&replayed.records[0]["type"], "start");
            }
            Err(_) => prop_assert!(!spares_header),
        }
    }

    #[test]
    fn events_in_any_order_are_replayed(order in Just(busy_node().events).prop_shuffle()) {
        let mut script = busy_node();
        for (event, other) in script.events.iter_mut().zip(order) {
            event.at = other.at * 10_000;
        }
        let opens = script.events.iter().filter(|event| (event.provider, event.id) == (Provider::KernelFile, 12));
        let calls = Replayed::of(&script).calls();
        prop_assert_eq!(calls.iter().filter(|call| call.starts_with("open")).count(), opens.count());
    }
}
