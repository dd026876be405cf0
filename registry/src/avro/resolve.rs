//! Schema resolution, as Avro's specification defines it: rewrites a datum of the writer's schema
//! as one of the reader's.
//!
//! apache-avro's serde reader does not resolve, and its `Value::resolve` does not know the writer's
//! schema, so it cannot tell which record of a union was written. Here the two schemas are compared
//! once. A mismatch fails only the data that meets it, since a writer may never use the branch or
//! the symbol concerned.

use std::collections::HashMap;

use super::fault::{Checked, Fault};
use super::limits::check_size;
use super::tree::{Field, Id, Kind, Logical, Node, Tree};
use super::wire::{Input, put_bytes, put_long};
use super::{from_json, scan};

/// How to read one schema's data as another's.
#[derive(Debug)]
pub(super) struct Resolution {
    /// The first is that of the roots.
    steps: Vec<Step>,
    changes_bytes: bool,
    loss: Option<Fault>,
}

/// The index of a [`Step`].
type StepId = usize;

#[derive(Debug)]
enum Step {
    /// The bytes of this type of the writer's stay as they are.
    Copy(Id),
    IntegerToFloat,
    IntegerToDouble,
    FloatToDouble,
    /// The reader's index for each symbol of the writer's.
    Enum(Vec<Checked<usize>>),
    Array(StepId),
    Map(StepId),
    /// For each branch of the writer's union, the branch of the reader's union, if it has one.
    FromUnion(Vec<(Option<usize>, StepId)>),
    ToUnion(usize, StepId),
    Record {
        written: Vec<Id>,
        read: Vec<(String, Source)>,
    },
    Fail(Fault),
}

#[derive(Debug)]
enum Source {
    /// The writer's field with this index.
    Written(usize, StepId),
    Default(Vec<u8>),
}

impl Resolution {
    pub(super) fn new(writer: &Tree, reader: &Tree) -> Self {
        let mut planner = Planner {
            writer,
            reader,
            pairs: Vec::new(),
            known: HashMap::new(),
            loss: None,
        };
        planner.plan(writer.root, reader.root);
        // A queue and not recursion, as a chain of named types can be of any length.
        let mut steps = Vec::new();
        while let Some(&(written, read)) = planner.pairs.get(steps.len()) {
            let step = planner.step(written, read);
            steps.push(step.unwrap_or_else(|fault| Step::Fail(planner.lose(fault))));
        }
        Self {
            changes_bytes: steps.iter().any(Step::changes_bytes),
            steps,
            loss: planner.loss,
        }
    }

    /// Whether a datum has to be [rewritten](Self::apply) for the reader.
    #[inline]
    pub(super) fn changes_bytes(&self) -> bool {
        self.changes_bytes
    }

    /// Something that the writer can say and the reader cannot hold, if there is any.
    pub(super) fn loss(&self) -> Option<&Fault> {
        self.loss.as_ref()
    }

    /// Rewrites a datum that has passed [`scan::check`].
    pub(super) fn apply(&self, writer: &Tree, datum: &[u8], output: &mut Vec<u8>) -> Checked {
        self.run(0, writer, &mut Input(datum), output)
    }

    fn run(&self, id: StepId, writer: &Tree, input: &mut Input<'_>, out: &mut Vec<u8>) -> Checked {
        match &self.steps[id] {
            Step::Copy(node) => {
                let size = input.0.len() - scan::after(writer, *node, *input)?.0.len();
                out.extend_from_slice(input.take(size)?);
            }
            Step::IntegerToFloat => out.extend((input.long()? as f32).to_le_bytes()),
            Step::IntegerToDouble => out.extend((input.long()? as f64).to_le_bytes()),
            Step::FloatToDouble => {
                out.extend(f64::from(f32::from_le_bytes(input.array()?)).to_le_bytes());
            }
            Step::Enum(symbols) => put_long(out, input.choose(symbols)?.clone()? as i64),
            step @ (Step::Array(items) | Step::Map(items)) => {
                while let count @ 1.. = input.block()? {
                    put_long(out, count as i64);
                    for _ in 0..count {
                        if let Step::Map(_) = step {
                            put_bytes(out, input.bytes()?);
                        }
                        self.run(*items, writer, input, out)?;
                    }
                }
                out.push(0);
            }
            Step::FromUnion(branches) => {
                let &(branch, step) = input.choose(branches)?;
                if let Some(branch) = branch {
                    put_long(out, branch as i64);
                }
                self.run(step, writer, input, out)?;
            }
            Step::ToUnion(branch, step) => {
                put_long(out, *branch as i64);
                self.run(*step, writer, input, out)?;
            }
            Step::Record { written, read } => {
                let mut starts = Vec::with_capacity(written.len());
                for node in written {
                    starts.push(*input);
                    *input = scan::after(writer, *node, *input)?;
                }
                for (name, source) in read {
                    match source {
                        Source::Written(index, step) => {
                            let done = self.run(*step, writer, &mut { starts[*index] }, out);
                            done.map_err(|fault| fault.within(name))?;
                        }
                        Source::Default(bytes) => out.extend_from_slice(bytes),
                    }
                }
                check_size(out)?;
            }
            Step::Fail(fault) => return Err(fault.clone()),
        }
        Ok(())
    }
}

impl Step {
    /// Whether this step does, apart from those that it leads to.
    fn changes_bytes(&self) -> bool {
        match self {
            Self::Copy(_) | Self::Array(_) | Self::Map(_) => false,
            Self::Enum(symbols) => {
                (symbols.iter().enumerate()).any(|(at, to)| to.as_ref().ok() != Some(&at))
            }
            Self::FromUnion(branches) => {
                (branches.iter().enumerate()).any(|(at, (to, _))| *to != Some(at))
            }
            Self::Record { written, read } => {
                let stays = |(at, (_, source)): (usize, &(String, Source))| matches!(source, Source::Written(index, _) if *index == at);
                written.len() != read.len() || !read.iter().enumerate().all(stays)
            }
            _ => true,
        }
    }
}

struct Planner<'t> {
    writer: &'t Tree,
    reader: &'t Tree,
    /// The writer's and the reader's type of each step.
    pairs: Vec<(Id, Id)>,
    known: HashMap<(Id, Id), StepId>,
    loss: Option<Fault>,
}

impl Planner<'_> {
    fn plan(&mut self, written: Id, read: Id) -> StepId {
        *self.known.entry((written, read)).or_insert_with(|| {
            self.pairs.push((written, read));
            self.pairs.len() - 1
        })
    }

    fn lose(&mut self, fault: Fault) -> Fault {
        self.loss.get_or_insert_with(|| fault.clone());
        fault
    }

    fn step(&mut self, written: Id, read: Id) -> Checked<Step> {
        use Kind::*;
        let (from, to) = (&self.writer[written], &self.reader[read]);
        let mismatch = || Fault::new(format_args!("{from} cannot be read as {to}"));
        if let (Int | Long, Float) | (Long, Double) | (Bytes, String) = (&from.kind, &to.kind) {
            self.lose(Fault::new(format_args!("not every {from} is a {to}")));
        }
        Ok(match (&from.kind, &to.kind) {
            (Union(branches), _) => {
                let branches = branches.iter().map(|&id| match self.branch(id, read) {
                    Some((index, branch)) => (Some(index), self.plan(id, branch)),
                    None => (None, self.plan(id, read)),
                });
                Step::FromUnion(branches.collect())
            }
            (_, Union(_)) => {
                let (index, branch) = self.branch(written, read).ok_or_else(|| {
                    Fault::new(format_args!("the reader's union has no branch for {from}"))
                })?;
                Step::ToUnion(index, self.plan(written, branch))
            }
            _ if closeness(from, to).is_none() => return Err(mismatch()),
            (Int | Long, Float) => Step::IntegerToFloat,
            (Int | Long, Double) => Step::IntegerToDouble,
            (Float, Double) => Step::FloatToDouble,
            (Array(from), Array(to)) => Step::Array(self.plan(*from, *to)),
            (Map(from), Map(to)) => Step::Map(self.plan(*from, *to)),
            (Enum { symbols: all, .. }, Enum { symbols, default }) => {
                let find = |name: &std::string::String| symbols.iter().position(|s| s == name);
                let indexes = all.iter().map(|symbol| {
                    find(symbol).map(Ok).unwrap_or_else(|| {
                        let lacks = format_args!("the reader's {to} lacks the symbol {symbol}");
                        let fault = self.lose(Fault::new(lacks));
                        default.as_ref().and_then(find).ok_or(fault)
                    })
                });
                Step::Enum(indexes.collect())
            }
            (Record(written), Record(read)) => self.record(to, written, read)?,
            _ => Step::Copy(written),
        })
    }

    /// The index and the type of the branch of `union` that suits `written` best.
    fn branch(&self, written: Id, union: Id) -> Option<(usize, Id)> {
        let Kind::Union(branches) = &self.reader[union].kind else {
            return None;
        };
        let fitting = branches.iter().enumerate().filter_map(|(index, &id)| {
            Some((
                closeness(&self.writer[written], &self.reader[id])?,
                index,
                id,
            ))
        });
        fitting.min().map(|(_, index, id)| (index, id))
    }

    fn record(&mut self, record: &Node, written: &[Field], read: &[Field]) -> Checked<Step> {
        let indexes: HashMap<_, _> = (written.iter().map(|field| &field.name)).zip(0..).collect();
        let (mut sources, mut is_read) = (Vec::new(), vec![false; written.len()]);
        for field in read {
            let name = &field.name;
            let found = ([name].into_iter().chain(&field.aliases)).find_map(|n| indexes.get(n));
            let source = match (found, &field.default) {
                (Some(&index), _) => {
                    is_read[index] = true;
                    Source::Written(index, self.plan(written[index].node, field.node))
                }
                (None, Some(default)) => Source::Default(
                    from_json::default(self.reader, field.node, default).map_err(|fault| {
                        Fault::new(format_args!("the default of {record}.{name}: {fault}"))
                    })?,
                ),
                (None, None) => {
                    return Err(Fault::new(format_args!(
                        "the writer's {record} lacks the field {name}, for which the reader has no default"
                    )));
                }
            };
            sources.push((name.clone(), source));
        }
        if let Some((field, _)) = written.iter().zip(is_read).find(|(_, is_read)| !is_read) {
            let lacks = format_args!("the reader's {record} lacks the field {}", field.name);
            self.lose(Fault::new(lacks));
        }
        Ok(Step::Record {
            written: written.iter().map(|field| field.node).collect(),
            read: sources,
        })
    }
}

/// How a type of the writer's matches one of the reader's, the best way first. The specification
/// takes a union's first branch that matches at all. Java prefers an exact match, and so do we,
/// since otherwise `["double", "long"]` could not read its own longs.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Closeness {
    Same,
    Renamed,
    Promoted,
}

fn closeness(from: &Node, to: &Node) -> Option<Closeness> {
    use Kind::*;
    let means_the_same = match (from.logical, to.logical) {
        (
            Some(Logical::Decimal { precision, scale }),
            Some(Logical::Decimal {
                precision: room,
                scale: wanted,
            }),
        ) => scale == wanted && precision <= room,
        // Milliseconds that were read as microseconds would be wrong without any sign.
        (Some(from), Some(to)) => from == to,
        _ => true,
    };
    match (&from.kind, &to.kind) {
        _ if !means_the_same => None,
        (Int, Long) | (Int | Long, Float | Double) | (Float, Double) => Some(Closeness::Promoted),
        (String, Bytes) | (Bytes, String) => Some(Closeness::Promoted),
        (Fixed(from), Fixed(to)) if from != to => None,
        (a, b) if std::mem::discriminant(a) != std::mem::discriminant(b) => None,
        _ if from.names.first() == to.names.first() => Some(Closeness::Same),
        _ => {
            let name = short(from.names.first()?);
            (to.names.iter().any(|known| short(known) == name)).then_some(Closeness::Renamed)
        }
    }
}

/// A name without its namespace.
fn short(name: &str) -> &str {
    name.rsplit_once('.').map_or(name, |(_, short)| short)
}
