//! Enums whose list of values a later release, or another program, may extend.

use std::fmt;

use super::intern::intern_or_other;
use super::text;

/// A value that this release does not know. It is empty where a record gives no value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OtherValue(&'static str);

impl OtherValue {
    pub(crate) fn new(text: &str) -> Self {
        Self(intern_or_other(text))
    }

    pub fn as_str(self) -> &'static str {
        self.0
    }
}

impl fmt::Display for OtherValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&text::printable(self.0))
    }
}

/// Declares an enum that is written in snake case and reads any text.
///
/// It gains an `Other` variant, which sorts last and which `iter()` leaves out. Its default
/// stands for a value that the record does not give.
macro_rules! open_enum {
    ($(#[doc = $doc:literal])* pub enum $name:ident $variants:tt) => {
        open_enum!(@without_display $(#[doc = $doc])* pub enum $name $variants);

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(&$crate::model::text::printable(self.as_str()))
            }
        }
    };
    (@without_display $(#[doc = $doc:literal])* pub enum $name:ident {
        $($(#[$attribute:meta])* $variant:ident),* $(,)?
    }) => {
        $(#[doc = $doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(strum::EnumIter, strum::EnumString)]
        #[strum(serialize_all = "snake_case")]
        pub enum $name {
            $($(#[$attribute])* $variant,)*
            /// Read from a record. podhold itself never reports it.
            #[strum(disabled)]
            Other($crate::model::open_enum::OtherValue),
        }

        impl $name {
            /// The value that a record spells like this.
            pub fn named(text: &str) -> Self {
                let other = |_| Self::Other($crate::model::open_enum::OtherValue::new(text));
                text.parse().unwrap_or_else(other)
            }

            /// As a record spells it.
            pub fn as_str(self) -> &'static str {
                #[derive(strum::IntoStaticStr)]
                #[strum(serialize_all = "snake_case")]
                enum Spelling {
                    $($variant,)*
                }
                match self {
                    $(Self::$variant => Spelling::$variant.into(),)*
                    Self::Other(value) => value.as_str(),
                }
            }

            /// `None` if the record gives no value.
            pub fn stated(self) -> Option<Self> {
                Some(self).filter(|value| *value != Self::default())
            }

            /// `None` if this release does not know the value.
            pub fn known(self) -> Option<Self> {
                Some(self).filter(|value| !matches!(value, Self::Other(_)))
            }
        }

        impl Default for $name {
            fn default() -> Self {
                Self::Other(Default::default())
            }
        }

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                // JSON is the same as for a string, and a pod's bundle leaves a variant as it is.
                serializer.serialize_unit_variant(stringify!($name), 0, self.as_str())
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                Ok(Self::named(&<String as serde::Deserialize>::deserialize(deserializer)?))
            }
        }

        #[cfg(test)]
        impl schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                let known: Vec<_> = <Self as strum::IntoEnumIterator>::iter().collect();
                let description = concat!($($doc),*).trim();
                schemars::json_schema!({"type": "string", "description": description, "examples": known})
            }
        }
    };
}

pub(crate) use open_enum;
