//! Drawing the crowd in a terminal, as Braille dots.

use std::io::{self, Write};

use bevy_ecs::prelude::*;
use bevy_nervure::nervure::ecs::Report;

use crate::game::Body;
use crate::pictures::HEIGHT;

const COLUMNS: usize = 80;
const ROWS: usize = 16;

/// The bit of each of a character's 4 by 2 dots.
const DOTS: [[u32; 2]; 4] = [[0x01, 0x08], [0x02, 0x10], [0x04, 0x20], [0x40, 0x80]];

/// From hot to cold: a distance, and the colour of the agents within it.
const COLOURS: [(f32, u8); 5] =
    [(0.02, 226), (0.06, 208), (0.15, 198), (0.35, 99), (f32::INFINITY, 33)];

pub fn draw(world: &mut World, frame: u32, report: &Report) -> io::Result<()> {
    let mut cells = [[(0, f32::INFINITY); COLUMNS]; ROWS];
    for body in world.query::<&Body>().iter(world) {
        let (x, y) = (
            (body.place[0] + 1.0) * COLUMNS as f32,
            (1.0 - body.place[1] / HEIGHT) * 2.0 * ROWS as f32,
        );
        let cell = cells.get_mut(y as usize / 4).and_then(|row| row.get_mut(x as usize / 2));
        if let Some((dots, nearest)) = cell.filter(|_| x >= 0.0 && y >= 0.0) {
            *dots |= DOTS[y as usize % 4][x as usize % 2];
            *nearest = nearest.min(body.distance());
        }
    }

    let mut out = io::BufWriter::with_capacity(1 << 16, io::stdout().lock());
    if frame > 0 {
        write!(out, "\x1b[{}F", ROWS + 1)?;
    }
    for row in cells {
        for (dots, nearest) in row {
            let colour = COLOURS
                .iter()
                .find(|&&(reach, _)| nearest <= reach)
                .map_or(0, |&(_, colour)| colour);
            write!(out, "\x1b[38;5;{colour}m{}", char::from_u32(0x2800 + dots).unwrap_or(' '))?;
        }
        writeln!(out, "\x1b[0m")?;
    }
    let Report { served, time, longest_wait, .. } = report;
    let time = time.as_secs_f64() * 1e3;
    writeln!(
        out,
        "{served} agents served in {time:.1} ms, at most {longest_wait} frames late\x1b[K"
    )?;
    out.flush()
}
