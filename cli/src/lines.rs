//! Splits input into lines as it arrives, in bounded memory.
//!
//! A complete line is never held back while the reader waits for more, and where a line ends never
//! depends on the rest of the input.

use std::fmt;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::mem;
use std::ops::Range;

use encoding_rs_io::DecodeReaderBytesBuilder;

/// A file is read in large steps, since each one costs a wake-up of the reading thread.
const READ_BYTES: usize = 512 << 10;

/// How to split.
#[derive(Clone, Debug)]
pub struct Rules {
    /// The longest line, without its ending.
    pub max_bytes: usize,
    /// Whether a byte order mark and every CR are data.
    pub raw: bool,
    /// What ends a line in place of LF or CRLF. It is not empty.
    pub delimiter: Option<Box<[u8]>>,
}

impl Rules {
    fn ending(&self) -> &[u8] {
        self.delimiter.as_deref().unwrap_or(b"\n")
    }

    /// Whether a CR may be part of a line's ending.
    fn allows_crlf(&self) -> bool {
        !self.raw && self.delimiter.is_none()
    }

    fn bounded(&self, line: Range<usize>) -> Result<Range<usize>, BadLine> {
        match line.len() <= self.max_bytes {
            true => Ok(line),
            false => Err(BadLine::TooLong(self.max_bytes)),
        }
    }
}

/// Why a line makes no record.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BadLine {
    /// It is longer than this many bytes.
    TooLong(usize),
    /// It is a whole file, of more than this many bytes.
    TooLarge(usize),
    /// The whole input has a CR and no LF, so it may be one line or many.
    OnlyCr,
}

impl fmt::Display for BadLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TooLong(max_bytes) => write!(
                f,
                "it is longer than {max_bytes} bytes, the limit of --max-line-bytes. \
                 If records do not end with LF, give their ending to -D"
            ),
            Self::TooLarge(max_bytes) => write!(
                f,
                "it is larger than {max_bytes} bytes, the limit of --max-line-bytes. \
                 To send each of its lines as a record, give -l"
            ),
            Self::OnlyCr => f.write_str(
                r"the input has a CR and no LF. Give -D '\r' if a CR ends each record, or -D '\n' if it is data",
            ),
        }
    }
}

/// The lines that arrived together.
#[derive(Debug, Default)]
pub struct Chunk {
    bytes: Vec<u8>,
    /// Where each line is in `bytes`.
    lines: Vec<Result<Range<usize>, BadLine>>,
    is_unterminated: bool,
}

impl Chunk {
    /// All of `input` as one line, with every byte kept.
    pub fn whole(input: impl Read, max_bytes: usize) -> io::Result<Self> {
        let mut bytes = Vec::new();
        let size = (input.take((max_bytes as u64).saturating_add(1))).read_to_end(&mut bytes)?;
        let line = (size <= max_bytes).then_some(0..size);
        Ok(Self {
            bytes,
            lines: vec![line.ok_or(BadLine::TooLarge(max_bytes))],
            is_unterminated: true,
        })
    }

    /// Whether it is the input's last line alone, and that line has no ending.
    pub fn is_unterminated(&self) -> bool {
        self.is_unterminated
    }

    /// Each line without its ending.
    #[inline]
    pub fn lines(&self) -> impl Iterator<Item = Result<&[u8], BadLine>> {
        (self.lines.iter()).map(|line| Ok(&self.bytes[line.clone()?]))
    }
}

/// An iterator of [`Chunk`]s, which blocks. It holds at most one longest line and one read.
pub struct Lines {
    input: BufReader<Box<dyn Read>>,
    rules: Rules,
    /// The start of a line whose ending has not arrived.
    unfinished: Vec<u8>,
    /// Whether that line has been reported as too long, and is being dropped.
    is_skipping: bool,
    is_first_line: bool,
}

impl Lines {
    /// Blocks until it is clear whether `input` starts with a byte order mark.
    pub fn new(input: impl Read + 'static, rules: Rules) -> io::Result<Self> {
        // The decoder would wait for three bytes, and so hold back a first line that is shorter.
        let (mut input, mut head) = (BufReader::new(input), Vec::new());
        let last_of_ending = rules.ending().last().copied().unwrap_or_default();
        (input.by_ref().take(3)).read_until(last_of_ending, &mut head)?;
        let is_marked = !rules.raw && encoding_rs::Encoding::for_bom(&head).is_some();
        let mut input: Box<dyn Read> = Box::new(Cursor::new(head).chain(input));
        if is_marked {
            let mut decoder = DecodeReaderBytesBuilder::new();
            input = Box::new(decoder.utf8_passthru(true).strip_bom(true).build(input));
        }
        Ok(Self {
            input: BufReader::with_capacity(READ_BYTES, input),
            rules,
            unfinished: Vec::new(),
            is_skipping: false,
            is_first_line: true,
        })
    }

    /// Takes the complete lines out of `unfinished`, in which no ending starts before `from`.
    fn split(&mut self, from: usize) -> Chunk {
        let (rules, ending) = (&self.rules, self.rules.ending());
        let (mut chunk, mut start) = (Chunk::default(), 0);
        for at in memchr::memmem::find_iter(&self.unfinished[from..], ending) {
            let end = from + at;
            let has_cr = rules.allows_crlf() && self.unfinished[start..end].ends_with(b"\r");
            if !mem::take(&mut self.is_skipping) {
                (chunk.lines).push(rules.bounded(start..end - usize::from(has_cr)));
            }
            start = end + ending.len();
        }
        if start > 0 {
            let rest = self.unfinished.split_off(start);
            chunk.bytes = mem::replace(&mut self.unfinished, rest);
            self.is_first_line = false;
        }
        // The last bytes may be the start of an ending, and then do not count as part of the line.
        let surely_line = self.unfinished.len().saturating_sub(ending.len());
        if !self.is_skipping && surely_line > rules.max_bytes {
            chunk.lines.push(Err(BadLine::TooLong(rules.max_bytes)));
            self.is_skipping = true;
        }
        if self.is_skipping {
            self.unfinished.drain(..surely_line);
        }
        chunk
    }

    /// The line without an ending, if the input has ended in one.
    fn finish(&mut self) -> Option<Chunk> {
        let bytes = mem::take(&mut self.unfinished);
        let line = match self.is_first_line && self.rules.allows_crlf() && bytes.contains(&b'\r') {
            true => Err(BadLine::OnlyCr),
            false => self.rules.bounded(0..bytes.len()),
        };
        (!bytes.is_empty() && !self.is_skipping).then(|| Chunk {
            bytes,
            lines: vec![line],
            is_unterminated: true,
        })
    }
}

impl Iterator for Lines {
    type Item = io::Result<Chunk>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let arrived = match self.input.fill_buf() {
                Ok([]) => return self.finish().map(Ok),
                Ok(arrived) => arrived,
                Err(why) if why.kind() == io::ErrorKind::Interrupted => continue,
                Err(why) => return Some(Err(why)),
            };
            let from = (self.unfinished.len() + 1).saturating_sub(self.rules.ending().len());
            let count = arrived.len();
            self.unfinished.extend_from_slice(arrived);
            self.input.consume(count);
            let chunk = self.split(from);
            if !chunk.lines.is_empty() {
                return Some(Ok(chunk));
            }
        }
    }
}

/// Why a first line looks like text that was not saved as UTF-8 with LF or CRLF.
/// Records may be any bytes, so this gives a warning and changes nothing.
pub fn suspicion(line: &[u8]) -> Option<&'static str> {
    match line {
        [1..=255, 0, 1..=255, 0, ..] | [0, 1..=255, 0, 1..=255, ..] => {
            Some("looks like UTF-16 without a byte order mark, which is not converted")
        }
        _ if line.contains(&b'\r') => Some(r"holds a CR, which ends no line without -D '\r'"),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Gives its bytes `step` at a time.
    struct Trickle(Cursor<Vec<u8>>, usize);

    impl Read for Trickle {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            self.0.by_ref().take(self.1 as u64).read(buffer)
        }
    }

    /// Stands for a writer that has nothing more to say yet.
    struct Silence;

    impl Read for Silence {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(io::ErrorKind::WouldBlock.into())
        }
    }

    fn split(input: impl Read + 'static, max_bytes: usize, raw: bool) -> Vec<Option<Vec<u8>>> {
        let rules = Rules {
            max_bytes,
            raw,
            delimiter: None,
        };
        read(input, rules).into_iter().map(Result::ok).collect()
    }

    fn read(input: impl Read + 'static, rules: Rules) -> Vec<Result<Vec<u8>, BadLine>> {
        let chunks = Lines::new(input, rules).unwrap().map_while(Result::ok);
        let owned = |chunk: Chunk| chunk.lines().map(|l| l.map(Vec::from)).collect::<Vec<_>>();
        chunks.flat_map(owned).collect()
    }

    fn ending_with(delimiter: Option<&str>, max_bytes: usize) -> Rules {
        let (raw, delimiter) = (false, delimiter.map(|text| text.as_bytes().into()));
        Rules {
            max_bytes,
            raw,
            delimiter,
        }
    }

    #[test]
    fn input_with_a_cr_and_no_lf_is_refused_until_a_delimiter_is_given() {
        let lines = |delimiter| read(&b"a\rb\r"[..], ending_with(delimiter, 99));
        assert_eq!(lines(None), [Err(BadLine::OnlyCr)]);
        assert_eq!(lines(Some("\r")), [Ok(b"a".into()), Ok(b"b".into())]);
        assert_eq!(lines(Some("\n")), [Ok(b"a\rb\r".into())]);
    }

    #[test]
    fn a_line_that_ends_with_the_delimiter_is_given_without_waiting_for_the_next() {
        let lines = read(b"a\r".chain(Silence), ending_with(Some("\r"), 99));
        assert_eq!(lines, [Ok(b"a".into())]);
    }

    #[test]
    fn a_line_is_given_without_waiting_for_the_next() {
        for input in [
            &b"a\n"[..],
            b"a\nunfinished",
            b"\xef\xbb\xbfa\n",
            b"\xff\xfea\0\n\0",
        ] {
            assert_eq!(split(input.chain(Silence), 99, false), [Some(b"a".into())]);
        }
    }

    #[test]
    fn an_endless_line_is_refused_at_the_limit() {
        assert_eq!(split(b"123456".chain(Silence), 4, false), [None]);
    }

    #[test]
    fn a_cr_is_data_in_input_that_has_an_lf() {
        let lines = |max_bytes| split(&b"a\rbcdef\ng"[..], max_bytes, false);
        assert_eq!(lines(99), [Some(b"a\rbcdef".into()), Some(b"g".into())]);
        assert_eq!(lines(2), [None, Some(b"g".into())]);
        assert_eq!(split(&b"a\rb"[..], 99, true), [Some(b"a\rb".into())]);
    }

    #[test]
    fn raw_input_keeps_every_byte() {
        let lines = split(&b"\xff\xfea\r\n\r\n"[..], 99, true);
        assert_eq!(lines, [Some(b"\xff\xfea\r".into()), Some(b"\r".into())]);
    }

    #[test]
    fn text_that_would_be_split_wrongly_is_noticed() {
        assert!(suspicion(b"a\rb\r").unwrap().contains("CR"));
        assert!(suspicion(b"a\0b\0").unwrap().contains("UTF-16"));
        assert_eq!(suspicion(b"a\0bc"), None);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn lines_are_the_same_however_they_were_saved_and_arrive(
            lines in prop::collection::vec("[aé😀 ]{0,6}", 1..9),
            ending in prop::sample::select(&["\n", "\r\n", "\r", "\0", "--\n-"][..]),
            unfinished: bool,
            encoding in 0..4,
            step in 1..40_usize,
            max_bytes in 1..20_usize,
        ) {
            let mut text = lines.join(ending);
            if !unfinished || lines.last().unwrap().is_empty() {
                text += ending;
            }
            let marked = format!("\u{feff}{text}");
            let bytes = match encoding {
                0 => text.into_bytes(),
                1 => marked.into_bytes(),
                2 => marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
                _ => marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            };
            let expected = lines.into_iter().map(|l| (l.len() <= max_bytes).then(|| l.into()));
            let rules = ending_with(Some(ending).filter(|it| !it.ends_with('\n')), max_bytes);
            let read = read(Trickle(Cursor::new(bytes), step), rules).into_iter().map(Result::ok);
            prop_assert_eq!(read.collect::<Vec<_>>(), expected.collect::<Vec<_>>());
        }
    }
}
