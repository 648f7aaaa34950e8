/// The CRC-32 of zlib. A ring extends one prefix millions of times by four bytes, so this is a bare word.
#[derive(Clone, Copy, Debug)]
pub struct Crc32(u32);

const POLYNOMIAL: u32 = 0xedb8_8320;

static TABLE: [u32; 256] = {
    let mut table = [0; 256];
    let mut byte = 0;
    while byte < 256 {
        let (mut remainder, mut bit) = (byte as u32, 0);
        while bit < 8 {
            remainder = (remainder >> 1) ^ ((remainder & 1) * POLYNOMIAL);
            bit += 1;
        }
        table[byte] = remainder;
        byte += 1;
    }
    table
};

impl Crc32 {
    /// The checksum of a text that starts with `bytes`.
    pub fn of(bytes: &[u8]) -> Self {
        Self(u32::MAX).then(bytes)
    }

    /// The checksum of the text so far, followed by `bytes`.
    #[inline]
    pub fn then(self, bytes: &[u8]) -> Self {
        Self(bytes.iter().fold(self.0, |state, &byte| TABLE[usize::from(state as u8 ^ byte)] ^ (state >> 8)))
    }

    /// The checksum as a number.
    #[inline]
    pub fn value(self) -> u32 {
        !self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_gives_the_standard_check_value() {
        assert_eq!(Crc32::of(b"1234").then(b"56789").value(), 0xcbf4_3926);
    }
}
