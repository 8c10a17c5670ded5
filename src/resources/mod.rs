//! Amounts of CPU, memory and other resources: Kubernetes quantities, and vectors of them.

mod quantity;
mod vector;

pub use quantity::{QuantityError, format_amount, parse_amount};
pub use vector::{Portion, Resources};

/// Millicores for CPU; bytes or pieces for everything else.
///
/// A single quantity is at most `i64::MAX`, so no sum over a cluster's pods can overflow.
pub type Amount = i128;

pub const CPU: &str = "cpu";
pub const MEMORY: &str = "memory";
pub const PODS: &str = "pods";
pub const MIB: Amount = 1 << 20;

/// Whether this is a device or another vendor-named resource, such as `nvidia.com/gpu`.
#[inline]
pub fn is_extended(name: &str) -> bool {
    name.bytes().any(|byte| byte == b'/')
}

// The processor divides and converts 64-bit numbers itself; wider ones take a slow library call.

#[inline]
pub fn float(amount: Amount) -> f64 {
    #[cold]
    #[inline(never)]
    fn wide(amount: Amount) -> f64 {
        amount as f64
    }
    i64::try_from(amount).map_or_else(|_| wide(amount), |narrow| narrow as f64)
}

/// Rounds towards zero.
#[inline]
pub fn divide(amount: Amount, by: Amount) -> Amount {
    match (u64::try_from(amount), u64::try_from(by)) {
        (Ok(amount), Ok(by)) => Amount::from(amount / by),
        _ => amount / by,
    }
}

/// `amount` times `factor`, rounded down. 30% of 10 is 3, although 0.3 as a float is less than 0.3.
pub fn scale(amount: Amount, factor: f64) -> Amount {
    if factor == 1.0 || amount == 0 {
        return amount;
    }
    let product = float(amount) * factor;
    let nearest = product.round();
    let exact = if (product - nearest).abs() <= nearest.abs() * 1e-14 { nearest } else { product.floor() };
    if exact.abs() < 9e18 { Amount::from(exact as i64) } else { exact.clamp(-1e30, 1e30) as Amount }
}
