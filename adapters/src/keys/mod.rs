//! The keys of end-to-end encryption, for [`ClientBuilder::keys`](crate::ClientBuilder::keys).
//!
//! Messages are encrypted with a *data key*, which a producer with an [`Encryption`](crate::Encryption) makes at
//! random. The producer *wraps* it, that is, encrypts it with each recipient's public key, and sends the wrapped copies
//! with every message. A consumer unwraps one with its private key, and keeps the data key. So the keys of this module
//! are asked for per data key, never per message.
//!
//! [`KeyRing`] is the usual source of keys, and its page has an example.

// The protocol core encrypts and decrypts the messages. It has no files and no randomness, so it asks for each data key
// to be made and wrapped, or unwrapped. `keeper` answers it: it gets each `Key` from the user's `KeySource`, and the
// key does the work with `parse` and `ecies`. `KeyRing` also answers it directly, for an event loop of the user's own.

mod ecies;
mod keeper;
mod key;
mod parse;
mod ring;
mod source;
mod unwrapping;

use geminga_core::{Error, ErrorKind, KeyFault};
use zeroize::Zeroizing;

pub(crate) use self::keeper::Keeper;
pub use self::key::Key;
pub use self::ring::KeyRing;
pub use self::source::{KeyQuery, KeySource};

/// A data key that is not wrapped: the 256 bits of an AES key.
type PlainKey = Zeroizing<[u8; 32]>;

fn key_error(fault: KeyFault, text: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Key(fault), text)
}
