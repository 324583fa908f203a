//! From numbers to the host's names.

use std::collections::BTreeMap;

use crate::format::key::EventKey;
use crate::format::plain::Plain;
use crate::format::record::Subject;
use crate::format::tables::{Name, NameKey, NameText, Table};
use crate::model::{EventName, Object, RelationKey, Text};
use crate::segment::Segment;
use crate::segment::anchors::Timeline;
use crate::segment::names::{NameKind, event_number};
use crate::units::WaitEvent;

/// What every answer needs besides the rows themselves.
pub struct Legend {
    pub names: Names,
    pub timeline: Timeline,
}

impl Legend {
    pub fn of(segment: &Segment) -> Self {
        Self { names: Names::of(segment), timeline: segment.timeline() }
    }
}

/// A copy of a segment's names.
#[derive(Default)]
pub struct Names {
    texts: BTreeMap<u64, Option<Text>>,
    rows: usize,
}

impl Names {
    pub fn of(segment: &Segment) -> Self {
        let rows = segment.used(Table::NameKeys);
        let keys = segment.rows::<NameKey>().take(segment.store.plausible_rows(Table::NameTexts));
        let texts = keys.filter_map(|(index, key)| {
            Some((key.0.get(), Name::load(&segment.store.row::<NameText>(index)?.0).text()))
        });
        Self { texts: texts.collect(), rows }
    }

    pub fn is_outdated(&self, segment: &Segment) -> bool {
        self.rows != segment.used(Table::NameKeys)
    }

    pub fn get(&self, kind: NameKind, number: u64) -> Option<Text> {
        self.texts.get(&kind.key(number))?.clone()
    }

    /// An event that the host has not named is shown as its number.
    pub fn event(&self, event: WaitEvent, epoch: u32) -> EventName {
        let class = u64::from(event.class());
        let name = self
            .get(NameKind::Event, event_number(event, epoch))
            .or_else(|| self.get(NameKind::Event, event_number(event, 0)))
            .or_else(|| self.get(NameKind::UnnamedEvent, class));
        EventName {
            class: self.get(NameKind::Class, class).unwrap_or_else(|| format!("{class:#04x}").into()),
            name: name.unwrap_or_else(|| format!("{:#010x}", event.0).into()),
        }
    }

    pub fn key(&self, key: EventKey) -> EventName {
        if key.0 == 0 || key.is_overflow() {
            EventName::overflow()
        } else {
            self.event(key.event(), key.epoch())
        }
    }

    fn format(&self, subject: &Subject) -> Option<Text> {
        self.get(NameKind::SubjectFormat, subject.subject_type().into())
    }

    pub fn relation(&self, subject: &Subject) -> Option<u32> {
        self.format(subject).filter(|format| format.contains("{r}")).and(subject.field(1))
    }

    /// The row of that relation, where the format names one.
    pub fn tuple(&self, subject: &Subject) -> Option<Text> {
        self.format(subject).filter(|format| format.contains("{r}") && format.contains("({2},{3})"))?;
        Some(format!("({},{})", subject.field(2)?, subject.field(3)?).into())
    }

    /// What a subject is in. One that names no database is in its waiter's, `own`.
    pub fn object(&self, subject: &Subject, own: u32) -> Object {
        let format = self.format(subject).unwrap_or_default();
        let field = |mark: &str, number| subject.field(number).filter(|_| format.contains(mark));
        let (relation, row) = (field("{r}", 1), field("({2},{3})", 3));
        Object {
            key: RelationKey {
                dbid: field("database {0}", 0).unwrap_or(own),
                tablespace: 0,
                number: relation.unwrap_or(0),
            },
            page: relation.and(field("{2}", 2)),
            row: relation.and(row),
        }
    }

    /// A subject and its mode in words, such as "ShareLock on transaction 745".
    pub fn describe(&self, subject: &Subject) -> Text {
        let mut words = match self.format(subject) {
            Some(format) => format.replace("{r}", "{1}"),
            None => format!("subject {} ({{0}}, {{1}}, {{2}}, {{3}})", subject.subject_type()),
        };
        for (index, field) in (0..4).filter_map(|index| Some((index, subject.field(index)?))) {
            words = words.replace(&format!("{{{index}}}"), &field.to_string());
        }
        match self.get(NameKind::Mode, subject.mode().into()) {
            Some(mode) => format!("{mode} on {words}").into(),
            None => words.into(),
        }
    }
}
