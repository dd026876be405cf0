//! The examples in `--help`, for the commands that have no `after_help` text of their own.

use clap::Command;

/// Each example is shown in the help of the subcommand that it runs, and of that one's parents.
const EXAMPLES: &str = "\
steady topics list -b localhost:9092
steady topics describe -b localhost:9092 orders
steady topics create -b localhost:9092 orders --partitions 6 --set retention.ms=86400000
steady topics delete -b localhost:9092 scratch
steady topics delete --profile staging -t scratch --execute
steady topics add-partitions -b localhost:9092 orders --total 12
steady topics offsets -b localhost:9092 -t orders --time 1700000000000
steady topics delete-records -b localhost:9092 -t orders -p 0 --before 5000 --execute
steady groups list -b localhost:9092
steady groups describe -b localhost:9092 billing --watch
steady groups members -b localhost:9092 billing
steady groups reset -b localhost:9092 billing -t orders --to beginning
steady groups delete-offsets -b localhost:9092 billing -t old-orders
steady groups delete -b localhost:9092 old-billing
steady groups remove-members -b localhost:9092 billing worker-3
steady configs describe -b localhost:9092 -t orders --all
steady configs alter -b localhost:9092 -t orders --set cleanup.policy=compact
steady cluster -F client.properties
steady acls list -F admin.properties --principal User:billing
steady acls add -F admin.properties --principal User:ann --operation read --resource topic --name t
steady acls delete -F admin.properties --principal User:ann --operation all --resource cluster
steady quotas list -b localhost:9092
steady quotas alter -b localhost:9092 --user billing --set producer_byte_rate=1048576
steady users list -F admin.properties
steady users set -F admin.properties billing < password.txt
steady users delete -F admin.properties billing
steady tokens create -F orders.properties --renewer User:scheduler --show-hmac
steady tokens list -F orders.properties
steady tokens renew -F orders.properties 5pTkYJ0nQx2bHc7WvLr3Zg --period 1h
steady tokens expire -F orders.properties 5pTkYJ0nQx2bHc7WvLr3Zg
steady log-dirs list -b localhost:9092
steady log-dirs replicas -b localhost:9092
steady log-dirs move -b localhost:9092 -t orders --broker 1 --to /data/disk2
steady reassignments list -b localhost:9092
steady reassignments start -b localhost:9092 -t orders -p 0 --to 2,3,4
steady reassignments cancel -b localhost:9092 -t orders
steady elect -b localhost:9092 -t orders
steady transactions list -b localhost:9092
steady transactions describe -b localhost:9092 enrich-1
steady transactions abort -b localhost:9092 enrich-1
steady producers -b localhost:9092 -t orders
steady schemas list -r http://localhost:8081
steady schemas versions -F client.properties orders-value
steady schemas show -F client.properties orders-value --version 2
steady schemas check -F client.properties orders-value order.avsc
steady bench produce -b localhost:9092 -t bench --records 1000000 --payload lines.txt
steady bench consume -b localhost:9092 -t bench --records 1000000
steady completions bash > ~/.local/share/bash-completion/completions/steady
steady completions fish > ~/.config/fish/completions/steady.fish";

/// `command`, with examples at every level. `parents` are the words before its name.
pub fn with_examples(command: Command, parents: &str) -> Command {
    let words = format!("{parents}{} ", command.get_name());
    let command = command.mut_subcommands(|inner| with_examples(inner, &words));
    let own: String = (EXAMPLES.lines())
        .filter(|line| format!("{line} ").starts_with(&words))
        .map(|line| format!("\n  {line}"))
        .collect();
    match command.get_after_help().is_some() || own.is_empty() {
        true => command,
        false => command.after_help(format!("Examples:{own}")),
    }
}

#[test]
fn every_command_has_an_example_and_every_example_parses() {
    fn check(command: &Command) {
        let help = command.get_after_help().map(ToString::to_string);
        let has_one = help.is_some_and(|help| help.contains("steady "));
        assert!(has_one, "{} has no example", command.get_name());
        command.get_subcommands().for_each(check);
    }
    check(&crate::flags());
    for line in EXAMPLES.lines() {
        let words = line.split(' ').take_while(|w| !["<", ">"].contains(w));
        if let Err(error) = crate::flags().try_get_matches_from(words) {
            panic!("{line}: {error}");
        }
    }
}
