//! Finds a float that is not finite, which `serde_json` would write as `null`.
//!
//! The value would be lost without a word, and `serde_json` has no setting to refuse it. So this is a serializer that
//! writes nothing: it walks a value, looks at its floats, and keeps track of the path for the error.

use serde::ser::{self, Serialize};

use super::avro::Fault;
use super::floats;

pub(super) fn check<T: Serialize + ?Sized>(value: &T) -> Result<(), Fault> {
    value.serialize(Finite)
}

struct Finite;

/// Methods for values that cannot hold a float.
macro_rules! others {
    ($($method:ident($($kind:ty),*))*) => {$(
        fn $method(self, $(_: $kind),*) -> Result<(), Fault> {
            Ok(())
        }
    )*};
}

/// Methods that start a value with parts.
macro_rules! compounds {
    ($($name:ident $method:ident($($kind:ty),*))*) => {$(
        type $name = Parts;

        fn $method(self, $(_: $kind),*) -> Result<Parts, Fault> {
            Ok(Parts { count: 0, key: String::new() })
        }
    )*};
}

impl ser::Serializer for Finite {
    type Ok = ();
    type Error = Fault;

    others! {
        serialize_bool(bool) serialize_char(char) serialize_str(&str) serialize_bytes(&[u8])
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64) serialize_i128(i128)
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64) serialize_u128(u128)
        serialize_none() serialize_unit() serialize_unit_struct(&'static str)
        serialize_unit_variant(&'static str, u32, &'static str)
    }

    compounds! {
        SerializeSeq serialize_seq(Option<usize>)
        SerializeTuple serialize_tuple(usize)
        SerializeTupleStruct serialize_tuple_struct(&'static str, usize)
        SerializeTupleVariant serialize_tuple_variant(&'static str, u32, &'static str, usize)
        SerializeMap serialize_map(Option<usize>)
        SerializeStruct serialize_struct(&'static str, usize)
        SerializeStructVariant serialize_struct_variant(&'static str, u32, &'static str, usize)
    }

    fn serialize_f32(self, number: f32) -> Result<(), Fault> {
        self.serialize_f64(number.into())
    }

    fn serialize_f64(self, number: f64) -> Result<(), Fault> {
        match floats::name_of(number) {
            Some(name) => Err(Fault::new(format_args!("JSON has no number for {name}"))),
            None => Ok(()),
        }
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<(), Fault> {
        check(value)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &'static str, value: &T) -> Result<(), Fault> {
        check(value)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        value: &T,
    ) -> Result<(), Fault> {
        check(value).map_err(|fault| fault.within(variant))
    }
}

/// Where in a list or a map the next value is.
struct Parts {
    count: usize,
    key: String,
}

macro_rules! items {
    ($($kind:ident $method:ident)*) => {$(
        impl ser::$kind for Parts {
            type Ok = ();
            type Error = Fault;

            fn $method<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Fault> {
                check(value).map_err(|fault| fault.within(&self.count.to_string()))?;
                self.count += 1;
                Ok(())
            }

            fn end(self) -> Result<(), Fault> {
                Ok(())
            }
        }
    )*};
}

items! {
    SerializeSeq serialize_element SerializeTuple serialize_element
    SerializeTupleStruct serialize_field SerializeTupleVariant serialize_field
}

macro_rules! fields {
    ($($kind:ident)*) => {$(
        impl ser::$kind for Parts {
            type Ok = ();
            type Error = Fault;

            fn serialize_field<T: Serialize + ?Sized>(&mut self, name: &'static str, value: &T) -> Result<(), Fault> {
                check(value).map_err(|fault| fault.within(name))
            }

            fn end(self) -> Result<(), Fault> {
                Ok(())
            }
        }
    )*};
}

fields! { SerializeStruct SerializeStructVariant }

impl ser::SerializeMap for Parts {
    type Ok = ();
    type Error = Fault;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<(), Fault> {
        self.key = serde_json::to_string(key).map_err(Fault::new)?;
        Ok(())
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Fault> {
        check(value).map_err(|fault| fault.within(self.key.trim_matches('"')))
    }

    fn end(self) -> Result<(), Fault> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn the_fault_has_the_path_to_the_float() {
        assert!(check(&(1.5, None::<f64>, "NaN")).is_ok());
        let rooms = BTreeMap::from([("attic", vec![1.0, f32::NAN])]);
        assert_eq!(check(&rooms).unwrap_err().to_string(), "at `attic.1`: JSON has no number for NaN");
    }
}
