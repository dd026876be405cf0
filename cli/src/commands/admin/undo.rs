//! Reads back the plan that `groups reset` printed.

use serde_json::Value;
use steady_kafka::TopicPartition;

/// Each partition's offset, where `None` is to have none.
pub type Offsets = Vec<(TopicPartition, Option<i64>)>;

/// The old offsets in a plan, printed as JSON or as a table, where `group` is shown as `cell`.
pub fn parse(text: &str, group: &str, cell: &str) -> Result<Offsets, String> {
    let mut offsets = Offsets::new();
    let lines = text.lines().flat_map(|line| line.split('\r'));
    for (number, line) in (1..).zip(lines.map(str::trim)) {
        if line.is_empty() || line.split_whitespace().take(2).eq(["TOPIC", "PARTITION"]) {
            continue;
        }
        let row = if line.starts_with('{') {
            json_row(line, group)
        } else {
            table_row(line, cell)
        };
        match row {
            Some((at, old, true)) => offsets.push((at, old)),
            Some(_) => {
                return Err(format!(
                    "line {number} is about another group than {group:?}"
                ));
            }
            None => {
                return Err(format!(
                    "line {number} is not one that `groups reset` prints"
                ));
            }
        }
    }
    match offsets.is_empty() {
        true => Err("it holds no offsets".into()),
        false => Ok(offsets),
    }
}

/// A partition, its old offset, and whether the row is about `group`.
type Row = (TopicPartition, Option<i64>, bool);

fn table_row(line: &str, cell: &str) -> Option<Row> {
    let mut words = line.split_whitespace();
    let at = TopicPartition::new(words.next()?, words.next()?.parse().ok()?);
    let old = match words.next()? {
        "-" => None,
        digits => Some(digits.parse().ok().filter(|offset| *offset >= 0)?),
    };
    words.next()?;
    Some((at, old, words.eq(cell.split_whitespace())))
}

fn json_row(line: &str, group: &str) -> Option<Row> {
    let row: Value = serde_json::from_str(line).ok()?;
    let partition = row.get("partition")?.as_i64()?.try_into().ok()?;
    let old = match row.get("old")? {
        Value::Null => None,
        old => Some(old.as_i64().filter(|offset| *offset >= 0)?),
    };
    Some((
        TopicPartition::new(row.get("topic")?.as_str()?, partition),
        old,
        row.get("group")? == group,
    ))
}
