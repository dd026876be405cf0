//! Decimals as text, exactly.

use bigdecimal::BigDecimal;
use bigdecimal::num_bigint::{BigInt, Sign};

use super::fault::{Checked, Fault, fail};
use super::limits::MAX_DIGITS;
use super::wire::{Input, put_bytes, put_long};

/// The text of the unscaled value in `bytes`, which is big-endian two's complement.
pub(super) fn to_text(bytes: &[u8], scale: i64) -> Checked<String> {
    if bytes.len() > MAX_DIGITS || scale.unsigned_abs() > MAX_DIGITS as u64 {
        return Err(too_long());
    }
    let number = BigDecimal::new(BigInt::from_signed_bytes_be(bytes), scale);
    if number.digits() > MAX_DIGITS as u64 {
        return Err(too_long());
    }
    Ok(match scale {
        0.. => number.to_plain_string(),
        // Written out, it would come back with a scale of 0.
        _ => format!("{}e{}", number.as_bigint_and_scale().0, -scale),
    })
}

/// The unscaled value of `text`, in `size` bytes or else in as few as possible. It never rounds.
pub(super) fn from_text(
    text: &str,
    precision: usize,
    scale: usize,
    size: Option<usize>,
) -> Checked<Vec<u8>> {
    if scale.max(size.unwrap_or(0)) > MAX_DIGITS {
        return Err(too_long());
    }
    let number = parse(text)?;
    let scaled = number.with_scale(scale as i64);
    if scaled != number {
        fail!("the decimal has more than {scale} digits after the point");
    }
    if scaled.digits() > precision.min(MAX_DIGITS) as u64 {
        fail!(
            "the decimal has more than {} digits",
            precision.min(MAX_DIGITS)
        );
    }
    let unscaled = scaled.into_bigint_and_scale().0;
    let bytes = unscaled.to_signed_bytes_be();
    let Some(padding) = size.unwrap_or(bytes.len()).checked_sub(bytes.len()) else {
        fail!(
            "the decimal needs {} bytes, which is more than its fixed has",
            bytes.len()
        );
    };
    let fill = if unscaled.sign() == Sign::Minus {
        0xff
    } else {
        0
    };
    Ok([vec![fill; padding], bytes].concat())
}

/// The text of a `big-decimal`, whose bytes hold its scale too.
pub(super) fn big_to_text(bytes: &[u8]) -> Checked<String> {
    let mut input = Input(bytes);
    let (unscaled, scale) = (input.bytes()?, input.long()?);
    if !input.0.is_empty() {
        fail!("a big-decimal has bytes after its scale");
    }
    to_text(unscaled, scale)
}

pub(super) fn big_from_text(text: &str) -> Checked<Vec<u8>> {
    let ((unscaled, scale), mut bytes) = (parse(text)?.into_bigint_and_scale(), Vec::new());
    put_bytes(&mut bytes, &unscaled.to_signed_bytes_be());
    put_long(&mut bytes, scale);
    Ok(bytes)
}

fn parse(text: &str) -> Checked<BigDecimal> {
    if text.len() > 2 * MAX_DIGITS {
        return Err(too_long());
    }
    // `BigDecimal` takes more than JSON does, such as `1_000` and `1.-5`.
    let number = text
        .parse::<f64>()
        .ok()
        .and(text.parse::<BigDecimal>().ok());
    let number = number.ok_or_else(|| Fault::new("expected a decimal number"))?;
    if (number.digits()).max(number.fractional_digit_count().unsigned_abs()) > MAX_DIGITS as u64 {
        return Err(too_long());
    }
    Ok(number)
}

fn too_long() -> Fault {
    Fault::new(format_args!(
        "a decimal is beyond the limit of {MAX_DIGITS} digits"
    ))
}
