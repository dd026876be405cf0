//! Lays a snapshot out. Whatever a broker or a client has chosen is escaped on its way here.

use std::time::Duration;

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Cell, Paragraph, Row, Sparkline, Table, TableState, Wrap};
use steady_kafka::TopicPartition;
use steady_kafka::admin::{GroupLag, LagProgress, LagState, MemberInfo, PartitionLag};
use unicode_width::UnicodeWidthStr;

use super::browser::{Browser, Cursor};
use super::snapshot::{self, Snapshot};
use super::text::{self, fitted};
use crate::{lag, table};

/// In less, figures would be cut short, and could be misread.
const SMALLEST: (u16, u16) = (64, 12);
const STATE: usize = 11;
const LAG: usize = 6;
const FIGURE: usize = 5;
const SHORTEST_TREND: usize = 10;
const LONGEST_TREND: usize = 60;
const MARKER: &str = "> ";

const HELP: &str = "\
stuck        Its owner has a record to read, and does not move
transaction  It waits behind a transaction that stays open
no-members   It has a lag, and nobody reads it
past-end     Its offset is past the end of the partition
expired      What it had not read has been deleted
rebalancing  It has a lag, and is between two owners
unowned      It has a lag, and no member is assigned it
no-offset    The group has committed nothing there
behind       It has a lag, and it is too early to say more
moving       It has a lag, and its offset has moved lately
caught-up    No record is unread
stale        A broker is late or has failed, so figures are old

LAG          The offsets between the group's and the end
TREND        The lag at each interval, from lowest to highest
IN/S, OUT/S  The offsets written and committed each second
AGE          The age of the oldest unread record
ETA          The time to catch up at these rates";

pub fn draw(frame: &mut Frame, snapshot: &Snapshot, browser: &mut Browser, interval: Duration) {
    let area = frame.area();
    if area.width < SMALLEST.0 || area.height < SMALLEST.1 {
        let (columns, lines) = SMALLEST;
        let note = format!("top needs {columns} columns and {lines} lines. Press q to quit.");
        return frame.render_widget(wrapped(note), area);
    }
    let [title, banner, body, keys] =
        Layout::vertical([Length(1), Length(1), Fill(1), Length(1)]).areas(area);
    draw_title(frame, title, snapshot, interval);
    if let Some(problem) = &snapshot.problem {
        frame.render_widget(Line::from(table::cell(problem)).yellow().bold(), banner);
    }
    let hint = if browser.shows_help {
        frame.render_widget(Paragraph::new(HELP), body);
        "any key back   q quit".into()
    } else if let Some((id, cursor)) = &mut browser.open {
        match snapshot.groups.iter().find(|it| it.id() == id) {
            Some(group) => draw_group(frame, body, group, cursor),
            None => frame.render_widget(wrapped(format!("{id} no longer exists.")), body),
        }
        "↑↓ choose   esc back   ? help   q quit".into()
    } else {
        draw_groups(frame, body, &browser.listed(snapshot), &mut browser.groups);
        match (table::cell(&browser.filter), browser.is_typing) {
            (filter, true) => format!("/{filter}_   enter keep   esc clear"),
            (filter, false) if filter.is_empty() => {
                "↑↓ choose   enter open   / filter   ? help   q quit".into()
            }
            (filter, false) => format!("/{filter}   esc clear   enter open   ? help   q quit"),
        }
    };
    frame.render_widget(Line::from(hint).dim(), keys);
}

fn draw_title(frame: &mut Frame, area: Rect, snapshot: &Snapshot, interval: Duration) {
    let all = || snapshot.groups.iter().map(GroupLag::progress);
    let mut spans = vec![
        "steady top".bold(),
        format!("  {}", counted(all().count(), "group")).into(),
    ];
    for state in [
        LagState::Stuck,
        LagState::OpenTransaction,
        LagState::NoMembers,
    ] {
        if let count @ 1.. = all().filter(|it| it.state() == state).count() {
            spans.push(Span::styled(format!("  {count} {state}"), color(state)));
        }
    }
    frame.render_widget(Line::from(spans), area);
    let status = match all().filter_map(LagProgress::stale_for).max() {
        Some(age) => format!(" STALE {} ", lag::span(Some(age)))
            .red()
            .bold()
            .reversed(),
        None if snapshot.problem.is_some() => " INCOMPLETE ".yellow().bold().reversed(),
        None => format!(" every {}", humantime::format_duration(interval)).dim(),
    };
    frame.render_widget(Line::from(status).right_aligned(), area);
}

fn draw_groups(frame: &mut Frame, area: Rect, groups: &[&GroupLag], cursor: &mut Cursor<String>) {
    let ids = Vec::from_iter(groups.iter().map(|it| it.id().to_owned()));
    let room = usize::from(area.width) - (MARKER.len() + STATE + LAG + 4 * FIGURE + 7);
    let name = widest("GROUP", &ids).min(room - SHORTEST_TREND);
    let trend = (room - name).min(LONGEST_TREND);
    let row = |index: usize| {
        let (group, progress) = (groups[index], groups[index].progress());
        let mut cells = vec![
            fitted(group.id(), name).into(),
            state(progress),
            right(lag::count(progress.lag())),
        ];
        cells.push(Cell::from(text::trend(group.history(), trend)).cyan());
        cells.extend(lag::figures(progress).map(right));
        Row::new(cells).style(freshness(progress))
    };
    let mut heading = vec!["GROUP".into(), "STATE".into(), right("LAG"), "TREND".into()];
    heading.extend(["IN/S", "OUT/S", "AGE", "ETA"].map(right));
    let widths = [name, STATE, LAG, trend, FIGURE, FIGURE, FIGURE, FIGURE];
    draw_table(frame, area, heading, &widths, &ids, cursor, row);
    if groups.is_empty() {
        let [_, below] = Layout::vertical([Length(2), Fill(1)]).areas(area);
        frame.render_widget(wrapped("  No group to show yet.".into()), below);
    }
}

fn draw_group(
    frame: &mut Frame,
    area: Rect,
    group: &GroupLag,
    cursor: &mut Cursor<TopicPartition>,
) {
    let chart_height = if area.height >= 18 { 4 } else { 0 };
    let parts = [
        Length(1),
        Length(1),
        Length(chart_height),
        Fill(1),
        Length(3),
    ];
    let [name, totals, chart, list, chosen] = Layout::vertical(parts).areas(area);
    let about = group.info().map(|info| {
        let (kind, members) = (info.kind(), counted(info.members().len(), "member"));
        format!(
            "  {kind} group, {}, {members}, on broker {}",
            info.state(),
            info.coordinator()
        )
    });
    let id = fitted(group.id(), usize::from(area.width) / 2).bold();
    frame.render_widget(
        Line::from(vec![id, table::cell(&about.unwrap_or_default()).into()]),
        name,
    );
    let progress = group.progress();
    let ([rate_in, rate_out, age, eta], total) =
        (lag::figures(progress), lag::count(progress.lag()));
    let figures = format!("  lag {total}  in {rate_in}/s  out {rate_out}/s  age {age}  eta {eta}");
    let line = vec![
        state_text(progress),
        Span::styled(figures, freshness(progress)),
    ];
    frame.render_widget(Line::from(line), totals);
    draw_chart(frame, chart, group.history());

    let partitions = snapshot::partitions(group);
    let keys = Vec::from_iter(partitions.iter().map(|it| it.partition().clone()));
    let names = Vec::from_iter(
        keys.iter()
            .map(|at| format!("{}:{}", at.topic(), at.partition())),
    );
    let room = usize::from(area.width) - (MARKER.len() + STATE + LAG + 3 * FIGURE + 7);
    let host = widest("HOST", group.members().iter().map(MemberInfo::host)).min(room * 2 / 5);
    let name = widest("PARTITION", &names).min((room - host) * 2 / 3);
    let client = room - host - name;
    let row = |index: usize| {
        let (it, progress) = (partitions[index], partitions[index].progress());
        let mut cells = vec![
            fitted(&names[index], name).into(),
            state(progress),
            right(lag::count(it.lag())),
        ];
        cells.extend(lag::figures(progress).into_iter().take(3).map(right));
        let owner = group.owners(it).next();
        let others = match it.owners().len() {
            ..=1 => String::new(),
            all => format!(" +{}", all - 1),
        };
        cells.push(fitted(owner.map_or("-", MemberInfo::host), host).into());
        cells.push(
            fitted(
                &format!("{}{others}", owner.map_or("-", MemberInfo::client_id)),
                client,
            )
            .into(),
        );
        Row::new(cells).style(freshness(progress))
    };
    let mut heading = vec!["PARTITION".into(), "STATE".into()];
    heading.extend(["LAG", "IN/S", "OUT/S", "AGE"].map(right));
    heading.extend(["HOST", "CLIENT"].map(Cell::from));
    let widths = [name, STATE, LAG, FIGURE, FIGURE, FIGURE, host, client];
    draw_table(frame, list, heading, &widths, &keys, cursor, row);
    let details = partitions
        .get(cursor.index(&keys))
        .map(|it| details(group, it));
    let details = group.error().map(ToString::to_string).or(details);
    frame.render_widget(wrapped(details.unwrap_or_default()), chosen);
}

fn draw_chart(frame: &mut Frame, area: Rect, history: &[Option<i64>]) {
    let [area, _] = Layout::vertical([Fill(1), Length(1)]).areas(area);
    let [bars, labels] = Layout::horizontal([Fill(1), Length(FIGURE as u16)])
        .spacing(1)
        .areas(area);
    let shown = &history[history.len().saturating_sub(bars.width.into())..];
    let Some((low, high)) = text::bounds(shown) else {
        return;
    };
    let top = u64::from(bars.height) * 8;
    let heights = text::heights(shown, bars.width.into(), top);
    frame.render_widget(Sparkline::default().data(heights).max(top).cyan(), bars);
    let scale = format!("{}\n\n{}", lag::count(Some(high)), lag::count(Some(low)));
    frame.render_widget(Paragraph::new(scale).right_aligned().dim(), labels);
}

/// All that is known of a partition, with exact numbers and whole names.
fn details(group: &GroupLag, it: &PartitionLag) -> String {
    let mut facts = vec![
        it.offset()
            .map_or("no offset".into(), |offset| format!("offset {offset}")),
    ];
    let start = it
        .start()
        .filter(|&start| it.offset().is_some_and(|it| it < start));
    facts.extend(start.map(|start| format!("deleted before offset {start}")));
    facts.extend(it.end().map(|end| format!("end {end}")));
    let span = |time| lag::span(Some(time));
    facts.extend(
        it.stalled_for()
            .map(|time| format!("not moved for {}", span(time))),
    );
    let eta = it
        .progress()
        .time_to_catch_up()
        .filter(|time| !time.is_zero());
    facts.extend(eta.map(|time| format!("caught up in {}", span(time))));
    if let Some(open) = it.transaction() {
        facts.push(format!("transaction open from offset {}", open.offset()));
        facts.extend(
            open.transactional_id()
                .map(|id| format!("transactional id {id}")),
        );
        facts.extend(open.producer_id().map(|id| format!("producer {id}")));
    }
    facts.extend(it.error().map(ToString::to_string));
    facts.extend(
        group
            .owners(it)
            .map(|it| format!("read by {} at {}", it.client_id(), it.host())),
    );
    format!("{}: {}", it.partition(), facts.join(", "))
}

/// Makes only the rows that are in view.
fn draw_table<'a, K: Clone + PartialEq>(
    frame: &mut Frame,
    area: Rect,
    heading: Vec<Cell<'a>>,
    widths: &[usize],
    keys: &[K],
    cursor: &mut Cursor<K>,
    row: impl Fn(usize) -> Row<'a>,
) {
    let visible = cursor.scroll(keys, area.height.saturating_sub(1).into());
    let mut state = TableState::new().with_selected(cursor.index(keys) - visible.start);
    let table = Table::new(visible.map(row), widths.iter().map(|&it| Length(it as u16)))
        .header(Row::new(heading).reversed())
        .highlight_symbol(MARKER)
        .highlight_spacing(ratatui::widgets::HighlightSpacing::Always)
        .row_highlight_style(Style::new().bold());
    frame.render_stateful_widget(table, area, &mut state);
}

fn state(progress: &LagProgress) -> Cell<'static> {
    state_text(progress).into()
}

fn state_text(progress: &LagProgress) -> Span<'static> {
    match progress.stale_for() {
        Some(age) => format!("{} {}", lag::state(progress), lag::span(Some(age))).yellow(),
        None => Span::styled(lag::state(progress), color(progress.state())),
    }
}

fn color(state: LagState) -> Style {
    match state {
        LagState::CaughtUp | LagState::Moving => Style::new().green(),
        LagState::Behind | LagState::NoOffset => Style::new(),
        LagState::Stuck | LagState::OpenTransaction | LagState::PastEnd => Style::new().red(),
        _ => Style::new().yellow(),
    }
}

fn freshness(progress: &LagProgress) -> Style {
    progress
        .stale_for()
        .map_or(Style::new(), |_| Style::new().dim())
}

fn right<'a>(text: impl Into<Line<'a>>) -> Cell<'a> {
    text.into().right_aligned().into()
}

fn wrapped(text: String) -> Paragraph<'static> {
    Paragraph::new(table::cell(&text)).wrap(Wrap { trim: false })
}

fn widest(heading: &str, names: impl IntoIterator<Item: AsRef<str>>) -> usize {
    let widths = names.into_iter().map(|it| table::cell(it.as_ref()).width());
    widths.fold(heading.len(), usize::max)
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
