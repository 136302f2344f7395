//! An SVG bar chart of the headline rows. Each pair of bars has its own linear scale.

use crate::table::Table;

const WIDTH: f64 = 760.0;
const LONGEST_BAR: f64 = 560.0;
const ROW_HEIGHT: usize = 68;

pub fn draw(table: &Table) -> String {
    let rows: Vec<_> = table.rows.iter().filter(|row| row.charted).collect();
    let mut svg = format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{}" font-family="sans-serif" font-size="13">
<rect width="100%" height="100%" fill="white"/>
<text x="12" y="22" fill="dimgray">Medians. Shorter is better; each pair has its own scale.</text>
"#,
        40 + rows.len() * ROW_HEIGHT
    );
    for (index, row) in rows.iter().enumerate() {
        let top = 50 + index * ROW_HEIGHT;
        svg += &format!("<text x=\"12\" y=\"{top}\" font-weight=\"bold\">{}</text>\n", row.work.replace('`', ""));
        let bars = [("adopted", "royalblue", Some(&row.first)), ("not adopted", "darkgray", row.second.as_ref())];
        let longest = bars.iter().filter_map(|(.., figure)| *figure).map(|figure| figure.median()).fold(0.0, f64::max);
        for (place, (name, colour, figure)) in bars.into_iter().enumerate() {
            let Some(figure) = figure else { continue };
            let (y, length) = (top + 7 + place * 19, (figure.median() / longest * LONGEST_BAR).max(1.0));
            svg += &format!(
                r#"<text x="12" y="{text_y}">{name}</text><rect x="92" y="{y}" width="{length:.1}" height="15" fill="{colour}"/><text x="{:.1}" y="{text_y}">{}</text>
"#,
                length + 98.0,
                figure.short(),
                text_y = y + 12,
            );
        }
    }
    svg + "</svg>\n"
}
