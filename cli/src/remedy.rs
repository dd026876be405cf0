//! The library's errors in the command's words.
//!
//! Advice that names a method comes with a [`Remedy`]. This is the one place that gives each its flag.

use steady_kafka::{Error, Remedy};

/// The message of `error`, with advice that the command's user can follow.
pub fn explain(error: &Error) -> String {
    match error.remedy().and_then(advice) {
        Some(advice) => format!("{}. {advice}", error.without_advice()),
        None => error.to_string(),
    }
}

fn advice(remedy: Remedy) -> Option<String> {
    const RESET: &str = "move the group with `steady groups reset`";
    Some(match remedy {
        Remedy::SkipGap => format!("To go on, give --on-gap earliest, or {RESET}"),
        Remedy::SeekPast(offset) => {
            let place = offset.map_or("past it".into(), |offset| format!("at offset {offset}"));
            format!("Nothing was skipped. To give up that batch, start {place} with -o, or {RESET}")
        }
        Remedy::ChooseStart => format!("Choose another start with -o, or {RESET}"),
        Remedy::SkipInvalid => {
            "Nothing was skipped. To pass over such records, give --skip-invalid".into()
        }
        Remedy::AllowUnfencedOffsets => "To accept that, give --allow-unfenced-offsets".into(),
        Remedy::Append => {
            "To copy from the beginning all the same, give --append, this once".into()
        }
        Remedy::AllowExpiry => {
            "Change the topic's settings with `steady configs alter`, or give --allow-expiry".into()
        }
        Remedy::AllowRestamping => {
            "Set it to CreateTime with `steady configs alter`, or give --allow-restamping".into()
        }
        Remedy::ShortenBatchWait => "Shorten --batch-wait, or raise that limit".into(),
        Remedy::NameMessage => "Name one with --value-message, or for keys --key-message".into(),
        Remedy::RegisterSchema => "Give --register to have it registered".into(),
        _ => return None,
    })
}
