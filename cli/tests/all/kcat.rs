//! Each flag in kcat's own help is on the page "From kcat", and is taken or refused as that says.

use std::collections::BTreeSet;

use crate::run::Run;

const PAGE: &str = include_str!("../../../docs/from-kcat.md");

/// The letters of the flags that `kcat -h` lists.
async fn letters() -> BTreeSet<char> {
    let help = tokio::process::Command::new("kcat").arg("-h").output();
    let help = String::from_utf8(help.await.unwrap().stdout).unwrap();
    let lines = help.lines().filter(|line| line.starts_with("  -"));
    let words = lines.flat_map(|line| line.split(" | ").map(str::trim_start));
    let letters: BTreeSet<_> = words
        .filter_map(|word| word.strip_prefix('-')?.chars().next())
        .collect();
    assert!(letters.len() > 30 && letters.contains(&'Q'), "{letters:?}");
    letters
}

#[tokio::test]
async fn every_flag_is_taken_where_the_page_says_and_elsewhere_refused_with_our_spelling() {
    for letter in letters().await {
        let start = format!("| `-{letter}");
        let row = PAGE.lines().find(|line| line.starts_with(&start));
        let row = row.unwrap_or_else(|| panic!("the page lacks -{letter}"));
        let takers = row.split('|').nth(2).unwrap();
        for command in ["", "consume", "produce", "cluster"] {
            // None of these command lines is complete, so none connects.
            let ended = Run::start(&format!("{command} -{letter}")).end().await;
            let is_refused = ended.stderr.contains("unexpected argument");
            let should_take = match command {
                "" => "hqvVX".contains(letter),
                "cluster" => takers.contains("all") || letter == 'J',
                _ => takers.contains("all") || takers.contains(command),
            };
            assert_eq!(is_refused, !should_take, "{command} -{letter}: {ended:?}");
            if is_refused {
                ended.expect(2, "kcat's");
            }
        }
    }
}

#[tokio::test]
async fn a_whole_command_line_of_kcats_is_answered_with_the_command_for_its_mode() {
    for (words, ours) in [
        ("-b host -t t -C -e", "steady consume"),
        ("-X sasl.password=x -C -t cluster", "steady consume"),
        ("-b host -Pt t", "steady produce"),
        ("-L -b host", "steady topics list"),
        ("-b host -Q -t t:0:1", "steady topics offsets"),
        ("-b host -G g t u", "steady consume -G GROUP -t TOPIC"),
        ("-b host -t t", "Flags follow a command"),
        ("consume -G g t", "A topic needs -t"),
        ("cluster -X dump", "-X list"),
        (
            "produce -t t -X transactional.id=x -b 127.0.0.1:1",
            "--transactional-id",
        ),
    ] {
        Run::start(words).end().await.expect(2, ours);
    }
}
