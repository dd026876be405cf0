//! Gives validation the stack that it may need.
//!
//! jsonschema recurses once for each `$ref` that it follows, and a schema can chain any number of
//! them for each level of a record. An overflow would abort the process.

use std::thread;

use serde_json::Value;
use steady_kafka_client::Result;
use steady_kafka_client::codec::{invalid, unavailable};

use super::text::quoting;

/// The keywords that apply another schema to the same value.
const IN_PLACE: [&str; 10] = [
    "$ref",
    "$dynamicRef",
    "$recursiveRef",
    "allOf",
    "anyOf",
    "oneOf",
    "not",
    "if",
    "dependencies",
    "dependentSchemas",
];
/// The most levels that serde_json parses.
const MAX_DEPTH: usize = 128;
/// The stack for one step. An unoptimised build takes less than half of this.
const STEP_BYTES: usize = 4096;
/// The steps that are taken on the caller's stack.
const CALLERS_STEPS: usize = 512;
const MAX_STEPS: usize = 1 << 18;

/// How many steps on the way to a reference `schema` has. Validation takes each at most once for
/// one value.
pub(super) fn steps(schema: &Value) -> usize {
    match schema {
        Value::Array(items) => items.iter().map(steps).sum(),
        Value::Object(members) => {
            let below: usize = members.values().map(steps).sum();
            let keywords = if below > 0 {
                &IN_PLACE[..]
            } else {
                &IN_PLACE[..3]
            };
            below + usize::from(keywords.iter().any(|name| members.contains_key(*name)))
        }
        _ => 0,
    }
}

/// Runs `validate` here, or on a thread of its own if that many `steps` for each level of `json`
/// could be too many.
#[inline]
pub(super) fn with_room(
    steps: usize,
    json: &[u8],
    validate: impl FnOnce() -> Result<()> + Send,
) -> Result<()> {
    if steps * MAX_DEPTH <= CALLERS_STEPS {
        return validate();
    }
    let brackets = json
        .iter()
        .filter(|byte| matches!(byte, b'[' | b'{'))
        .count();
    if steps.saturating_mul(brackets + 1) <= CALLERS_STEPS {
        return validate();
    }
    match steps.saturating_mul(depth(json).min(MAX_DEPTH) + 1) {
        ..=CALLERS_STEPS => validate(),
        needed @ ..=MAX_STEPS => thread::scope(|scope| {
            let builder = thread::Builder::new().stack_size((needed + CALLERS_STEPS) * STEP_BYTES);
            let thread = builder.spawn_scoped(scope, validate).map_err(|error| {
                unavailable(format_args!("no thread to validate it on: {error}"))
            })?;
            thread
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        }),
        _ => Err(invalid(format_args!(
            "its levels times the references of its schema are over the limit of {MAX_STEPS}"
        ))),
    }
}

fn depth(json: &[u8]) -> usize {
    let (mut depth, mut deepest) = (0_usize, 0);
    for (byte, is_quoted) in quoting(json) {
        match byte {
            b'[' | b'{' if !is_quoted => depth += 1,
            b']' | b'}' if !is_quoted => depth = depth.saturating_sub(1),
            _ => {}
        }
        deepest = deepest.max(depth);
    }
    deepest
}
