//! Avro's `int` and `long`, which take fewer bytes the nearer they are to zero.
//!
//! Zigzag coding first maps 0, -1, 1, -2 and so on to 0, 1, 2, 3. That number is written seven bits at a time, the
//! lowest first, with the high bit set in every byte but the last.

use super::fault::Fault;

#[inline]
pub(super) fn write(out: &mut Vec<u8>, number: i64) {
    let mut zigzag = ((number << 1) ^ (number >> 63)) as u64;
    while zigzag >= 0x80 {
        out.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    out.push(zigzag as u8);
}

#[inline]
pub(super) fn read(input: &mut &[u8]) -> Result<i64, Fault> {
    let mut zigzag = 0;
    for (index, &byte) in input.iter().take(10).enumerate() {
        zigzag |= u64::from(byte & 0x7f) << (7 * index);
        // Nine bytes hold 63 bits, so the tenth may add only one.
        if byte < 0x80 && (index < 9 || byte < 2) {
            *input = &input[index + 1..];
            return Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
        }
    }
    Err(if input.len() < 10 { Fault::ended() } else { Fault::new("a number has more than 64 bits") })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_written_and_read_back() {
        let mut out = Vec::new();
        for number in [0, -1, 1, -64, 64] {
            write(&mut out, number);
        }
        assert_eq!(out, [0x00, 0x01, 0x02, 0x7f, 0x80, 0x01]);
        for number in [i64::MIN, -1, 64, i64::MAX] {
            out.clear();
            write(&mut out, number);
            let mut input = &out[..];
            assert_eq!(read(&mut input).unwrap(), number);
            assert!(input.is_empty());
        }
    }

    #[test]
    fn a_number_that_is_cut_short_or_too_large_is_refused() {
        assert!(read(&mut &[0x80u8][..]).is_err());
        let mut too_large = [0xffu8; 10];
        too_large[9] = 0x02;
        assert!(read(&mut &too_large[..]).is_err());
    }
}
