//! Bytes, text, numbers, dates and times, as the Java client writes them.
//!
//! These types have no definition: the broker is told only their kind. All but bytes and text have a fixed size, and
//! share the codec [`Fixed`].

use std::marker::PhantomData;
use std::time::SystemTime;

use super::calendar::{LocalDate, LocalDateTime, LocalTime};
use super::{Codec, Schema, invalid};
use crate::error::Error;
use crate::schema_info::{SchemaInfo, SchemaKind};

impl Schema<Vec<u8>> {
    /// The payload as it is. Nothing is registered, and any topic fits.
    pub fn bytes() -> Self {
        Self::custom(RawBytes)
    }
}

struct RawBytes;

impl Codec<Vec<u8>> for RawBytes {
    fn encode(&self, value: &Vec<u8>, out: &mut Vec<u8>) -> Result<(), Error> {
        out.extend_from_slice(value);
        Ok(())
    }

    fn decode(&self, bytes: &[u8]) -> Result<Vec<u8>, Error> {
        Ok(bytes.to_vec())
    }
}

impl Schema<String> {
    /// Text. It is written as UTF-8, and also read as UTF-16, ISO-8859-1 or US-ASCII if the writer's schema says so.
    pub fn string() -> Self {
        Self::custom(Charset::Utf8)
    }

    /// Text in the character set that this schema names.
    pub(super) fn string_of(info: &SchemaInfo) -> Result<Self, Error> {
        let name = info.property(CHARSET).unwrap_or(Charset::Utf8.name());
        let known = Charset::ALL.into_iter().find(|charset| charset.name().eq_ignore_ascii_case(name));
        known.map(Self::custom).ok_or_else(|| invalid(format_args!("the character set {name:?} is not supported")))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Charset {
    Utf8,
    /// Big-endian, unless a byte order mark says otherwise.
    Utf16,
    Utf16Be,
    Utf16Le,
    Latin1,
    Ascii,
}

impl Charset {
    /// Those that every Java platform has.
    const ALL: [Self; 6] = [Self::Utf8, Self::Utf16, Self::Utf16Be, Self::Utf16Le, Self::Latin1, Self::Ascii];

    fn name(self) -> &'static str {
        match self {
            Self::Utf8 => "UTF-8",
            Self::Utf16 => "UTF-16",
            Self::Utf16Be => "UTF-16BE",
            Self::Utf16Le => "UTF-16LE",
            Self::Latin1 => "ISO-8859-1",
            Self::Ascii => "US-ASCII",
        }
    }

    fn misfit(self) -> Error {
        invalid(format_args!("the text is not {}", self.name()))
    }
}

impl Codec<String> for Charset {
    fn encode(&self, text: &String, out: &mut Vec<u8>) -> Result<(), Error> {
        match self {
            Self::Utf16 => {
                // The byte order mark.
                out.extend_from_slice(&[0xfe, 0xff]);
                out.extend(text.encode_utf16().flat_map(u16::to_be_bytes));
            }
            Self::Utf16Be => out.extend(text.encode_utf16().flat_map(u16::to_be_bytes)),
            Self::Utf16Le => out.extend(text.encode_utf16().flat_map(u16::to_le_bytes)),
            Self::Latin1 => {
                let bytes: Result<Vec<u8>, _> = text.chars().map(u8::try_from).collect();
                out.extend(bytes.map_err(|_| self.misfit())?);
            }
            Self::Ascii if !text.is_ascii() => return Err(self.misfit()),
            Self::Ascii | Self::Utf8 => out.extend_from_slice(text.as_bytes()),
        }
        Ok(())
    }

    fn decode(&self, bytes: &[u8]) -> Result<String, Error> {
        let text = match (self, bytes) {
            (Self::Utf8, _) => str::from_utf8(bytes).ok().map(str::to_owned),
            (Self::Utf16, [0xff, 0xfe, rest @ ..]) | (Self::Utf16Le, rest) => from_utf16(rest, u16::from_le_bytes),
            (Self::Utf16, [0xfe, 0xff, rest @ ..]) | (Self::Utf16 | Self::Utf16Be, rest) => {
                from_utf16(rest, u16::from_be_bytes)
            }
            (Self::Ascii, _) if !bytes.is_ascii() => None,
            (Self::Ascii | Self::Latin1, _) => Some(bytes.iter().copied().map(char::from).collect()),
        };
        text.ok_or_else(|| self.misfit())
    }

    fn info(&self) -> Option<SchemaInfo> {
        let info = SchemaInfo::new(SchemaKind::String, "").with_name("String");
        Some(if *self == Self::Utf8 { info } else { info.with_property(CHARSET, self.name()) })
    }

    fn resolve(&self, writer: &SchemaInfo) -> Result<Option<Schema<String>>, Error> {
        if writer.kind() != SchemaKind::String {
            return Ok(None);
        }
        Schema::string_of(writer).map(Some)
    }
}

/// `unit` reads one code unit in the text's byte order.
fn from_utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Option<String> {
    let (units, []) = bytes.as_chunks::<2>() else { return None };
    char::decode_utf16(units.iter().copied().map(unit)).collect::<Result<String, _>>().ok()
}

/// The property in which a string schema names its character set, if that is not UTF-8.
const CHARSET: &str = "__charset";

/// A value of `N` bytes. `write` and `read` give `None` for what is out of range.
struct Fixed<T, W, R, const N: usize> {
    kind: SchemaKind,
    name: &'static str,
    write: W,
    read: R,
    value: PhantomData<fn() -> T>,
}

fn fixed<T: 'static, const N: usize>(
    kind: SchemaKind,
    name: &'static str,
    write: impl Fn(&T) -> Option<[u8; N]> + Send + Sync + 'static,
    read: impl Fn([u8; N]) -> Option<T> + Send + Sync + 'static,
) -> Schema<T> {
    Schema::custom(Fixed { kind, name, write, read, value: PhantomData })
}

impl<T: 'static, W, R, const N: usize> Codec<T> for Fixed<T, W, R, N>
where
    W: Fn(&T) -> Option<[u8; N]> + Send + Sync + 'static,
    R: Fn([u8; N]) -> Option<T> + Send + Sync + 'static,
{
    fn encode(&self, value: &T, out: &mut Vec<u8>) -> Result<(), Error> {
        let bytes = (self.write)(value).ok_or_else(|| out_of_range(self.kind))?;
        out.extend_from_slice(&bytes);
        Ok(())
    }

    fn decode(&self, bytes: &[u8]) -> Result<T, Error> {
        let Ok(array) = <[u8; N]>::try_from(bytes) else {
            let name = self.kind.name();
            return Err(invalid(format_args!("{name} takes {N} bytes, and the payload has {}", bytes.len())));
        };
        (self.read)(array).ok_or_else(|| out_of_range(self.kind))
    }

    fn info(&self) -> Option<SchemaInfo> {
        Some(SchemaInfo::new(self.kind, "").with_name(self.name))
    }
}

fn out_of_range(kind: SchemaKind) -> Error {
    invalid(format_args!("the value is out of the range of {}", kind.name()))
}

impl Schema<bool> {
    /// A boolean. As in Java, any byte but 0 is true.
    pub fn boolean() -> Self {
        fixed(SchemaKind::Bool, "Boolean", |&value| Some([u8::from(value)]), |[byte]| Some(byte != 0))
    }
}

/// Each row has the Rust type, the kind, the name that is registered, and the constructors for the two byte orders.
macro_rules! numbers {
    ($($number:ident $kind:ident $name:literal $big:ident $($little:ident)?,)*) => {$(
        impl Schema<$number> {
            /// A number, big-endian, as the Java client writes it.
            pub fn $big() -> Self {
                let write = |value: &$number| Some(value.to_be_bytes());
                fixed(SchemaKind::$kind, $name, write, |bytes| Some($number::from_be_bytes(bytes)))
            }

            $(
            /// A number, little-endian, as the Go client writes integers. Nothing in a message or a schema shows the order.
            pub fn $little() -> Self {
                let write = |value: &$number| Some(value.to_le_bytes());
                fixed(SchemaKind::$kind, $name, write, |bytes| Some($number::from_le_bytes(bytes)))
            }
            )?
        }
    )*};
}

numbers! {
    i8 Int8 "INT8" int8,
    i16 Int16 "INT16" int16 int16_le,
    i32 Int32 "INT32" int32 int32_le,
    i64 Int64 "INT64" int64 int64_le,
    f32 Float "Float" float float_le,
    f64 Double "Double" double double_le,
}

impl Schema<SystemTime> {
    /// Java's `Date`: a moment, rounded down to the millisecond.
    pub fn date() -> Self {
        Self::millis(SchemaKind::Date, "Date")
    }

    /// Java's `Time`: a moment, rounded down to the millisecond.
    pub fn time() -> Self {
        Self::millis(SchemaKind::Time, "Time")
    }

    /// Java's `Timestamp`: a moment, rounded down to the millisecond.
    pub fn timestamp() -> Self {
        Self::millis(SchemaKind::Timestamp, "Timestamp")
    }

    /// Java's `Instant`: a moment, to the nanosecond.
    pub fn instant() -> Self {
        let write = |time: &SystemTime| {
            let nanos = LocalDateTime::from_system_time(*time)?.nanos();
            let seconds = i64::try_from(nanos.div_euclid(1_000_000_000)).ok()?;
            join(seconds, &(nanos.rem_euclid(1_000_000_000) as i32).to_be_bytes())
        };
        let read = |bytes: [u8; 12]| {
            let seconds = i64::from_be_bytes(*bytes.first_chunk()?);
            let nanos = i32::from_be_bytes(*bytes.last_chunk()?);
            LocalDateTime::from_nanos(i128::from(seconds) * 1_000_000_000 + i128::from(nanos))?.to_system_time()
        };
        fixed(SchemaKind::Instant, "Instant", write, read)
    }

    fn millis(kind: SchemaKind, name: &'static str) -> Self {
        let write = |time: &SystemTime| {
            let millis = LocalDateTime::from_system_time(*time)?.nanos().div_euclid(1_000_000);
            i64::try_from(millis).ok().map(i64::to_be_bytes)
        };
        fixed(kind, name, write, |bytes| {
            LocalDateTime::from_nanos(i128::from(i64::from_be_bytes(bytes)) * 1_000_000)?.to_system_time()
        })
    }
}

impl Schema<LocalDate> {
    /// Java's `LocalDate`.
    pub fn local_date() -> Self {
        let read = |bytes| LocalDate::from_days(i64::from_be_bytes(bytes));
        fixed(SchemaKind::LocalDate, "LocalDate", |date: &LocalDate| Some(date.days().to_be_bytes()), read)
    }
}

impl Schema<LocalTime> {
    /// Java's `LocalTime`.
    pub fn local_time() -> Self {
        let read = |bytes| LocalTime::from_nanos(i64::from_be_bytes(bytes));
        fixed(SchemaKind::LocalTime, "LocalTime", |time: &LocalTime| Some(time.nanos().to_be_bytes()), read)
    }
}

impl Schema<LocalDateTime> {
    /// Java's `LocalDateTime`.
    pub fn local_date_time() -> Self {
        let write = |moment: &LocalDateTime| join(moment.date().days(), &moment.time().nanos().to_be_bytes());
        let read = |bytes: [u8; 16]| {
            let days = i64::from_be_bytes(*bytes.first_chunk()?);
            let nanos = i64::from_be_bytes(*bytes.last_chunk()?);
            Some(LocalDateTime::new(LocalDate::from_days(days)?, LocalTime::from_nanos(nanos)?))
        };
        fixed(SchemaKind::LocalDateTime, "LocalDateTime", write, read)
    }
}

/// Two numbers one after the other. `second` has the rest of the `N` bytes.
fn join<const N: usize>(first: i64, second: &[u8]) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    let (head, tail) = bytes.split_first_chunk_mut()?;
    *head = first.to_be_bytes();
    tail.copy_from_slice(second);
    Some(bytes)
}
