//! Reads the small files that settings name: properties, certificates, keys and tokens.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Component, Path};

use zeroize::Zeroizing;

/// The bytes of a file, which may be secret. One over `max_bytes` is an error and is read no
/// further, so that a path such as `/dev/zero` cannot use up the memory.
pub(crate) fn read(path: &Path, max_bytes: usize) -> io::Result<Zeroizing<Vec<u8>>> {
    let mut bytes = Zeroizing::new(Vec::new());
    let mut file = File::open(path)?.take(max_bytes as u64 + 1);
    if file.read_to_end(&mut bytes)? <= max_bytes {
        return Ok(bytes);
    }
    Err(io::Error::other(match max_bytes >> 20 {
        0 => format!("it is over {} KiB", max_bytes >> 10),
        mebibytes => format!("it is over {mebibytes} MiB"),
    }))
}

/// Says that `what` cannot be read. A token or a key that was put where its path belongs is not printed.
pub(crate) fn unreadable(what: &str, path: &Path, why: &io::Error) -> String {
    match path.is_relative() && path.as_os_str().len() > 100 {
        true => format!("cannot read {what}: {why}. Give its path, and not its content"),
        false => format!("cannot read {what} {path:?}: {why}"),
    }
}

/// Decodes UTF-8, or UTF-16 that has a byte order mark. What is not valid becomes U+FFFD.
pub(crate) fn text(bytes: &[u8]) -> Zeroizing<String> {
    Zeroizing::new(encoding_rs::UTF_8.decode(bytes).0.into_owned())
}

/// Whether `path` begins like `C:/`. That is never so outside Windows.
pub(crate) fn starts_at_a_drive(path: &str) -> bool {
    let path = Path::new(path);
    path.has_root() && matches!(path.components().next(), Some(Component::Prefix(_)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_in_the_place_of_a_path_is_not_printed() {
        let (token, why) = ("eyJ0".repeat(40), io::ErrorKind::NotFound.into());
        assert!(!unreadable("it", token.as_ref(), &why).contains("eyJ0"));
        assert!(unreadable("it", "token.jwt".as_ref(), &why).contains("token.jwt"));
    }

    #[test]
    fn a_file_may_be_as_large_as_the_limit_and_no_larger() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, [0; 2048]).unwrap();
        assert_eq!(read(file.path(), 2048).unwrap().len(), 2048);
        let error = read(file.path(), 1024).unwrap_err();
        assert_eq!(error.to_string(), "it is over 1 KiB");
    }
}
