//! A sound history, and for each rule the least change that breaks it.

use std::time::Duration;

use steady_kafka_client::{ErrorKind, ProblemKind};

use super::*;
use crate::history::Topic::{Copies, Mixed, Plain};
use crate::history::{Answer, Cause, Event, FOR_EVER, Topic};

fn at(topic: Topic, offset: i64) -> Place {
    ((topic, 0), offset)
}

/// A history in which each event takes a second.
#[derive(Default)]
struct Story {
    history: Vec<Entry>,
    aftermath: Aftermath,
}

impl Story {
    /// Records 1 and 2 are plain, 4 and 5 are of transaction 3, and 7 and 8 are their copies.
    fn sound() -> Self {
        let mut story = Self::default();
        for role in [Role::Producer, Role::Transactor, Role::Member, Role::Pipe] {
            story.tell(role, Event::Started(String::new()));
            story.tell(role, Event::Idempotent);
        }
        for (id, offset) in [(1, 0), (2, 1)] {
            story.write(Role::Producer, id, None, at(Plain, offset));
            story.tell(
                Role::Producer,
                Event::Settled(id, Answer::Stored(0, Some(offset))),
            );
        }
        for (role, transaction, topic) in [(Role::Transactor, 3, Mixed), (Role::Pipe, 6, Copies)] {
            for (id, offset) in [(transaction + 1, 0), (transaction + 2, 1)] {
                story.write(role, id, Some(transaction), at(topic, offset));
                if role == Role::Pipe {
                    story.tell(role, Event::Copying(id, at(Mixed, offset)));
                }
            }
            story.tell(role, Event::Committing(transaction));
            story.tell(
                role,
                Event::Decided {
                    transaction,
                    committed: true,
                },
            );
        }
        story.commit(Group::Pipes, at(Mixed, 2));
        for (topic, first) in [(Plain, 1), (Mixed, 4)] {
            story.handle(at(topic, 0), first);
            story.handle(at(topic, 1), first + 1);
            story.commit(Group::Members, at(topic, 2));
        }
        story.tell(Role::Producer, Event::Recovered);
        story.tell(Role::Transactor, Event::Recovered);
        story
    }

    fn now(&self) -> Duration {
        Duration::from_secs(self.history.len() as u64)
    }

    fn tell(&mut self, role: Role, event: Event) {
        let (at, actor) = (
            self.now(),
            Actor {
                role,
                ..Actor::NEMESIS
            },
        );
        self.history.push(Entry { at, actor, event });
    }

    fn write(&mut self, role: Role, id: Id, transaction: Option<Id>, place: Place) {
        let topic = place.0.0;
        self.tell(
            role,
            Event::Sending {
                id,
                topic,
                transaction,
            },
        );
        self.aftermath.add(place, &payload::of(id));
    }

    fn handle(&mut self, place: Place, id: Id) {
        let (id, in_turn) = (Some(id), true);
        self.tell(Role::Member, Event::Delivered { place, id, in_turn });
        self.tell(Role::Member, Event::Finished(place, id));
    }

    fn commit(&mut self, group: Group, (partition, offset): Place) {
        let at = self.now();
        self.aftermath.commits.push(Commit {
            at,
            group,
            partition,
            offset,
        });
    }

    fn forget(&mut self, is_it: impl Fn(&Event) -> bool) {
        for entry in self.history.iter_mut().filter(|entry| is_it(&entry.event)) {
            entry.event = Event::Log(String::new());
        }
    }

    /// Puts a record at the end of the plain log, where the members handle it.
    fn append(&mut self, id: Id, offset: i64) {
        self.aftermath.add(at(Plain, offset), &payload::of(id));
        self.handle(at(Plain, offset), id);
        self.commit(Group::Members, at(Plain, offset + 1));
    }
}

/// The rules that are broken once `change` is made to the sound story.
fn broken(change: impl FnOnce(&mut Story)) -> Vec<Rule> {
    let mut story = Story::sound();
    change(&mut story);
    let verdict = check(&story.history, &story.aftermath);
    assert_eq!(verdict.excused, [""; 0]);
    let mut rules: Vec<_> = verdict.violations.iter().map(|v| v.rule).collect();
    rules.sort();
    rules.dedup();
    rules
}

fn settle(id: Id, answer: Answer) -> impl FnOnce(&mut Story) {
    move |story| story.tell(Role::Producer, Event::Settled(id, answer))
}

fn decide(committed: bool) -> Event {
    Event::Decided {
        transaction: 3,
        committed,
    }
}

#[test]
fn a_sound_history_passes() {
    assert_eq!(broken(|_| {}), []);
    assert_eq!(broken(settle(2, Answer::Unknown)), []);
    assert_eq!(broken(settle(2, Answer::Stored(0, None))), []);
}

#[test]
fn a_stored_record_must_be_where_it_was_said_to_be() {
    assert_eq!(
        broken(settle(2, Answer::Stored(0, Some(0)))),
        [Rule::Stored]
    );
    assert_eq!(
        broken(settle(2, Answer::Stored(1, Some(1)))),
        [Rule::Stored]
    );
    let lost = broken(|story| story.aftermath.log.retain(|_, id| *id != Some(2)));
    assert_eq!(lost, [Rule::Stored, Rule::Delivery]);
}

#[test]
fn a_duplicate_is_allowed_only_without_idempotence() {
    assert_eq!(broken(|story| story.append(1, 2)), [Rule::Once]);
    let without = broken(|story| {
        story.forget(|event| *event == Event::Idempotent);
        story.append(1, 2);
    });
    assert_eq!(without, []);
}

#[test]
fn a_record_may_land_late_only_if_it_was_given_up_and_has_no_sequence() {
    let late = |answer, is_idempotent: bool| {
        broken(|story| {
            story.forget(|event| *event == Event::Idempotent && !is_idempotent);
            story.write(Role::Producer, 0, None, at(Plain, 2));
            settle(0, answer)(story);
            story.append(0, 2);
        })
    };
    assert_eq!(late(Answer::Unknown, true), [Rule::Order]);
    assert_eq!(late(Answer::Stored(0, Some(2)), false), [Rule::Order]);
    assert_eq!(late(Answer::Unknown, false), []);
}

#[test]
fn a_truncation_does_not_let_stored_records_change_places() {
    let late = |answer| {
        broken(|story| {
            story.write(Role::Producer, 9, None, at(Plain, 2));
            settle(9, Answer::Unknown)(story);
            story.tell(Role::Nemesis, Event::Truncated(vec![(at(Plain, 2), 9)]));
            story.write(Role::Producer, 0, None, at(Plain, 2));
            settle(0, answer)(story);
            story.append(0, 2);
        })
    };
    assert_eq!(late(Answer::Unknown), []);
    assert_eq!(late(Answer::Stored(0, Some(2))), [Rule::Order]);
}

#[test]
fn a_truncation_does_not_excuse_the_order_below_its_first_lost_offset() {
    let early = broken(|story| {
        story.write(Role::Producer, 0, None, at(Plain, 2));
        settle(0, Answer::Unknown)(story);
        story.append(0, 2);
        story.write(Role::Producer, 9, None, at(Plain, 3));
        settle(9, Answer::Unknown)(story);
        story.aftermath.log.remove(&at(Plain, 3));
        story.tell(Role::Nemesis, Event::Truncated(vec![(at(Plain, 3), 9)]));
    });
    assert_eq!(early, [Rule::Order]);
}

#[test]
fn what_was_not_stored_or_never_sent_must_be_absent() {
    assert_eq!(broken(settle(2, Answer::NotStored)), [Rule::Absent]);
    let withdrawn = broken(|story| {
        story.forget(|event| matches!(event, Event::Settled(2, _)));
        story.tell(Role::Producer, Event::Withdrawn(2));
    });
    assert_eq!(withdrawn, [Rule::Absent]);
    assert_eq!(
        broken(|s| s.aftermath.add(at(Copies, 2), b"7-damaged")),
        [Rule::Absent]
    );
}

#[test]
fn a_truncation_excuses_only_what_it_took_and_not_what_replaced_it() {
    let truncated = |listed: Id, is_read_again: bool| {
        broken(|story| {
            story.tell(
                Role::Nemesis,
                Event::Truncated(vec![(at(Plain, 1), listed)]),
            );
            story.write(Role::Producer, 9, None, at(Plain, 1));
            settle(9, Answer::Stored(0, Some(1)))(story);
            if is_read_again {
                story.handle(at(Plain, 1), 9);
            }
        })
    };
    assert_eq!(truncated(2, true), []);
    assert_eq!(truncated(1, true), [Rule::Stored, Rule::Delivery]);
    assert_eq!(truncated(2, false), [Rule::Progress]);
}

#[test]
fn a_delivery_must_be_in_the_log_and_in_its_turn() {
    assert_eq!(
        broken(|story| story.handle(at(Plain, 0), 2)),
        [Rule::Delivery]
    );
    let early = broken(|story| {
        let (place, id, in_turn) = (at(Plain, 1), Some(2), true);
        story.history[0].event = Event::Delivered { place, id, in_turn };
    });
    assert_eq!(early, [Rule::Delivery]);
}

#[test]
fn an_early_commit_is_found_though_the_work_was_finished_later() {
    for (group, partition) in [(Group::Members, (Plain, 0)), (Group::Pipes, (Mixed, 0))] {
        let commit = |offset| Commit {
            at: Duration::ZERO,
            group,
            partition,
            offset,
        };
        assert_eq!(
            broken(|story| story.aftermath.commits.push(commit(1))),
            [Rule::Commit]
        );
        assert_eq!(broken(|story| story.aftermath.commits.push(commit(0))), []);
    }
}

#[test]
fn a_partition_of_another_client_must_not_be_committed() {
    let overwritten = broken(|story| story.tell(Role::Nemesis, Event::Overwritten(at(Plain, 2))));
    assert_eq!(overwritten, [Rule::Commit]);
}

#[test]
fn a_group_owes_only_what_follows_its_beginning() {
    let skipping_the_first = |beginning| {
        broken(|story| {
            story.forget(|event| match *event {
                Event::Delivered { place, .. } | Event::Finished(place, _) => place == at(Plain, 0),
                _ => false,
            });
            story.tell(
                Role::Nemesis,
                Event::Begins(Group::Members, (Plain, 0), beginning),
            );
        })
    };
    assert_eq!(skipping_the_first(Some(1)), []);
    assert_eq!(skipping_the_first(None), []);
    assert_eq!(
        skipping_the_first(Some(0)),
        [Rule::Delivery, Rule::Commit, Rule::Progress]
    );
}

#[test]
fn a_group_that_may_begin_anywhere_owes_what_it_was_once_given() {
    let abandoned = broken(|story| {
        story.forget(|event| *event == Event::Finished(at(Plain, 0), Some(1)));
        story.tell(
            Role::Nemesis,
            Event::Begins(Group::Members, (Plain, 0), None),
        );
    });
    assert_eq!(abandoned, [Rule::Delivery, Rule::Commit, Rule::Progress]);
}

#[test]
fn only_a_truncation_lets_a_group_go_back_behind_what_it_has_passed() {
    let after_passing = |change: &dyn Fn(&mut Story)| {
        broken(|story| {
            story.tell(Role::Nemesis, Event::Passed(Group::Members, at(Plain, 2)));
            change(story);
        })
    };
    let commit = |offset| move |story: &mut Story| story.commit(Group::Members, at(Plain, offset));
    assert_eq!(after_passing(&commit(2)), []);
    assert_eq!(after_passing(&commit(1)), [Rule::Replay]);

    let successor = |story: &mut Story| {
        let first = story.history.len();
        story.tell(Role::Member, Event::Started(String::new()));
        story.handle(at(Plain, 1), 2);
        story.history[first..]
            .iter_mut()
            .for_each(|entry| entry.actor.life = 1);
    };
    assert_eq!(after_passing(&|story| story.handle(at(Plain, 1), 2)), []);
    assert_eq!(after_passing(&successor), [Rule::Replay]);
    let truncated = after_passing(&|story| {
        story.tell(Role::Nemesis, Event::Truncated(vec![(at(Plain, 2), 9)]));
        successor(story);
        commit(1)(story);
    });
    assert_eq!(truncated, []);
}

#[test]
fn a_transaction_must_be_whole_and_as_its_answer_says() {
    let send = |story: &mut Story, transaction| {
        let (id, topic, transaction) = (20, Mixed, Some(transaction));
        story.tell(
            Role::Transactor,
            Event::Sending {
                id,
                topic,
                transaction,
            },
        );
    };
    let torn = broken(|story| {
        story.forget(|event| *event == decide(true));
        send(story, 3);
    });
    let missing = broken(|story| {
        send(story, 19);
        story.tell(
            Role::Transactor,
            Event::Decided {
                transaction: 19,
                committed: true,
            },
        );
    });
    let aborted = broken(|story| story.tell(Role::Transactor, decide(false)));
    let unasked = broken(|story| story.forget(|event| *event == Event::Committing(3)));
    assert_eq!([torn, missing, aborted, unasked], [[Rule::Transaction]; 4]);
    assert_eq!(
        broken(|story| story.forget(|event| *event == decide(true))),
        []
    );
}

#[test]
fn a_pipe_may_neither_repeat_nor_skip() {
    let repeated = broken(|story| {
        story.write(Role::Pipe, 9, Some(6), at(Copies, 2));
        story.tell(Role::Pipe, Event::Copying(9, at(Mixed, 1)));
    });
    assert_eq!(repeated, [Rule::Pipe]);
    let skipped = broken(|story| story.forget(|event| matches!(event, Event::Copying(7, _))));
    assert_eq!(skipped, [Rule::Commit, Rule::Pipe, Rule::Progress]);
}

#[test]
fn memory_must_stay_in_its_budget() {
    let holding = |bytes| broken(|s| s.tell(Role::Member, Event::Holding { bytes, allowed: 10 }));
    assert_eq!(holding(10), []);
    assert_eq!(holding(11), [Rule::Memory]);
}

#[test]
fn a_gap_without_a_truncation_is_a_false_alarm() {
    let (kind, is_fatal, text) = (ErrorKind::Gap, false, String::new());
    let alarm = broken(|story| {
        story.tell(
            Role::Member,
            Event::Failed {
                kind,
                is_fatal,
                text,
            },
        )
    });
    assert_eq!(alarm, [Rule::Sanity]);
}

#[test]
fn every_kind_of_work_must_be_finished() {
    let unanswered = |story: &mut Story| story.forget(|e| matches!(e, Event::Settled(2, _)));
    assert_eq!(broken(unanswered), [Rule::Progress]);
    assert_eq!(
        broken(|story| story.forget(|e| *e == Event::Recovered)),
        [Rule::Progress]
    );
    assert_eq!(
        broken(|story| story.aftermath.commits.truncate(2)),
        [Rule::Progress]
    );
    let crashed = broken(|story| {
        unanswered(story);
        story.tell(Role::Producer, Event::Vanished);
    });
    assert_eq!(crashed, []);
}

fn report(kind: ProblemKind, broker: Option<i32>, partition: Option<Partition>) -> Report {
    Report {
        kind,
        broker,
        topic: partition.map(|(topic, _)| topic),
        partition: partition.map(|(_, index)| index),
        text: String::new(),
    }
}

/// Four more records wait for the members, one in each of these partitions, which brokers 0, 1, 1
/// and 0 lead.
const WAITING: [Partition; 4] = [(Plain, 1), (Plain, 2), (Plain, 3), (Mixed, 1)];

/// The waiting partitions that are excused when `role` reports a problem and `cause` lasts.
fn excused(cause: Cause, role: Role, report: Report) -> Vec<Partition> {
    let mut story = Story::sound();
    for ((partition, leader), id) in WAITING.into_iter().zip([0, 1, 1, 0]).zip(20..) {
        story.write(Role::Producer, id, None, (partition, 0));
        story.tell(Role::Producer, Event::Settled(id, Answer::Unknown));
        story.aftermath.leaders.insert(partition, leader);
    }
    story.tell(Role::Nemesis, Event::Cause(cause, Duration::ZERO..FOR_EVER));
    let problems = [(
        Actor {
            role,
            ..Actor::NEMESIS
        },
        report.clone(),
    )];
    let left = unexcused(&story.history, &story.aftermath, &problems);
    story.tell(role, Event::Problem(report));

    let verdict = check(&story.history, &story.aftermath);
    assert_eq!(verdict.violations.len(), left.len());
    // The pipes wait for the last partition too.
    assert_eq!(verdict.excused.len() + left.len(), WAITING.len() + 1);
    let is_left = |partition| {
        (left.iter()).any(|work| (work.role, work.partition) == (Role::Member, Some(partition)))
    };
    WAITING.into_iter().filter(|&p| !is_left(p)).collect()
}

#[test]
fn a_problem_excuses_only_the_partition_that_it_names() {
    let poison = Cause::Poison((WAITING[0], 0));
    let retries = |partition| report(ProblemKind::RepeatedRetries, None, Some(partition));
    assert_eq!(
        excused(poison, Role::Member, retries(WAITING[0])),
        [WAITING[0]]
    );
    assert_eq!(excused(poison, Role::Member, retries(WAITING[1])), []);
}

#[test]
fn a_problem_excuses_only_the_work_of_whoever_reports_it() {
    let problem = || report(ProblemKind::NoLeader, None, Some(WAITING[1]));
    let cause = Cause::NoLeader(WAITING[1]);
    assert_eq!(excused(cause, Role::Member, problem()), [WAITING[1]]);
    assert_eq!(excused(cause, Role::Producer, problem()), []);
}

#[test]
fn a_record_that_keeps_failing_does_not_excuse_those_before_it() {
    let retries = report(ProblemKind::RepeatedRetries, None, Some(WAITING[0]));
    assert_eq!(
        excused(Cause::Poison((WAITING[0], 1)), Role::Member, retries),
        []
    );
}

#[test]
fn a_problem_of_a_broker_a_topic_or_the_group_covers_its_partitions() {
    let shut_out = |report| excused(Cause::ShutOut(WAITING[0]), Role::Member, report);
    let throttled = |broker| report(ProblemKind::Throttled, Some(broker), None);
    assert_eq!(shut_out(throttled(0)), [WAITING[0], WAITING[3]]);
    assert_eq!(shut_out(throttled(1)), []);
    let topic = Some(Plain);
    assert_eq!(
        shut_out(Report {
            topic,
            ..throttled(0)
        }),
        [WAITING[0]]
    );

    let lost = report(ProblemKind::NoCoordinator, Some(1), None);
    let of = |group| excused(Cause::NoCoordinator(group), Role::Member, lost.clone());
    assert_eq!(of(Group::Members), WAITING);
    assert_eq!(of(Group::Pipes), []);
}

#[test]
fn only_the_true_cause_is_an_excuse() {
    use ProblemKind::*;
    let causes = [
        Cause::ShutOut(WAITING[0]),
        Cause::Poison((WAITING[0], 0)),
        Cause::NoLeader(WAITING[0]),
    ];
    for (cause, truth) in causes
        .into_iter()
        .zip([Throttled, RepeatedRetries, NoLeader])
    {
        for kind in [
            Throttled,
            RepeatedRetries,
            NoLeader,
            BrokerUnreachable,
            HeldRecords,
            NotAdvancing,
        ] {
            let excused = excused(cause, Role::Member, report(kind, Some(0), Some(WAITING[0])));
            assert_eq!(
                excused.len(),
                usize::from(kind == truth),
                "{cause:?}, {kind:?}"
            );
        }
    }
}

#[test]
fn what_only_slows_the_work_down_is_no_excuse() {
    for (cause, kind) in [
        (Cause::Quota, ProblemKind::Throttled),
        (Cause::SlowAcks(0), ProblemKind::SlowAcknowledgements),
        (Cause::Storm, ProblemKind::BrokerUnreachable),
        (Cause::Storm, ProblemKind::NotAdvancing),
    ] {
        assert_eq!(
            excused(cause, Role::Member, report(kind, Some(0), None)),
            []
        );
    }
}

#[test]
fn a_writer_is_excused_only_for_the_partition_without_a_leader() {
    let judged = |owed: &[Partition]| {
        let mut story = Story::sound();
        story.forget(|event| *event == Event::Recovered);
        story.tell(Role::Transactor, Event::Recovered);
        let cause = Cause::NoLeader(WAITING[0]);
        story.tell(Role::Nemesis, Event::Cause(cause, Duration::ZERO..FOR_EVER));
        for partition in WAITING {
            story.tell(Role::Producer, Event::Probing(partition));
            if !owed.contains(&partition) {
                story.tell(Role::Producer, Event::Probed(partition));
            }
        }
        let problem = report(ProblemKind::NoLeader, None, Some(WAITING[0]));
        story.tell(Role::Producer, Event::Problem(problem));
        let verdict = check(&story.history, &story.aftermath);
        (verdict.excused.len(), verdict.violations.len())
    };
    assert_eq!(judged(&WAITING[..1]), (1, 0));
    assert_eq!(judged(&WAITING[..2]), (1, 1));
}

/// Whether a producer may say this while `cause` is in force for as long as `until`.
fn may_say(cause: Option<Cause>, until: Duration, said: Event) -> bool {
    let broken = broken(|story| {
        if let Some(cause) = cause {
            story.tell(Role::Nemesis, Event::Cause(cause, Duration::ZERO..until));
        }
        story.tell(Role::Producer, said);
    });
    assert!(broken.iter().all(|&rule| rule == Rule::Diagnosis));
    broken.is_empty()
}

#[test]
fn a_broker_that_only_throttles_or_is_slow_must_be_called_that() {
    use ProblemKind::*;
    let true_kinds = |cause, broker| {
        let said = |kind| Event::Reported(report(kind, Some(broker), None));
        let kinds = [
            BrokerUnreachable,
            Throttled,
            SlowAcknowledgements,
            NotAdvancing,
        ];
        Vec::from_iter(
            kinds
                .into_iter()
                .filter(|&kind| may_say(cause, FOR_EVER, said(kind))),
        )
    };
    assert_eq!(true_kinds(None, 0), []);
    assert_eq!(true_kinds(Some(Cause::Quota), 0), [Throttled]);
    assert_eq!(
        true_kinds(Some(Cause::SlowAcks(0)), 0),
        [SlowAcknowledgements]
    );
    assert_eq!(true_kinds(Some(Cause::SlowAcks(0)), 1), []);
    for cause in [Cause::Storm, Cause::QuotaOfOldBrokers] {
        let all_but_not_advancing = [BrokerUnreachable, Throttled, SlowAcknowledgements];
        assert_eq!(true_kinds(Some(cause), 0), all_but_not_advancing);
    }
}

#[test]
fn a_healthy_broker_must_not_be_blamed() {
    let blame = || Event::Blamed(1, String::new());
    assert!(!may_say(None, FOR_EVER, blame()));
    assert!(!may_say(Some(Cause::SlowAcks(0)), FOR_EVER, blame()));
    assert!(may_say(Some(Cause::SlowAcks(1)), FOR_EVER, blame()));
    assert!(may_say(Some(Cause::Storm), FOR_EVER, blame()));
    assert!(!may_say(
        Some(Cause::Storm),
        Duration::from_secs(1),
        blame()
    ));
}
