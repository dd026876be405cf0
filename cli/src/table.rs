//! Aligned columns. Cells are escaped, since most come from a broker.

use unicode_width::UnicodeWidthStr;

use crate::terminal;

/// `text` as it may stand in a table.
pub fn cell(text: &str) -> String {
    terminal::escaped(text).replace('\t', "\\t")
}

/// Lines up rows of [`cell`]s.
pub fn aligned(rows: &[Vec<String>]) -> String {
    let width = |column: usize| {
        rows.iter()
            .filter_map(|row| Some(row.get(column)?.width()))
            .max()
    };
    let widths: Vec<_> = (0..).map_while(width).collect();
    let padded =
        |(cell, width): (&String, &usize)| cell.clone() + &" ".repeat(width + 2 - cell.width());
    let line = |row: &Vec<String>| {
        let line: String = row.iter().zip(&widths).map(padded).collect();
        format!("{}\n", line.trim_end())
    };
    rows.iter().map(line).collect()
}

#[test]
fn columns_line_up_and_cells_stay_on_their_line() {
    let rows = [["ID", "NAME"], ["注文", "é\n"], ["é", ""]].map(|row| row.map(cell).to_vec());
    assert_eq!(aligned(&rows), "ID    NAME\n注文  é\\n\né\n");
}
