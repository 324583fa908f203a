//! Time by event, within an execution or a statement inside it.

use waitscope::Nanos;
use waitscope::model::{EventName, Text};

/// More events than a session can tell apart. The rest count as overflow.
const MAX_PARTS: usize = 500;

/// An execution's time on one event, on `CPU*`, or in waits that are not on record.
#[derive(Clone, Debug, PartialEq)]
pub struct Part {
    pub event: EventName,
    pub calls: Option<u64>,
    pub total: Nanos,
    /// The longest wait.
    pub max: Option<Nanos>,
    /// The lock of that wait.
    pub detail: Option<Text>,
}

impl Part {
    pub fn unseen(event: EventName, calls: Option<u64>, total: Nanos) -> Self {
        Self { event, calls, total, max: None, detail: None }
    }

    pub fn wait(event: &EventName, duration: Nanos, detail: Option<&Text>) -> Self {
        Self {
            event: event.clone(),
            calls: Some(1),
            total: duration,
            max: Some(duration),
            detail: detail.cloned(),
        }
    }

    /// Time that is not on record.
    pub fn lost(calls: Option<u64>, total: Nanos) -> Self {
        Self::unseen(EventName { class: "Lost".into(), name: "Lost".into() }, calls, total)
    }

    /// Adds this to the part for the same event, or else to the list.
    pub fn add_to(mut self, parts: &mut Vec<Self>) {
        if parts.len() >= MAX_PARTS {
            self.event = EventName::overflow();
        }
        let Some(part) = parts.iter_mut().find(|part| part.event == self.event) else {
            return parts.push(self);
        };
        part.calls = part.calls.zip(self.calls).map(|(some, more)| some.saturating_add(more));
        part.total += self.total;
        if self.max > part.max {
            (part.max, part.detail) = (self.max, self.detail);
        }
    }
}
