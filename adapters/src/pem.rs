//! PEM as people keep it: with any line ends, a byte order mark, indentation, or text around the blocks.

use geminga_proto::internal::base64;
use zeroize::Zeroizing;

use crate::material::Secret;

pub(crate) struct Block {
    pub(crate) label: String,
    pub(crate) der: Secret,
}

/// An error says what is wrong, to follow the name of the file. It never quotes the contents.
pub(crate) fn blocks(bytes: &[u8]) -> Result<Vec<Block>, &'static str> {
    let text = Zeroizing::new(String::from_utf8_lossy(bytes).into_owned());
    let parse = |block: &str| {
        let (label, rest) = block.split_once("-----").ok_or(CUT_SHORT)?;
        let (body, _) = rest.split_once("-----END ").ok_or(CUT_SHORT)?;
        if label.starts_with("ENCRYPTED") || body.contains("Proc-Type:") {
            return Err("holds a key that is protected by a password");
        }
        let mut digits = Zeroizing::new(String::with_capacity(body.len()));
        digits.extend(body.split_whitespace());
        let der = base64::decode(&digits).ok_or("has a PEM block that is not base64")?;
        Ok(Block { label: label.to_owned(), der: Zeroizing::new(der) })
    };
    text.split("-----BEGIN ").skip(1).map(parse).collect()
}

const CUT_SHORT: &str = "has a PEM block without an end";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_blocks_matter() {
        let text = "\u{feff}-----BEGIN A-----\r\n  aG\r\n  k=\r\n-----END A-----\r\nnote\n-----BEGIN B C-----aG8-----END B C-----";
        let found = blocks(text.as_bytes()).unwrap();
        let found: Vec<_> = found.iter().map(|block| (&*block.label, &block.der[..])).collect();
        assert_eq!(found, [("A", &b"hi"[..]), ("B C", b"ho")]);
        assert_eq!(blocks(b"-----BEGIN A-----\naGk=").err(), Some(CUT_SHORT));
    }
}
