//! Turns what `tmux capture-pane -e` prints into an SVG, for the manual.

use std::fmt::Write;

const COLUMN: usize = 9;
const LINE: usize = 20;
const MARGIN: usize = 12;
const BACKGROUND: &str = "#16181d";
const FOREGROUND: &str = "#d7dae0";
const COLORS: [&str; 8] = [
    BACKGROUND, "#f47067", "#6bc46d", "#e0b24d", "#6cb6ff", "#dcbdfb", "#56c8d8", FOREGROUND,
];

#[derive(Clone, Copy, Default, PartialEq)]
struct Pen {
    color: Option<usize>,
    is_bold: bool,
    is_dim: bool,
    is_reversed: bool,
}

impl Pen {
    /// Applies the parameters of an SGR sequence.
    fn set(&mut self, parameters: &str) {
        let mut codes = parameters.split(';').map(|it| it.parse().unwrap_or(0));
        while let Some(code) = codes.next() {
            match code {
                0 => *self = Self::default(),
                1 => self.is_bold = true,
                2 => self.is_dim = true,
                7 => self.is_reversed = true,
                30..=37 => self.color = Some(code - 30),
                38 => self.color = codes.nth(1),
                39 => self.color = None,
                49 => {}
                other => panic!("cannot draw SGR {other}"),
            }
        }
    }
}

/// `capture` has 80 columns, and only characters that take one each.
pub fn svg(capture: &str) -> String {
    let (width, height) = (
        80 * COLUMN + 2 * MARGIN,
        capture.lines().count() * LINE + 2 * MARGIN,
    );
    let mut svg = format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" viewBox=\"0 0 {width} {height}\" \
         font-family=\"DejaVu Sans Mono, Menlo, Consolas, monospace\" font-size=\"15\">\n\
         <rect width=\"{width}\" height=\"{height}\" rx=\"6\" fill=\"{BACKGROUND}\"/>\n"
    );
    let mut pen = Pen::default();
    for (y, line) in (MARGIN..).step_by(LINE).zip(capture.lines()) {
        let mut x = MARGIN;
        for (index, part) in line.split("\x1b[").enumerate() {
            let (parameters, text) = part.split_once('m').filter(|_| index > 0).unzip();
            parameters.inspect(|it| pen.set(it));
            x = draw(&mut svg, text.unwrap_or(part), pen, x, y);
        }
    }
    svg + "</svg>\n"
}

/// Draws a run of text, and gives where it ends.
fn draw(svg: &mut String, text: &str, pen: Pen, left: usize, y: usize) -> usize {
    let mut color = pen.color.map_or(FOREGROUND, |it| COLORS[it]);
    let width = text.chars().count() * COLUMN;
    let mut block = |x, width, height, color| {
        let y = y + LINE - height;
        writeln!(
            svg,
            "<rect x=\"{x}\" y=\"{y}\" width=\"{width}\" height=\"{height}\" fill=\"{color}\"/>"
        )
        .unwrap();
    };
    if pen.is_reversed && width > 0 {
        block(left, width, LINE, color);
        color = BACKGROUND;
    }
    let (mut x, mut words) = (left, String::new());
    for word in text.split(' ') {
        let length = word.chars().count() * COLUMN;
        if word.starts_with(|c| ('▁'..='█').contains(&c)) {
            for (x, bar) in (x..).step_by(COLUMN).zip(word.chars()) {
                block(
                    x,
                    COLUMN - 1,
                    (bar as usize - '▀' as usize) * (LINE - 2) / 8,
                    color,
                );
            }
        } else if length > 0 {
            let word = word.replace('&', "&amp;").replace('<', "&lt;");
            let weight = if pen.is_bold {
                " font-weight=\"bold\""
            } else {
                ""
            };
            let dim = if pen.is_dim { " opacity=\"0.6\"" } else { "" };
            let y = y + LINE - 5;
            writeln!(
                words,
                "<text x=\"{x}\" y=\"{y}\" fill=\"{color}\"{weight}{dim}>{word}</text>"
            )
            .unwrap();
        }
        x += length + COLUMN;
    }
    *svg += &words;
    left + width
}
