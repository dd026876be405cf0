//! Splits input into lines as it arrives, in bounded memory.
//!
//! A complete line is never held back while the reader waits for more. A CR may be data, so it
//! ends lines only in input that has no LF, which takes reading ahead to know.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use tokio::sync::mpsc;

const READ_BYTES: usize = 64 << 10;
/// How far past the longest line an LF is looked for, before CRs are taken to end lines.
const LOOK_AHEAD: u64 = 1 << 20;

/// How to split.
#[derive(Clone, Copy, Debug)]
pub struct Rules {
    /// The longest line, without its ending.
    pub max_bytes: usize,
    /// Whether a byte order mark and every CR are data.
    pub raw: bool,
}

/// The lines that arrived together.
#[derive(Debug, Default)]
pub struct Chunk {
    bytes: Vec<u8>,
    /// Where each line ends in `bytes`, or `None` for one that is too long.
    ends: Vec<Option<usize>>,
    is_unterminated: bool,
}

impl Chunk {
    /// Whether it is the input's last line alone, and that line has no ending.
    pub fn is_unterminated(&self) -> bool {
        self.is_unterminated
    }

    /// Each line without its ending, or `None` in place of one that is too long.
    pub fn lines(&self) -> impl Iterator<Item = Option<&[u8]>> {
        let mut start = 0;
        (self.ends.iter())
            .map(move |&end| Some(&self.bytes[std::mem::replace(&mut start, end?)..end?]))
    }
}

/// An iterator of [`Chunk`]s, which blocks.
pub struct Lines {
    input: BufReader<Box<dyn Read>>,
    rules: Rules,
    /// Whether the rest of a line that was too long is still to come.
    skipping: bool,
    /// Whether the input may yet turn out to end its lines with CR.
    is_undecided: bool,
}

/// Reads each CR as an LF.
struct CrAsLf<R>(R);

impl<R: Read> Read for CrAsLf<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        for byte in buffer[..count].iter_mut().filter(|byte| **byte == b'\r') {
            *byte = b'\n';
        }
        Ok(count)
    }
}

impl Lines {
    /// Blocks until it is clear whether `input` starts with a byte order mark.
    pub fn new(input: impl Read + 'static, rules: Rules) -> io::Result<Self> {
        // The decoder would wait for three bytes, which a first line may not have.
        let (mut input, mut head) = (BufReader::new(input), Vec::new());
        input.by_ref().take(3).read_until(b'\n', &mut head)?;
        let marked = !rules.raw && encoding_rs::Encoding::for_bom(&head).is_some();
        let mut input: Box<dyn Read> = Box::new(Cursor::new(head).chain(input));
        if marked {
            let mut decoder = encoding_rs_io::DecodeReaderBytesBuilder::new();
            input = Box::new(decoder.utf8_passthru(true).strip_bom(true).build(input));
        }
        let input = BufReader::with_capacity(READ_BYTES, input);
        Ok(Self {
            input,
            rules,
            skipping: false,
            is_undecided: !rules.raw,
        })
    }

    /// Looks further for an LF, and then starts again from `head`, which has none.
    fn choose_ending(&mut self, mut head: Vec<u8>) -> io::Result<()> {
        self.input
            .by_ref()
            .take(LOOK_AHEAD)
            .read_until(b'\n', &mut head)?;
        self.is_undecided = false;
        let cr_is_data = head.ends_with(b"\n") || !head.contains(&b'\r');
        let rest = std::mem::replace(&mut self.input, BufReader::new(Box::new(io::empty())));
        let whole = Cursor::new(head).chain(rest);
        let input: Box<dyn Read> = match cr_is_data {
            true => Box::new(whole),
            false => Box::new(CrAsLf(whole)),
        };
        self.input = BufReader::with_capacity(READ_BYTES, input);
        Ok(())
    }

    fn read(&mut self) -> io::Result<Option<Chunk>> {
        if std::mem::take(&mut self.skipping) {
            if self.is_undecided {
                self.choose_ending(Vec::new())?;
            }
            self.input.skip_until(b'\n')?;
        }
        let mut chunk = Chunk::default();
        let with_ending = (self.rules.max_bytes as u64).saturating_add(2);
        while chunk.ends.is_empty() || self.input.buffer().contains(&b'\n') && !self.skipping {
            let (start, bytes) = (chunk.bytes.len(), &mut chunk.bytes);
            let read = self
                .input
                .by_ref()
                .take(with_ending)
                .read_until(b'\n', bytes)?;
            if read == 0 {
                return Ok(None);
            }
            self.is_undecided &= !bytes.ends_with(b"\n");
            if self.is_undecided && bytes.contains(&b'\r') {
                self.choose_ending(chunk.bytes)?;
                return self.read();
            }
            let ended = bytes.pop_if(|last| *last == b'\n').is_some();
            if ended && !self.rules.raw && bytes.len() > start {
                bytes.pop_if(|last| *last == b'\r');
            }
            if bytes.len() - start > self.rules.max_bytes {
                bytes.truncate(start);
                chunk.ends.push(None);
                self.skipping = !ended;
            } else {
                chunk.ends.push(Some(bytes.len()));
                chunk.is_unterminated = !ended;
            }
        }
        Ok(Some(chunk))
    }
}

impl Iterator for Lines {
    type Item = io::Result<Chunk>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read().transpose()
    }
}

/// What a first line shows of text that was saved in a way which is split wrongly here.
/// Records may be any bytes, so this is a reason to warn and not to guess.
pub fn suspicion(line: &[u8]) -> Option<&'static str> {
    match line {
        [1..=255, 0, 1..=255, 0, ..] | [0, 1..=255, 0, 1..=255, ..] => {
            Some("looks like UTF-16 without a byte order mark, which is not converted")
        }
        _ if line.contains(&b'\r') => {
            Some("holds a CR, which ends no line in input that has an LF")
        }
        _ => None,
    }
}

/// Reads stdin on a thread of its own, at most two chunks ahead. An error is the last item.
pub fn stdin(rules: Rules) -> mpsc::Receiver<io::Result<Chunk>> {
    let (sender, receiver) = mpsc::channel(1);
    std::thread::spawn(move || {
        let read = || {
            for chunk in Lines::new(io::stdin(), rules)? {
                if sender.blocking_send(Ok(chunk?)).is_err() {
                    break;
                }
            }
            Ok(())
        };
        if let Err(why) = read() {
            let _ = sender.blocking_send(Err(why));
        }
    });
    receiver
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
        let chunks = Lines::new(input, Rules { max_bytes, raw })
            .unwrap()
            .map_while(Result::ok);
        let owned = |chunk: Chunk| chunk.lines().map(|l| l.map(Vec::from)).collect::<Vec<_>>();
        chunks.flat_map(owned).collect()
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
            ending in prop::sample::select(&["\n", "\r\n", "\r"][..]),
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
            let read = split(Trickle(Cursor::new(bytes), step), max_bytes, false);
            prop_assert_eq!(read, expected.collect::<Vec<_>>());
        }
    }
}
