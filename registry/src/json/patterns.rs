//! In `[\w-.]`, which is common for email addresses, Java and JavaScript take the hyphen as it is.
//! jsonschema takes it for a range, and refuses the whole schema.

use serde_json::Value;

/// Escapes such hyphens in every `pattern` of a schema.
pub(super) fn mend(schema: &mut Value) {
    match schema {
        Value::Array(items) => items.iter_mut().for_each(mend),
        Value::Object(members) => {
            for (name, member) in members {
                match (name.as_str(), member) {
                    ("pattern", Value::String(pattern)) => *pattern = escape_hyphens(pattern),
                    // These hold data.
                    ("const" | "enum", _) => {}
                    (_, member) => mend(member),
                }
            }
        }
        _ => {}
    }
}

fn escape_hyphens(pattern: &str) -> String {
    let (mut mended, mut is_in_class) = (String::new(), false);
    let mut chars = pattern.chars().peekable();
    while let Some(next) = chars.next() {
        mended.push(next);
        match next {
            '[' | ']' => is_in_class = next == '[',
            '\\' => {
                let escaped = chars.next();
                mended.extend(escaped);
                let is_set = matches!(escaped, Some('w' | 'W' | 'd' | 'D' | 's' | 'S'));
                if is_in_class && is_set && chars.peek() == Some(&'-') {
                    mended.push('\\');
                }
            }
            _ => {}
        }
    }
    mended
}
