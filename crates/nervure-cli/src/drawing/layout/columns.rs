//! How far across each box and lane is.
//!
//! Vertices that a straight wire should join become a *column*, which moves as one. Columns never cross,
//! so each has the same neighbours on its left and on its right wherever it is.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::{Grid, Kind, Link};

/// The room between two boxes, between a box and a lane, and between two lanes.
const ROOM: [f64; 3] = [22.0, 16.0, 10.0];

/// How many times each column is moved toward those that it is wired to.
const ROUNDS: usize = 24;

/// The height, in rows, that columns are cut to where whole ones would make a picture too wide.
const SHORT_COLUMN: usize = 12;

#[derive(Default)]
struct Column {
    /// The columns beside it, each with the least distance between the two.
    on_left: Vec<(usize, f64)>,
    on_right: Vec<(usize, f64)>,
    /// The columns that it is wired to, each with the distance that would make that wire straight.
    pulls: Vec<(usize, f64)>,
}

/// A vertex's column, and how far to the right of that its centre is.
#[derive(Clone, Copy)]
struct Seat {
    column: usize,
    offset: f64,
}

/// The centre of each vertex.
pub fn centres(grid: &Grid) -> Vec<f64> {
    let room = |row: &Vec<usize>| row.iter().map(|&it| grid.vertices[it].width + ROOM[0]).sum();
    let widest_row = grid.rows.iter().map(room).fold(0.0, f64::max);
    // Long straight lanes can push the boxes further aside in every block, as if down a staircase.
    let straight = centres_for(grid, usize::MAX);
    let extreme = |pick: fn(f64, f64) -> f64| straight.iter().copied().reduce(pick).unwrap_or(0.0);
    let is_too_wide = extreme(f64::max) - extreme(f64::min) > 2.0 * widest_row;
    if is_too_wide { centres_for(grid, SHORT_COLUMN) } else { straight }
}

/// The centres if no column has more than `height` rows.
fn centres_for(grid: &Grid, height: usize) -> Vec<f64> {
    let (seats, count) = seats(grid, height);
    let mut columns = Vec::from_iter((0..count).map(|_| Column::default()));
    for pair in grid.rows.iter().flat_map(|row| row.windows(2)) {
        let [left, right] =
            [pair[0], pair[1]].map(|vertex| (&grid.vertices[vertex], seats[vertex]));
        let ((left, left_seat), (right, right_seat)) = (left, right);
        let lanes = usize::from(left.kind == Kind::Lane) + usize::from(right.kind == Kind::Lane);
        let distance =
            (left.width + right.width) / 2.0 + ROOM[lanes] + left_seat.offset - right_seat.offset;
        columns[right_seat.column].on_left.push((left_seat.column, distance));
        columns[left_seat.column].on_right.push((right_seat.column, distance));
    }
    for link in &grid.links {
        let (upper, lower) = (seats[link.upper], seats[link.lower]);
        let distance = upper.offset + grid.exit_offset(link) - lower.offset;
        if upper.column != lower.column {
            columns[lower.column].pulls.push((upper.column, distance));
            columns[upper.column].pulls.push((lower.column, -distance));
        }
    }

    // The mean of packing to the left and to the right keeps every distance, and favours neither side.
    let order = left_to_right(&columns);
    let (mut leftmost, mut rightmost) = (vec![0.0; count], vec![0.0; count]);
    for &column in &order {
        leftmost[column] = columns[column].least(&leftmost).max(0.0);
    }
    for &column in order.iter().rev() {
        rightmost[column] = columns[column].most(&rightmost).min(0.0);
    }
    let mut xs =
        Vec::from_iter(leftmost.iter().zip(rightmost).map(|(a, b)| ((a + b) / 2.0).floor()));
    for _ in 0..ROUNDS {
        for &number in order.iter().chain(order.iter().rev()) {
            let column = &columns[number];
            let wishes = column.pulls.iter().map(|&(other, distance)| xs[other] + distance);
            // A column with no wires keeps near the middle.
            let wish = wishes.sum::<f64>() / column.pulls.len().max(1) as f64;
            xs[number] = wish.round().max(column.least(&xs)).min(column.most(&xs));
        }
    }
    seats.iter().map(|seat| xs[seat.column] + seat.offset).collect()
}

impl Column {
    fn least(&self, xs: &[f64]) -> f64 {
        self.on_left.iter().map(|&(other, distance)| xs[other] + distance).fold(f64::MIN, f64::max)
    }

    fn most(&self, xs: &[f64]) -> f64 {
        self.on_right.iter().map(|&(other, distance)| xs[other] - distance).fold(f64::MAX, f64::min)
    }
}

/// Each vertex's seat, and the number of columns.
fn seats(grid: &Grid, height: usize) -> (Vec<Seat>, usize) {
    let mut places = vec![0; grid.vertices.len()];
    grid.rows
        .iter()
        .flat_map(|row| row.iter().enumerate())
        .for_each(|(place, &it)| places[it] = place);
    let (above, below) = (chain_lengths(grid, true), chain_lengths(grid, false));
    // Lanes stay straight above all, and then the chain of the most operators.
    let priority = |link: &&Link| {
        let kinds = [link.upper, link.lower].map(|vertex| grid.vertices[vertex].kind);
        let class = match kinds {
            [Kind::Lane, Kind::Lane] => 3,
            [Kind::Operator, Kind::Operator] => 2,
            _ => usize::from(!kinds.contains(&Kind::Lane)),
        };
        Reverse((class, above[link.upper] + below[link.lower]))
    };

    let (mut seats, mut count) = (vec![Seat { column: 0, offset: 0.0 }; places.len()], 0);
    for (number, row) in grid.rows.iter().enumerate() {
        let links = row.iter().flat_map(|&vertex| &grid.vertices[vertex].above);
        let links = links.filter(|_| number % height != 0);
        let mut links = Vec::from_iter(links.map(|&link| &grid.links[link]));
        links.sort_by_key(priority);
        // The straight links so far, by the place of the lower end.
        let mut straight = BTreeMap::<usize, &Link>::new();
        for link in links {
            let (lower, upper) = (places[link.lower], places[link.upper]);
            let before = straight.range(..lower).next_back();
            let after = straight.range(lower..).next();
            if before.is_none_or(|(_, other)| places[other.upper] < upper)
                && after.is_none_or(|(&place, other)| place > lower && places[other.upper] > upper)
            {
                straight.insert(lower, link);
            }
        }
        for (place, &vertex) in row.iter().enumerate() {
            seats[vertex] = match straight.get(&place) {
                // A box can take a wire anywhere along its top, but a lane must be right under it.
                Some(link) if grid.vertices[vertex].kind == Kind::Lane => Seat {
                    offset: seats[link.upper].offset + grid.exit_offset(link),
                    ..seats[link.upper]
                },
                Some(link) => seats[link.upper],
                None => {
                    count += 1;
                    Seat { column: count - 1, offset: 0.0 }
                }
            };
        }
    }
    (seats, count)
}

/// For each vertex, the most operators on any path that leads to it from above, or from below.
fn chain_lengths(grid: &Grid, from_above: bool) -> Vec<usize> {
    let (mut lengths, mut vertices) = (vec![0; grid.vertices.len()], grid.rows.concat());
    if !from_above {
        vertices.reverse();
    }
    for number in vertices {
        let vertex = &grid.vertices[number];
        let longest = match from_above {
            true => vertex.above.iter().map(|&link| lengths[grid.links[link].upper]).max(),
            false => vertex.below.iter().map(|&link| lengths[grid.links[link].lower]).max(),
        };
        lengths[number] = longest.unwrap_or(0) + usize::from(vertex.kind == Kind::Operator);
    }
    lengths
}

/// The columns, each after those on its left.
fn left_to_right(columns: &[Column]) -> Vec<usize> {
    let mut waiting = Vec::from_iter(columns.iter().map(|column| column.on_left.len()));
    let mut order = Vec::from_iter((0..columns.len()).filter(|&column| waiting[column] == 0));
    let mut next = 0;
    while let Some(&column) = order.get(next) {
        for &(other, _) in &columns[column].on_right {
            waiting[other] -= 1;
            order.extend((waiting[other] == 0).then_some(other));
        }
        next += 1;
    }
    order
}
