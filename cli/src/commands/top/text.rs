//! Names and charts that fit a number of columns.

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::table;

/// A full block would touch the chart in the line above.
const BARS: [char; 7] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇'];

/// `name`, escaped, without its middle if it is too long. Names mostly differ at their ends.
pub fn fitted(name: &str, width: usize) -> String {
    let name = table::cell(name);
    if name.width() <= width {
        return name;
    }
    let Some(room) = width.checked_sub(1) else {
        return String::new();
    };
    let tail = leading(name.chars().rev(), room / 2);
    let head = leading(name.chars(), room - room / 2);
    (head.into_iter().chain(['…']).chain(tail.into_iter().rev())).collect()
}

fn leading(chars: impl Iterator<Item = char>, mut room: usize) -> Vec<char> {
    let fits = |c: char| {
        // A mark without a width of its own can widen the character before it.
        room = room.checked_sub(c.width().unwrap_or(0).max(1))?;
        Some(c)
    };
    chars.map_while(fits).collect()
}

/// The last `width` lags, each as a height from 1 for the lowest to `top` for the highest. The newest
/// is the last, and one that is not known is 0.
pub fn heights(history: &[Option<i64>], width: usize, top: u64) -> Vec<u64> {
    let shown = &history[history.len().saturating_sub(width)..];
    let (low, high) = bounds(shown).unwrap_or_default();
    let height = |lag: i64| {
        let share = lag.abs_diff(low) as f64 / high.abs_diff(low).max(1) as f64;
        1 + (share * top.saturating_sub(1) as f64).round() as u64
    };
    let blank = std::iter::repeat_n(0, width - shown.len());
    (blank.chain(shown.iter().map(|lag| lag.map_or(0, height)))).collect()
}

/// The lowest and highest lag.
pub fn bounds(history: &[Option<i64>]) -> Option<(i64, i64)> {
    let known = || history.iter().flatten().copied();
    known().min().zip(known().max())
}

/// A chart of one line.
pub fn trend(history: &[Option<i64>], width: usize) -> String {
    let bar = |height: u64| height.checked_sub(1).map_or(' ', |it| BARS[it as usize]);
    let heights = heights(history, width, BARS.len() as u64);
    heights.into_iter().map(bar).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::terminal;

    #[test]
    fn a_chart_spans_what_it_shows_and_has_a_gap_where_it_was_stale() {
        let history = [Some(9000), Some(100), None, Some(104), Some(107)];
        assert_eq!(trend(&history, 4), "▁ ▄▇");
        assert_eq!(trend(&[Some(5); 2], 3), " ▁▁");
        assert_eq!(fitted("billing-service-eu", 9), "bill…e-eu");
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_name_is_harmless_and_fits(name in "(\\PC|[\\x00-\\x20\\x7f-\\x9f\u{202e}\u{fe0f}注❤]){0,30}", width in 0..40usize) {
            let text = fitted(&name, width);
            prop_assert!(text.width() <= width && !text.contains(terminal::steers), "{text:?}");
        }

        #[test]
        fn any_history_fills_its_width(history: Vec<Option<i64>>, width in 0..200usize) {
            prop_assert_eq!(trend(&history, width).chars().count(), width);
        }
    }
}
