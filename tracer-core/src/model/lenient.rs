//! Serde helpers for the fields that other programs spell in more than one way.

use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;

use serde::de::{self, Deserialize, Deserializer, SeqAccess, Unexpected, Visitor};

/// Above what podhold writes. An item in memory can be a hundred times its JSON.
pub const LONGEST_LIST: usize = 20_000;

/// A count. Programs that keep every number as a float write `1.5e9` or `3.0`.
struct Whole(u64);

impl<'de> Deserialize<'de> for Whole {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(WholeVisitor)
    }
}

impl Whole {
    /// As the field's own type, which may be narrower or a newtype.
    fn convert<T: de::DeserializeOwned, E: de::Error>(self) -> Result<T, E> {
        serde_json::from_value(self.0.into()).map_err(E::custom)
    }
}

struct WholeVisitor;

impl Visitor<'_> for WholeVisitor {
    type Value = Whole;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a whole number from 0 to 2^64-1")
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Whole, E> {
        Ok(Whole(number))
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<Whole, E> {
        if (0.0..=u64::MAX as f64).contains(&number) {
            Ok(Whole(number.round() as u64))
        } else {
            Err(E::invalid_value(Unexpected::Float(number), &self))
        }
    }
}

pub fn whole<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    Ok(Whole::deserialize(deserializer)?.0)
}

pub fn optional_whole<'de, D, T>(deserializer: D) -> Result<Option<T>, D::Error>
where
    D: Deserializer<'de>,
    T: de::DeserializeOwned,
{
    let number = Option::<Whole>::deserialize(deserializer)?;
    number.map(Whole::convert).transpose()
}

pub fn whole_or_zero<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: de::DeserializeOwned,
{
    let number = Option::<Whole>::deserialize(deserializer)?;
    number.unwrap_or(Whole(0)).convert()
}

pub fn or_default<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

pub fn or_true<'de, D: Deserializer<'de>>(deserializer: D) -> Result<bool, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or(true))
}

pub fn yes() -> bool {
    true
}

struct ListVisitor<Item>(PhantomData<Item>);

impl<'de, Item: Deserialize<'de>> Visitor<'de> for ListVisitor<Item> {
    type Value = Vec<Item>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_unit<E: de::Error>(self) -> Result<Vec<Item>, E> {
        Ok(Vec::new())
    }

    fn visit_seq<Items: SeqAccess<'de>>(self, mut items: Items) -> Result<Vec<Item>, Items::Error> {
        let mut list = Vec::new();
        while let Some(item) = items.next_element()? {
            if list.len() == LONGEST_LIST {
                let message = format!("a list has more than the limit of {LONGEST_LIST} items");
                return Err(de::Error::custom(message));
            }
            list.push(item);
        }
        Ok(list)
    }
}

/// At most [`LONGEST_LIST`] items, and none for `null`.
pub fn list<'de, D, Item>(deserializer: D) -> Result<Vec<Item>, D::Error>
where
    D: Deserializer<'de>,
    Item: Deserialize<'de>,
{
    deserializer.deserialize_any(ListVisitor(PhantomData))
}

/// A map, without the keys whose value is `null`.
pub fn without_nulls<'de, D, K, V>(deserializer: D) -> Result<BTreeMap<K, V>, D::Error>
where
    D: Deserializer<'de>,
    K: Deserialize<'de> + Ord,
    V: Deserialize<'de>,
{
    let map: BTreeMap<K, Option<V>> = or_default(deserializer)?;
    let entries = map.into_iter();
    Ok(entries
        .filter_map(|(key, value)| Some((key, value?)))
        .collect())
}
