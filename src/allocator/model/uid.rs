//! A pod's UID. The ledger keys everything by it, so the usual kind is kept as a number.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::num::NonZeroU64;
use std::sync::Arc;

use serde::{Serialize, Serializer};

const HYPHENS: [usize; 4] = [8, 13, 18, 23];

/// It prints as exactly the text that it was read from.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Uid(Form);

/// Either form fits into 16 bytes, because the second half of a UUID is never zero and the pointer is thin.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Form {
    Uuid(u64, NonZeroU64),
    Text(Arc<Box<str>>),
}

impl Uid {
    /// Makes up a UID for a simulated pod, which is the `number`th of its `group`.
    pub fn numbered(group: u64, number: u64) -> Self {
        Self(Form::Uuid(group, NonZeroU64::MIN.saturating_add(number)))
    }

    /// A short hash. It is stored, so it has to stay the same from one release to the next.
    pub fn fingerprint(&self) -> u16 {
        let mut crc = flate2::Crc::new();
        crc.update(self.to_string().as_bytes());
        crc.sum() as u16
    }
}

/// Reads a UUID, but only in the lowercase spelling that the API server uses.
fn uuid(text: &str) -> Option<Form> {
    let mut bytes = <[u8; 36]>::try_from(text.as_bytes()).ok()?.into_iter().enumerate();
    let number = bytes.try_fold(0_u128, |number, (index, byte)| match byte {
        _ if HYPHENS.contains(&index) => (byte == b'-').then_some(number),
        b'0'..=b'9' => Some(number << 4 | u128::from(byte - b'0')),
        b'a'..=b'f' => Some(number << 4 | u128::from(byte - b'a' + 10)),
        _ => None,
    })?;
    Some(Form::Uuid((number >> 64) as u64, NonZeroU64::new(number as u64)?))
}

impl From<&str> for Uid {
    fn from(text: &str) -> Self {
        Self(uuid(text).unwrap_or_else(|| Form::Text(Arc::new(text.into()))))
    }
}

impl Hash for Uid {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        match &self.0 {
            Form::Uuid(high, low) => state.write_u128(u128::from(*high) << 64 | u128::from(low.get())),
            Form::Text(text) => text.hash(state),
        }
    }
}

impl fmt::Display for Uid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Form::Text(text) => f.write_str(text),
            Form::Uuid(high, low) => {
                let (a, b, c) = (high >> 32, high >> 16 & 0xffff, high & 0xffff);
                let (d, e) = (low.get() >> 48, low.get() & 0xffff_ffff_ffff);
                write!(f, "{a:08x}-{b:04x}-{c:04x}-{d:04x}-{e:012x}")
            }
        }
    }
}

impl fmt::Debug for Uid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_string().fmt(f)
    }
}

impl Serialize for Uid {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_uuid_takes_sixteen_bytes_and_no_heap() {
        assert!(matches!(Uid::from("0a1b2c3d-9213-47b9-b6d3-00000000000f").0, Form::Uuid(..)));
        assert_eq!(size_of::<Uid>(), 16);
    }

    #[test]
    fn a_fingerprint_is_the_low_half_of_the_texts_crc_32() {
        assert_eq!(Uid::from("123456789").fingerprint(), 0x3926);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(500))]

        #[test]
        fn any_text_comes_back_as_it_was(
            text in "[0-9a-f]{8}-[0-9a-fA]{4}[-_][0-9a-f]{4}-(0{4}-0{12}|[0-9a-f]{4}-[0-9a-f]{12})|.{0,40}"
        ) {
            prop_assert_eq!(Uid::from(&*text).to_string(), text);
        }
    }
}
