//! Reads PEM with `rustls-pki-types`.
//!
//! That reader wants each boundary on a line of its own (RFC 7468). PEM from a properties file has
//! lost its line breaks, and PEM from an environment variable often has them as `\n`. Java takes
//! both, so the line breaks are put back first. No error quotes the input, which may be a key.

use rustls::pki_types::pem::PemObject;
use zeroize::Zeroizing;

const DASHES: &str = "-----";
const BEGIN: &str = "-----BEGIN ";
const END: &str = "-----END ";

/// Text with at least one PEM section, laid out as `rustls-pki-types` reads it.
pub(super) struct Pem {
    text: Zeroizing<String>,
    encryption: Option<Encryption>,
}

/// How the private key in a PEM text is encrypted.
#[derive(Clone, Copy)]
pub(super) enum Encryption {
    /// The section holds an `EncryptedPrivateKeyInfo` (RFC 5958).
    Pkcs8,
    /// OpenSSL's traditional format, with the headers of RFC 1421.
    Traditional,
}

/// A section has no end, or is not Base64.
pub(super) struct Damaged;

impl Pem {
    /// `None` if `text` has no PEM section.
    pub(super) fn find(text: &str) -> Option<Self> {
        text.contains(BEGIN).then(|| Self::laid_out(text))
    }

    fn laid_out(source: &str) -> Self {
        // Room for all of it, so that no copy of a key is left behind in a buffer that was outgrown.
        let mut text = Zeroizing::new(String::with_capacity(3 * source.len()));
        let mut encryption = None;
        for piece in source.split(DASHES) {
            if piece.starts_with("BEGIN ") || piece.starts_with("END ") {
                // The reader skips a label that it does not know, so this one is read as plain.
                let boundary = piece.replace("ENCRYPTED PRIVATE KEY", "PRIVATE KEY");
                encryption = encryption.or((boundary != piece).then_some(Encryption::Pkcs8));
                text.extend(["\n", DASHES, &boundary, DASHES, "\n"]);
            } else if piece.trim_start().starts_with("Proc-Type:") {
                encryption = encryption.or(Some(Encryption::Traditional));
            } else {
                let lines = piece.split("\\n").flat_map(|line| line.split("\\r"));
                text.extend(lines.flat_map(str::split_whitespace));
            }
        }
        Self { text, encryption }
    }

    pub(super) fn encryption(&self) -> Option<Encryption> {
        self.encryption
    }

    /// Every section of the kind `T`, in order.
    pub(super) fn sections<T: PemObject>(&self) -> Result<Vec<T>, Damaged> {
        // The reader would join a section that has no end to the next one.
        if self.text.matches(BEGIN).count() > self.text.matches(END).count() {
            return Err(Damaged);
        }
        let sections = T::pem_slice_iter(self.text.as_bytes());
        sections.collect::<Result<_, _>>().map_err(|_| Damaged)
    }
}
