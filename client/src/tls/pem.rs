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
pub(super) enum Encryption {
    /// The section holds an `EncryptedPrivateKeyInfo` (RFC 5958).
    Pkcs8,
    /// OpenSSL's traditional format, with the two parts of its `DEK-Info` header (RFC 1421).
    #[cfg_attr(not(feature = "legacy-keys"), expect(dead_code))]
    Traditional { cipher: String, iv: String },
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
            } else {
                let start = text.len();
                let lines = piece.split("\\n").flat_map(|line| line.split("\\r"));
                text.extend(lines.flat_map(str::split_whitespace));
                if let Some((found, length)) = traditional_headers(&text[start..]) {
                    encryption = encryption.or(Some(found));
                    text.drain(start..start + length);
                }
            }
        }
        Self { text, encryption }
    }

    pub(super) fn encryption(&self) -> Option<&Encryption> {
        self.encryption.as_ref()
    }

    pub(super) fn has_section(&self, label: &str) -> bool {
        self.text.contains(&[BEGIN, label, DASHES].concat())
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

/// The headers that `section` begins with, and their length. It has no white space any more, so
/// the end of the IV is known only from the cipher's block size.
fn traditional_headers(section: &str) -> Option<(Encryption, usize)> {
    let info = section.strip_prefix("Proc-Type:4,ENCRYPTEDDEK-Info:")?;
    let (cipher, rest) = info.split_once(',').unwrap_or((info, ""));
    let digits = if cipher.starts_with("AES") { 32 } else { 16 };
    let (iv, body) = rest.split_at_checked(digits).unwrap_or((rest, ""));
    let (cipher, iv) = (cipher.to_owned(), iv.to_owned());
    Some((
        Encryption::Traditional { cipher, iv },
        section.len() - body.len(),
    ))
}
