//! Aligned columns. Cells are escaped, since most come from a broker.

use std::fmt;

use crate::terminal;

/// A heading and rows of `N` cells.
pub struct Table<const N: usize> {
    rows: Vec<[String; N]>,
}

impl<const N: usize> Table<N> {
    pub fn new(heading: [&str; N]) -> Self {
        Self {
            rows: vec![heading.map(String::from)],
        }
    }

    pub fn row(&mut self, cells: [&dyn fmt::Display; N]) {
        self.rows
            .push(cells.map(|cell| terminal::escaped(&cell.to_string()).replace('\t', "\\t")));
    }
}

impl<const N: usize> fmt::Display for Table<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let widths: [usize; N] = std::array::from_fn(|column| {
            let cells = self.rows.iter().map(|row| row[column].chars().count());
            cells.max().unwrap_or(0)
        });
        for row in &self.rows {
            let mut line = String::new();
            for (cell, width) in row.iter().zip(widths) {
                line += cell;
                line += &" ".repeat(width - cell.chars().count() + 2);
            }
            writeln!(f, "{}", line.trim_end())?;
        }
        Ok(())
    }
}

#[test]
fn columns_line_up_and_cells_stay_on_their_line() {
    let mut table = Table::new(["ID", "NAME"]);
    table.row([&1234, &"é\n"]);
    table.row([&"é", &""]);
    assert_eq!(table.to_string(), "ID    NAME\n1234  é\\n\né\n");
}
