//! JSON Schema. A payload is JSON text, and exactly its bytes are validated.

mod dynamic;
mod patterns;
mod stack;
mod text;
mod typed;
mod validator;

pub(crate) use dynamic::JsonTranscoder;
pub use typed::JsonSchema;

#[cfg(test)]
mod tests;
