//! Text in aligned columns.

/// A line for each row, with every column as wide as its widest cell and two spaces between columns.
pub fn align(rows: &[impl AsRef<[String]>]) -> String {
    let width = |column: usize| rows.iter().filter_map(|row| row.as_ref().get(column)).map(String::len).max();
    let widths: Vec<_> = (0..).map_while(width).collect();
    let mut text = String::new();
    for row in rows {
        let line: String = row.as_ref().iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        text += &format!("{}\n", line.trim_end());
    }
    text
}
