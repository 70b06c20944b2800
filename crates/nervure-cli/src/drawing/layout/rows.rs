//! Which row each box is in.

use crate::drawing::{Drawing, Family};

/// A box that is further than this above its first reader moves down to it.
const MAX_SLACK: usize = 6;

/// Each box is below those that it reads from. A frame's boxes have rows to themselves.
pub fn assign(drawing: &Drawing) -> Vec<usize> {
    let count = drawing.boxes.len();
    let (mut sources, mut readers) = (vec![Vec::new(); count], vec![Vec::new(); count]);
    for wire in &drawing.wires {
        for reader in &wire.readers {
            sources[reader.to].push(wire.from);
            readers[wire.from].push(reader.to);
        }
    }
    let mut cuts =
        Vec::from_iter(drawing.frames.iter().flat_map(|it| [it.boxes.start, it.boxes.end]));
    cuts.extend([0, count]);
    cuts.sort_unstable();
    cuts.dedup();
    let sections = Vec::from_iter(cuts.windows(2).map(|ends| ends[0]..ends[1]));

    // As high as each can be.
    let (mut rows, mut last_rows) = (vec![0; count], Vec::new());
    for section in &sections {
        let first_row = last_rows.last().map_or(0, |last| last + 1);
        for number in section.clone() {
            let under_sources = sources[number].iter().map(|&source| rows[source] + 1);
            rows[number] = under_sources.fold(first_row, usize::max);
        }
        last_rows.push(rows[section.clone()].iter().copied().max().unwrap_or(first_row));
    }

    // Inputs and side branches go down to where they are needed, unless that lengthens more wires than
    // it shortens.
    for (section, last_row) in sections.into_iter().zip(last_rows).rev() {
        for number in section.rev() {
            let Some(first_reader) = readers[number].iter().map(|&reader| rows[reader]).min()
            else {
                continue;
            };
            let is_input = |source: &&usize| drawing.boxes[**source].family == Family::Port;
            let computed = sources[number].iter().filter(|source| !is_input(source)).count();
            let is_far = first_reader - rows[number] > MAX_SLACK && computed <= 1;
            if sources[number].is_empty() || is_far {
                rows[number] = last_row.min(first_reader - 1);
            }
        }
    }

    // That may have emptied a row.
    let mut used = rows.clone();
    used.sort_unstable();
    used.dedup();
    rows.iter().map(|row| used.partition_point(|other| other < row)).collect()
}
