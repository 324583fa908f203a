//! Text, and the names of events and of the values of enums.

/// Text from a segment. It is valid UTF-8, with any other byte spelled `\xNN`, but may hold control
/// characters.
pub type Text = std::sync::Arc<str>;

/// A wait event, as the host spells it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EventName {
    /// `wait_event_type`.
    pub class: Text,
    /// `wait_event`.
    pub name: Text,
}

impl EventName {
    pub(crate) const CPU: &str = "CPU*";

    /// The row for all the time that is not a reported wait, run-queue time included.
    pub fn cpu() -> Self {
        Self { class: Self::CPU.into(), name: Self::CPU.into() }
    }

    /// Whether it is that row.
    pub fn is_cpu(&self) -> bool {
        *self.class == *Self::CPU
    }

    /// The row for the events that a full table had no room for.
    pub fn overflow() -> Self {
        Self { class: "Overflow".into(), name: "Overflow".into() }
    }
}

/// Gives an enum of the model the names that users see, in both directions.
macro_rules! named {
    ($type:ident { $($variant:ident => $name:literal),+ $(,)? }) => {
        impl $type {
            /// Every value.
            pub const ALL: &'static [Self] = &[$(Self::$variant),+];

            /// The name that users see.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name),+ }
            }

            /// The value with this name.
            pub fn from_name(name: &str) -> Option<Self> {
                Self::ALL.iter().copied().find(|value| value.name() == name)
            }

            /// The value that a segment and the C API know by this number.
            #[allow(dead_code)]
            pub fn from_code(code: u64) -> Option<Self> {
                Self::ALL.iter().copied().find(|&value| value as u64 == code)
            }
        }
    };
}
pub(super) use named;
