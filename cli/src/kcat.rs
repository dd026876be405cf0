//! Our spelling of the flags that kcat has, for where a command does not take them.
//!
//! A letter that a command takes means what it does in kcat. `docs/from-kcat.md` lists them all.

/// kcat's modes, each of which is a command here.
const MODES: [(char, &str); 5] = [
    ('P', "`steady produce`"),
    (
        'L',
        "`steady cluster`, `steady topics list` or `steady topics describe -t TOPIC`",
    ),
    ('Q', "`steady topics offsets -t TOPIC -p N --time MILLIS`"),
    ('C', "`steady consume`"),
    ('G', "`steady consume -G GROUP -t TOPIC`"),
];

/// kcat's letters that take a value, which may follow them in the same word.
const WITH_VALUE: &str = "GtpbDKcmFXdzkHofsrM";

/// What to write in the place of kcat's `-letter`.
pub fn instead_of(letter: char) -> Option<String> {
    let advice = match letter {
        'G' => {
            "For kcat's -G, run `steady consume -G GROUP -t TOPIC`. The `groups` commands \
             take the group as an argument"
        }
        'm' => "For kcat's -m SECONDS, give -X connect.timeout.ms=MILLIS",
        'd' => "For kcat's -d, give -v, -vv or -vvv",
        'E' => "kcat's -E is not needed: errors that pass are always retried",
        'T' => "For kcat's -T, pipe the input through tee, or give `steady produce --report`",
        'O' => "For kcat's -O, give `steady consume -f '%o %k %s\\n'`",
        'M' => "For kcat's -M COUNT, run `steady mock --brokers COUNT`",
        'V' => "For kcat's -V, run `steady --version`",
        'k' => "kcat's -k belongs to `steady produce`. To find a key, give `steady consume --key`",
        'H' | 'l' | 'z' => "That flag of kcat's belongs to `steady produce`",
        'o' | 'e' | 'f' | 's' | 'u' => "That flag of kcat's belongs to `steady consume`",
        'c' | 'p' | 'D' | 'K' | 'Z' | 'r' | 'J' | 't' | 'b' | 'F' | 'X' => {
            "That flag of kcat's belongs to `steady consume` and `steady produce`"
        }
        _ => {
            let (_, command) = MODES.iter().find(|(mode, _)| *mode == letter)?;
            return Some(format!("For kcat's -{letter}, run {command}"));
        }
    };
    Some(advice.into())
}

/// The mode that `words` choose if they are a command line of kcat's, wherever it stands.
pub fn mode_of(words: &[String]) -> Option<char> {
    let has = |mode: char| {
        let flags = words.iter().filter_map(|word| word.strip_prefix('-'));
        let mut flags = flags.filter(|letters| !letters.starts_with('-'));
        flags.any(|letters| {
            let own = letters.split_inclusive(|c| WITH_VALUE.contains(c)).next();
            own.is_some_and(|own| own.contains(mode))
        })
    };
    MODES.iter().map(|&(mode, _)| mode).find(|&mode| has(mode))
}

#[test]
fn a_mode_is_found_among_other_flags_and_not_in_their_values() {
    let mode = |line: &str| mode_of(&Vec::from_iter(line.split(' ').map(String::from)));
    assert_eq!(mode("-b host -t t -qC"), Some('C'));
    assert_eq!(mode("-b host -Gbilling t"), Some('G'));
    assert_eq!(mode("-bPROD -tCLICKS --Long"), None);
}
