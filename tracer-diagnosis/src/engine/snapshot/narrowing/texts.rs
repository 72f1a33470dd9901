//! Reaches every text in a value through serde, so that a field that is added later is not missed.
//!
//! The names of fields and variants are not texts, and neither are times.

use std::cell::RefCell;
use std::io;

use jiff::Timestamp;
use serde::ser::{self, Serialize, Serializer};
use tracer_core::node::mount::Device;

/// Serializes as the value does, with each text replaced by what the function gives for it.
pub struct Rewritten<'a, T>(pub T, pub &'a dyn Fn(&str) -> String);

pub fn texts_of(value: &impl Serialize) -> Vec<String> {
    let texts = RefCell::new(Vec::new());
    let note = |text: &str| {
        texts.borrow_mut().push(text.to_owned());
        String::new()
    };
    // Nothing is written, and a text that is missed is only replaced.
    let _ = serde_json::to_writer(io::sink(), &Rewritten(value, &note));
    texts.into_inner()
}

impl<T: Serialize> Serialize for Rewritten<'_, T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(Rewriter(serializer, self.1))
    }
}

/// Wraps a serializer, or its writer of a list, a map or a struct.
struct Rewriter<'a, S>(S, &'a dyn Fn(&str) -> String);

macro_rules! pass_on {
    ($($method:ident($($name:ident: $kind:ty),*);)*) => {$(
        fn $method(self, $($name: $kind),*) -> Result<S::Ok, S::Error> {
            self.0.$method($($name),*)
        }
    )*};
}

macro_rules! open {
    ($($method:ident($($name:ident: $kind:ty),*) -> $compound:ident;)*) => {$(
        type $compound = Rewriter<'a, S::$compound>;

        fn $method(self, $($name: $kind),*) -> Result<Self::$compound, S::Error> {
            Ok(Rewriter(self.0.$method($($name),*)?, self.1))
        }
    )*};
}

type Label = &'static str;

impl<'a, S: Serializer> Serializer for Rewriter<'a, S> {
    type Ok = S::Ok;
    type Error = S::Error;

    pass_on! {
        serialize_bool(value: bool);
        serialize_i8(value: i8);
        serialize_i16(value: i16);
        serialize_i32(value: i32);
        serialize_i64(value: i64);
        serialize_u8(value: u8);
        serialize_u16(value: u16);
        serialize_u32(value: u32);
        serialize_u64(value: u64);
        serialize_f32(value: f32);
        serialize_f64(value: f64);
        serialize_char(value: char);
        serialize_bytes(value: &[u8]);
        serialize_none();
        serialize_unit();
        serialize_unit_struct(name: Label);
        serialize_unit_variant(name: Label, index: u32, variant: Label);
    }

    open! {
        serialize_seq(len: Option<usize>) -> SerializeSeq;
        serialize_tuple(len: usize) -> SerializeTuple;
        serialize_tuple_struct(name: Label, len: usize) -> SerializeTupleStruct;
        serialize_tuple_variant(name: Label, index: u32, variant: Label, len: usize) -> SerializeTupleVariant;
        serialize_map(len: Option<usize>) -> SerializeMap;
        serialize_struct(name: Label, len: usize) -> SerializeStruct;
        serialize_struct_variant(name: Label, index: u32, variant: Label, len: usize) -> SerializeStructVariant;
    }

    fn serialize_str(self, text: &str) -> Result<S::Ok, S::Error> {
        let is_time = text.ends_with('Z') && text.parse::<Timestamp>().is_ok();
        if is_time || Device::parse(text).is_some() {
            return self.0.serialize_str(text);
        }
        self.0.serialize_str(&self.1(text))
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<S::Ok, S::Error> {
        self.0.serialize_some(&Rewritten(value, self.1))
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        name: Label,
        value: &T,
    ) -> Result<S::Ok, S::Error> {
        self.0
            .serialize_newtype_struct(name, &Rewritten(value, self.1))
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        name: Label,
        index: u32,
        variant: Label,
        value: &T,
    ) -> Result<S::Ok, S::Error> {
        self.0
            .serialize_newtype_variant(name, index, variant, &Rewritten(value, self.1))
    }
}

macro_rules! compound {
    ($($compound:ident { $($method:ident($($key:ident)?)),* })*) => {$(
        impl<S: ser::$compound> ser::$compound for Rewriter<'_, S> {
            type Ok = S::Ok;
            type Error = S::Error;

            $(fn $method<T: Serialize + ?Sized>(&mut self, $($key: Label,)? value: &T) -> Result<(), S::Error> {
                self.0.$method($($key,)? &Rewritten(value, self.1))
            })*

            fn end(self) -> Result<S::Ok, S::Error> {
                self.0.end()
            }
        }
    )*};
}

compound! {
    SerializeSeq { serialize_element() }
    SerializeTuple { serialize_element() }
    SerializeTupleStruct { serialize_field() }
    SerializeTupleVariant { serialize_field() }
    SerializeMap { serialize_key(), serialize_value() }
    SerializeStruct { serialize_field(key) }
    SerializeStructVariant { serialize_field(key) }
}
