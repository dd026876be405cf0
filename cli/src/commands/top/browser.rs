//! Where the user is, and what each key does.

use std::ops::{ControlFlow, Range};

use ratatui::crossterm::event::KeyCode;
use steady_kafka::TopicPartition;
use steady_kafka::admin::GroupLag;

use super::snapshot::{self, Snapshot};

#[derive(Default)]
pub struct Browser {
    pub groups: Cursor<String>,
    /// The open group, and the place among its partitions.
    pub open: Option<(String, Cursor<TopicPartition>)>,
    pub filter: String,
    pub is_typing: bool,
    pub shows_help: bool,
}

impl Browser {
    /// The groups that pass the filter.
    pub fn listed<'a>(&self, snapshot: &'a Snapshot) -> Vec<&'a GroupLag> {
        let filter = self.filter.to_lowercase();
        let passes = |group: &&GroupLag| group.id().to_lowercase().contains(&filter);
        snapshot.groups.iter().filter(passes).collect()
    }

    pub fn press(&mut self, key: KeyCode, snapshot: &Snapshot) -> ControlFlow<()> {
        match key {
            KeyCode::Char(c) if self.is_typing => self.filter.push(c),
            KeyCode::Backspace if self.is_typing => drop(self.filter.pop()),
            KeyCode::Enter if self.is_typing => self.is_typing = false,
            KeyCode::Char('q') => return ControlFlow::Break(()),
            _ if self.shows_help => self.shows_help = false,
            KeyCode::Char('?') => self.shows_help = true,
            _ if self.open.is_some() => self.press_in_group(key, snapshot),
            KeyCode::Char('/') => self.is_typing = true,
            KeyCode::Esc => (self.filter, self.is_typing) = (String::new(), false),
            _ => {
                let ids = Vec::from_iter(
                    self.listed(snapshot)
                        .into_iter()
                        .map(|it| it.id().to_owned()),
                );
                self.groups.press(key, &ids);
                if matches!(key, KeyCode::Enter | KeyCode::Right | KeyCode::Char('l')) {
                    let chosen = ids.get(self.groups.index(&ids));
                    self.open = chosen.map(|id| (id.clone(), Cursor::default()));
                }
            }
        }
        ControlFlow::Continue(())
    }

    fn press_in_group(&mut self, key: KeyCode, snapshot: &Snapshot) {
        if matches!(
            key,
            KeyCode::Esc | KeyCode::Left | KeyCode::Backspace | KeyCode::Char('h')
        ) {
            self.open = None;
        }
        if let Some((id, cursor)) = &mut self.open
            && let Some(group) = snapshot.groups.iter().find(|it| it.id() == id)
        {
            let partitions = snapshot::partitions(group).into_iter();
            cursor.press(
                key,
                &Vec::from_iter(partitions.map(|it| it.partition().clone())),
            );
        }
    }
}

/// A place in a list whose order changes. It stays with its row, or at the top until it is moved.
pub struct Cursor<K> {
    chosen: Option<K>,
    first_visible: usize,
    height: usize,
}

impl<K> Default for Cursor<K> {
    fn default() -> Self {
        Self {
            chosen: None,
            first_visible: 0,
            height: 1,
        }
    }
}

impl<K: Clone + PartialEq> Cursor<K> {
    pub fn index(&self, rows: &[K]) -> usize {
        let is_chosen = |row| Some(row) == self.chosen.as_ref();
        rows.iter().position(is_chosen).unwrap_or(0)
    }

    fn press(&mut self, key: KeyCode, rows: &[K]) {
        let index = self.index(rows);
        let index = match key {
            KeyCode::Down | KeyCode::Char('j') => index + 1,
            KeyCode::Up | KeyCode::Char('k') => index.saturating_sub(1),
            KeyCode::PageDown | KeyCode::Char(' ') => index + self.height,
            KeyCode::PageUp => index.saturating_sub(self.height),
            KeyCode::Home | KeyCode::Char('g') => 0,
            KeyCode::End | KeyCode::Char('G') => rows.len(),
            _ => return,
        };
        let index = index.min(rows.len().saturating_sub(1));
        self.chosen = rows.get(index).filter(|_| index > 0).cloned();
    }

    /// Scrolls as little as keeps the chosen row in view, and gives the rows that are.
    pub fn scroll(&mut self, rows: &[K], height: usize) -> Range<usize> {
        let index = self.index(rows);
        self.height = height.max(1);
        self.first_visible = (self
            .first_visible
            .min(rows.len().saturating_sub(self.height)))
        .clamp((index + 1).saturating_sub(self.height), index);
        self.first_visible..rows.len().min(self.first_visible + self.height)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_chosen_row_stays_in_view_however_the_list_and_the_window_change(
            steps in prop::collection::vec((
                prop::sample::select(vec![KeyCode::Down, KeyCode::Up, KeyCode::PageDown, KeyCode::PageUp, KeyCode::End]),
                prop::sample::subsequence(Vec::from_iter(0..40), 0..40).prop_shuffle(),
                0..30usize,
            ), 20),
        ) {
            let mut cursor = Cursor::default();
            for (key, rows, height) in steps {
                cursor.press(key, &rows);
                let visible = cursor.scroll(&rows, height);
                prop_assert_eq!(visible.len(), rows.len().min(height.max(1)));
                prop_assert!(rows.is_empty() || visible.contains(&cursor.index(&rows)));
            }
        }
    }
}
