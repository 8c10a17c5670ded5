//! Kubernetes quantities (`500m`, `1.5Gi`, `1e3`), read exactly and written for people.

use super::{Amount, CPU, MIB, PODS, is_extended};

const LONGEST: usize = 64;
const LARGEST: Amount = i64::MAX as Amount;
const BINARY_SUFFIXES: [(&str, u32); 6] =
    [("Ei", 60), ("Pi", 50), ("Ti", 40), ("Gi", 30), ("Mi", 20), ("Ki", 10)];

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum QuantityError {
    #[error("is not a quantity; write a number with an optional suffix, such as 2, 500m or 16Gi")]
    Malformed,
    #[error("is negative; write zero or more")]
    Negative,
    #[error("is too large; write less than 8Ei")]
    TooLarge,
}

/// Reads a quantity of `resource`. Fractions of a unit round up, as in kube-scheduler.
pub fn parse_amount(resource: &str, text: &str) -> Result<Amount, QuantityError> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let end = unsigned.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(unsigned.len());
    let (number, suffix) = unsigned.split_at(end);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if text.len() > LONGEST || fraction.contains('.') || whole.len() + fraction.len() == 0 {
        return Err(QuantityError::Malformed);
    }
    let (shift, exponent) = parse_suffix(suffix).ok_or(QuantityError::Malformed)?;
    let fraction = fraction.trim_end_matches('0');
    let digits: Amount = format!("0{whole}{fraction}").parse().map_err(|_| QuantityError::TooLarge)?;
    if digits == 0 {
        return Ok(0);
    }
    if text.starts_with('-') {
        return Err(QuantityError::Negative);
    }
    let exponent = i32::from(exponent) - fraction.len() as i32 + if resource == CPU { 3 } else { 0 };
    let value = digits.checked_mul(1 << shift).ok_or(QuantityError::TooLarge)?;
    let power = Amount::checked_pow(10, exponent.unsigned_abs());
    let amount = if exponent < 0 {
        Some(power.map_or(1, |power| (value - 1) / power + 1))
    } else {
        power.and_then(|power| value.checked_mul(power))
    };
    amount.filter(|amount| *amount <= LARGEST).ok_or(QuantityError::TooLarge)
}

/// The suffix as a power of two and a power of ten.
fn parse_suffix(suffix: &str) -> Option<(u32, i16)> {
    if let Some((_, shift)) = BINARY_SUFFIXES.iter().find(|(name, _)| *name == suffix) {
        return Some((*shift, 0));
    }
    let exponent = match suffix {
        "n" => -9,
        "u" => -6,
        "m" => -3,
        "" => 0,
        "k" => 3,
        "M" => 6,
        "G" => 9,
        "T" => 12,
        "P" => 15,
        "E" => 18,
        _ => suffix.strip_prefix(['e', 'E'])?.parse().ok()?,
    };
    Some((0, exponent))
}

/// Writes an amount as a quantity that [`parse_amount`] reads back exactly.
pub fn format_amount(resource: &str, amount: Amount) -> String {
    if resource == CPU {
        return if amount % 1000 == 0 { (amount / 1000).to_string() } else { format!("{amount}m") };
    }
    let suffix = BINARY_SUFFIXES.iter().find(|(_, shift)| amount != 0 && amount % (1 << shift) == 0);
    match suffix {
        Some((suffix, shift)) if is_bytes(resource) => format!("{}{suffix}", amount >> shift),
        _ => amount.to_string(),
    }
}

/// Like [`format_amount`], but cuts bytes to whole MiB: a share of a cluster is rarely round.
pub(super) fn format_roughly(resource: &str, amount: Amount) -> String {
    format_amount(resource, if is_bytes(resource) && amount > MIB { amount - amount % MIB } else { amount })
}

fn is_bytes(resource: &str) -> bool {
    resource != CPU && resource != PODS && !is_extended(resource)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn reads_every_notation() {
        for (resource, text, amount) in [
            ("cpu", "1", 1000),
            ("cpu", "1500m", 1500),
            ("cpu", ".5", 500),
            ("cpu", "100u", 1),
            ("cpu", "+2.", 2000),
            ("memory", "1408Mi", 1408 << 20),
            ("memory", "1.5Gi", 3 << 29),
            ("memory", "129e6", 129_000_000),
            ("memory", "1E", 1_000_000_000_000_000_000),
            ("memory", "1e-300", 1),
            ("memory", "1288490188800m", 1_288_490_189),
            ("memory", "9007199254740993", 9_007_199_254_740_993),
        ] {
            assert_eq!(parse_amount(resource, text), Ok(amount), "{text}");
        }
    }

    #[test]
    fn says_what_is_wrong() {
        for text in ["", "Mi", "16g", "1.2.3", "1 Gi", "1e", "--1"] {
            assert_eq!(parse_amount("memory", text), Err(QuantityError::Malformed), "{text}");
        }
        assert_eq!(parse_amount("cpu", "-1"), Err(QuantityError::Negative));
        assert_eq!(parse_amount("memory", "8Ei"), Err(QuantityError::TooLarge));
        assert_eq!(parse_amount("memory", "1e300"), Err(QuantityError::TooLarge));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(512))]

        #[test]
        fn what_is_written_reads_back(base in 0..1_i128 << 32, shift in 0..31_u32, resource in "cpu|memory|a/b") {
            let amount = base << shift;
            prop_assert_eq!(parse_amount(&resource, &format_amount(&resource, amount)), Ok(amount));
        }

        #[test]
        fn any_text_gives_an_amount_in_range_or_an_error(text in "[-+]?[0-9.]{0,45}([eE]-?[0-9]{0,6}|[KMEm]i?|é)?") {
            prop_assert!(parse_amount("cpu", &text).map_or(true, |amount| (0..=LARGEST).contains(&amount)));
        }
    }
}
