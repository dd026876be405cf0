//! One workload: the clients take turns, every run is checked, and the medians are kept.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use crate::broker::Broker;
use crate::contender::{Contender, Library};
use crate::meter::{self, Figures, Redirection};
use crate::payload;
use crate::shell;
use crate::topic::{Topic, unique_name};
use crate::workload::{Job, Link, Workload};

pub struct Outcome {
    pub workload: Workload,
    pub medians: Vec<(Library, Figures)>,
}

impl Outcome {
    pub fn nanos_a_record(&self, figures: &Figures) -> f64 {
        figures["cpu"] * 1e9 / self.workload.records as f64
    }
}

/// Has the broker compile its hot paths and make its offsets topic, which would otherwise slow
/// whoever goes first.
pub async fn warm_up(
    broker: &Broker,
    steady: &Contender,
    coming: &[Workload],
    scale: f64,
) -> Result<()> {
    let plain = Workload::new("warm-up", Job::Group, 5_000_000).scaled(scale.min(1.0));
    let mut warm_ups = vec![plain];
    for workload in coming {
        let (codec, is_tls) = (workload.codec, workload.link == Link::Tls);
        let link = if is_tls { Link::Tls } else { Link::Plain };
        if !warm_ups
            .iter()
            .any(|it| (it.codec, it.link) == (codec, link))
        {
            warm_ups.push(Workload {
                codec,
                link,
                job: Job::Produce,
                ..plain.scaled(0.1)
            });
        }
    }
    for workload in &warm_ups {
        run(broker, steady, std::slice::from_ref(steady), workload, 1).await?;
    }
    Ok(())
}

/// `writer` fills the topic of a workload that reads, so that all read the very same batches.
pub async fn run(
    broker: &Broker,
    writer: &Contender,
    contenders: &[Contender],
    workload: &Workload,
    rounds: usize,
) -> Result<Outcome> {
    let trial = Trial {
        broker,
        workload,
        values: payload::values(workload.size),
        payload: broker.file("payload"),
    };
    std::fs::write(&trial.payload, trial.values.join("\n") + "\n")?;
    let mut runs: Vec<_> = (contenders.iter())
        .filter(|contender| workload.job.is_for(contender.library))
        .map(|contender| (contender, Vec::new()))
        .collect();

    // Each round starts with another client, so that none always follows the same one.
    let count = runs.len();
    let turns = (0..rounds).flat_map(|round| (0..count).map(move |turn| (round + turn) % count));
    if workload.job.reads() {
        Topic::with(broker, workload, async |topic| {
            let filled = trial.once(topic, writer, Job::Produce, Link::Plain).await;
            filled.context("filling the topic")?;
            for turn in turns {
                let (contender, runs) = &mut runs[turn];
                runs.push(trial.turn(topic, contender).await?);
            }
            Ok(())
        })
        .await?;
    } else {
        for turn in turns {
            let (contender, runs) = &mut runs[turn];
            let run = Topic::with(broker, workload, async |topic| {
                trial.turn(topic, contender).await
            });
            runs.push(run.await?);
        }
    }
    let medians = runs
        .iter()
        .map(|(contender, runs)| (contender.library, medians(runs)));
    Ok(Outcome {
        workload: *workload,
        medians: medians.collect(),
    })
}

struct Trial<'a> {
    broker: &'a Broker,
    workload: &'a Workload,
    values: Vec<String>,
    payload: PathBuf,
}

impl Trial<'_> {
    async fn turn(&self, topic: &Topic<'_>, contender: &Contender) -> Result<Figures> {
        let run = self.once(topic, contender, self.workload.job, self.workload.link);
        run.await.context(contender.library.name())
    }

    async fn once(
        &self,
        topic: &Topic<'_>,
        contender: &Contender,
        job: Job,
        link: Link,
    ) -> Result<Figures> {
        let Workload { records, size, .. } = *self.workload;
        let (group, file) = (unique_name(), self.broker.file("records"));
        let mut files = Redirection::default();
        match job {
            Job::FromFile(format) => {
                let library = contender.library;
                shell::write_input(&file, library, format, self.workload, &self.values)?;
                files.stdin = Some(file.clone());
            }
            Job::ToFile(_) => files.stdout = Some(file.clone()),
            _ => {}
        }
        let mut line = self.command_line(contender, job, &topic.name, &group)?;
        let mut figures = self.broker.over(link, |flags| {
            line.extend(flags.iter().map(OsString::from));
            meter::measure(&line, &files)
        })?;

        match job {
            Job::FromFile(_) => std::fs::remove_file(file)?,
            Job::ToFile(format) => {
                shell::check_output(&file, format, records, &self.values)?;
                std::fs::remove_file(file)?;
            }
            _ => {
                for (name, expected) in [("records", records), ("bytes", records * size as u64)] {
                    let counted = figures.remove(name).unwrap_or_default();
                    ensure!(
                        counted == expected as f64,
                        "it counted {counted} {name} of {expected}"
                    );
                }
            }
        }
        if job.commits() {
            topic.check_committed(&group).await?;
        }
        if !job.reads() {
            topic.check_log(&self.values).await?;
            figures.insert("log".into(), topic.bytes().await? as f64 / records as f64);
        }
        Ok(figures)
    }

    fn command_line(
        &self,
        contender: &Contender,
        job: Job,
        topic: &str,
        group: &str,
    ) -> Result<Vec<OsString>> {
        let Workload {
            records,
            keys,
            codec,
            ..
        } = self.workload;
        let verb = match job {
            Job::Produce => "bench produce".into(),
            Job::Pace(rate) => format!("bench produce --rate {rate}"),
            Job::Read | Job::Group => "bench consume".into(),
            Job::Probe(probe) => format!("probe {probe}"),
            Job::FromFile(format) => shell::produce_flags(contender.library, format),
            Job::ToFile(format) => shell::consume_flags(contender.library, format, *records),
        };
        let program = match job {
            Job::Probe(_) => std::env::current_exe()?,
            _ => contender.program.clone(),
        };
        let mut line = vec![program.into()];
        let mut add = |words: &str| line.extend(words.split(' ').map(OsString::from));
        add(&format!("{verb} -t {topic}"));
        if matches!(job, Job::FromFile(_) | Job::ToFile(_)) {
            return Ok(line);
        }
        add(&format!("--records {records}"));
        if job.commits() {
            add(&format!("-G {group}"));
        }
        if !job.reads() {
            add(&format!("--keys {keys} -z {codec} --payload"));
            line.push(self.payload.clone().into());
        }
        Ok(line)
    }
}

fn medians(runs: &[Figures]) -> Figures {
    let median = |name: &String| {
        let mut all: Vec<_> = runs
            .iter()
            .filter_map(|run| run.get(name).copied())
            .collect();
        all.sort_by(f64::total_cmp);
        (
            name.clone(),
            all[all.len() / 2].midpoint(all[(all.len() - 1) / 2]),
        )
    };
    runs.iter()
        .take(1)
        .flat_map(Figures::keys)
        .map(median)
        .collect()
}
