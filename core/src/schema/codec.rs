//! Codecs: schemas that concern only the payload. The built-in types use the same trait as a program's own.

use super::format::{Draft, Format, Raw, unexpected_null};
use super::{Schema, invalid};
use crate::error::Error;
use crate::schema_info::{SchemaInfo, SchemaKind};

/// An encoding of your own, for [`Schema::custom`].
///
/// ```
/// use std::net::Ipv4Addr;
///
/// use geminga_core::schema::{Codec, Schema};
/// use geminga_core::{Error, ErrorKind};
///
/// /// An address as its four bytes.
/// struct Octets;
///
/// impl Codec<Ipv4Addr> for Octets {
///     fn encode(&self, address: &Ipv4Addr, out: &mut Vec<u8>) -> Result<(), Error> {
///         out.extend(address.octets());
///         Ok(())
///     }
///
///     fn decode(&self, bytes: &[u8]) -> Result<Ipv4Addr, Error> {
///         match <[u8; 4]>::try_from(bytes) {
///             Ok(octets) => Ok(Ipv4Addr::from(octets)),
///             Err(_) => Err(Error::new(ErrorKind::Schema, "an address has four bytes")),
///         }
///     }
/// }
///
/// let schema = Schema::<Ipv4Addr>::custom(Octets);
/// let message = schema.encode(&Ipv4Addr::LOCALHOST)?;
/// assert_eq!(message.payload(), Some(&[127u8, 0, 0, 1][..]));
/// assert_eq!(schema.decode_outgoing(&message)?, Ipv4Addr::LOCALHOST);
/// # Ok::<(), Error>(())
/// ```
pub trait Codec<T>: Send + Sync + 'static {
    /// Appends the value's bytes to `out`, and leaves what is already there.
    ///
    /// # Errors
    ///
    /// Any, for a value that cannot be written. Nothing is sent then.
    fn encode(&self, value: &T, out: &mut Vec<u8>) -> Result<(), Error>;

    /// Reads a whole payload.
    ///
    /// # Errors
    ///
    /// Any, for bytes that are no value. [`Schema::decode`] reports its text as
    /// [`ErrorKind::Schema`](crate::ErrorKind::Schema).
    fn decode(&self, bytes: &[u8]) -> Result<T, Error>;

    /// What to register with the broker. By default, nothing.
    fn info(&self) -> Option<SchemaInfo> {
        None
    }

    /// What reads the messages of a writer with this schema, if not this codec. It is asked once per version. With
    /// `None`, a writer of another [kind](SchemaInfo::kind) than a registered codec's is refused.
    ///
    /// # Errors
    ///
    /// Any, for a writer whose messages cannot be read. Each of them then fails with its text.
    fn resolve(&self, writer: &SchemaInfo) -> Result<Option<Schema<T>>, Error> {
        let _ = writer;
        Ok(None)
    }

    /// Whether a message must fail, rather than be read with this codec, when its writer's schema cannot be fetched.
    /// If that schema has been deleted, a codec with an [`info`](Self::info) reads the message either way.
    fn needs_writer(&self) -> bool {
        false
    }
}

impl<T: 'static> Schema<T> {
    /// A schema with a codec of your own.
    pub fn custom(codec: impl Codec<T>) -> Self {
        Self::new(Payload(codec))
    }
}

/// A codec as a format: it never writes a null or a key, and cannot read a null.
struct Payload<C>(C);

impl<T, C: Codec<T>> Format<T> for Payload<C> {
    fn encode(&self, value: &T, draft: &mut Draft<'_>) -> Result<(), Error> {
        self.0.encode(value, draft.payload_mut())
    }

    fn decode(&self, raw: Raw<'_>) -> Result<T, Error> {
        self.0.decode(raw.payload().ok_or_else(unexpected_null)?)
    }

    fn info(&self) -> Option<SchemaInfo> {
        self.0.info()
    }

    fn resolve(&self, writer: &SchemaInfo) -> Result<Option<Schema<T>>, Error> {
        let resolved = self.0.resolve(writer)?;
        if resolved.is_none()
            && let Some(own) = self.0.info()
        {
            check_kind(writer, own.kind())?;
        }
        Ok(resolved)
    }

    fn needs_writer(&self) -> bool {
        self.0.needs_writer()
    }
}

/// Refuses a writer of another kind. A namespace can let a topic's type change, and the bytes of one type often pass
/// for another's, which would give a wrong value and no error. Raw bytes go with anything, and the two Protobuf kinds
/// have the same payloads.
pub(super) fn check_kind(writer: &SchemaInfo, own: SchemaKind) -> Result<(), Error> {
    use SchemaKind::{Bytes, Protobuf, ProtobufNative};
    match (writer.kind(), own) {
        (_, Bytes) | (Bytes, _) | (Protobuf, ProtobufNative) | (ProtobufNative, Protobuf) => Ok(()),
        (written, own) if written == own => Ok(()),
        (written, own) => Err(invalid(format_args!("it was written as {}, not {}", written.name(), own.name()))),
    }
}
