//! Dates each whole message, and adds its facts to the table of operations.

use tracer_core::model::LogWriter;

use super::calendar::{Calendar, Stamp};
use super::error_lines::ErrorLines;
use super::fact::{About, Fact};
use super::operations::{Operations, When};
use super::pasted::Description;
use super::record::{Format, Header, Record};
use super::unresolved::Unresolved;
use super::{kubelet, runtime};

/// All that has been read.
#[derive(Clone, Debug)]
pub struct Reading {
    pub calendar: Calendar,
    pub operations: Operations,
    pub error_lines: ErrorLines,
    pub description: Description,
    pub last_stamp: Option<Stamp>,
    pub position: u64,
    pub is_recognised: bool,
    pub now: Option<i64>,
}

impl Reading {
    pub fn unresolved(&self) -> Unresolved<'_> {
        Unresolved {
            operations: &self.operations,
            calendar: &self.calendar,
            now: self.now,
        }
    }

    pub fn read(&mut self, record: &Record) {
        let Record { header, text } = record;
        let stamp = stamp(&mut self.calendar, header);
        self.last_stamp = stamp.or(self.last_stamp);
        self.position += 1;
        let writer = if header.format == Format::Logrus {
            LogWriter::Runtime
        } else {
            LogWriter::Kubelet
        };
        let when = When {
            stamp: self.last_stamp,
            is_dated: stamp.is_some(),
            position: self.position,
            writer,
        };
        let (mut has_facts, mut retry_at, mut failed) = (false, None, None);
        let sink = &mut |about: &About, fact: Fact<'_>| {
            has_facts = true;
            if let Fact::Failed(operation, failure) = fact {
                failed = self.now.map(|_| (operation, about.clone()));
                retry_at = failure.retry_at;
            }
            self.operations.apply(about, fact, when, &self.calendar);
        };
        match header.format {
            Format::Klog => kubelet::read(text, sink),
            Format::Logrus => runtime::read(text, sink),
            Format::Bare => self.description.read(text, header.sender != 0, sink),
        }
        if self.now.is_some() {
            self.error_lines.read(record, failed.as_ref(), when);
        }
        if let Some((time, retry_at)) = header.wall_time.zip(retry_at) {
            self.calendar.learn_from_retry(time, retry_at);
        }
        let is_known = has_facts
            || header.is_from_kubelet
            || (header.format == Format::Logrus && runtime::is_runtimes(text));
        if is_known || self.now.is_some() {
            self.is_recognised = true;
            self.operations.saw(when, &self.calendar);
        }
        if self.operations.is_full() {
            let (calendar, now) = (&self.calendar, self.now);
            self.operations.shrink(|operations, attempts| {
                Unresolved {
                    operations,
                    calendar,
                    now,
                }
                .is_open(attempts)
            });
        }
    }
}

pub fn stamp(calendar: &mut Calendar, header: &Header) -> Option<Stamp> {
    match (header.wall_time, header.time) {
        (Some(wall_time), time) => {
            if let Some(time) = time {
                calendar.learn(wall_time, time.instant);
            }
            Some(calendar.stamp(wall_time))
        }
        (None, Some(time)) => {
            if header.format == Format::Logrus {
                calendar.borrow(time);
            }
            Some(Stamp::Exact(time.instant))
        }
        (None, None) => None,
    }
}
