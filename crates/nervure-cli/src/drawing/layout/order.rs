//! The order within each row, chosen so that few wires cross.

use super::{Grid, Link};

/// How many times the rows are gone through, down and up in turn.
const SWEEPS: usize = 12;

pub fn untangle(grid: &mut Grid) {
    let mut places = vec![0; grid.vertices.len()];
    grid.rows.iter().for_each(|row| number(row, &mut places));
    let (mut best, mut fewest) = (grid.rows.clone(), usize::MAX);
    for sweep in 0..SWEEPS {
        let is_down = sweep % 2 == 0;
        for step in 0..grid.rows.len() {
            let row = if is_down { step } else { grid.rows.len() - 1 - step };
            grid.rows[row] = sorted(grid, row, is_down, &places);
            number(&grid.rows[row], &mut places);
        }
        (0..grid.rows.len()).for_each(|row| swap_neighbours(grid, row, &mut places));
        let crossings = grid.rows.iter().map(|row| crossings_above(grid, row, &places)).sum();
        if crossings < fewest {
            (best, fewest) = (grid.rows.clone(), crossings);
        }
        if fewest == 0 {
            break;
        }
    }
    grid.rows = best;
}

fn number(row: &[usize], places: &mut [usize]) {
    row.iter().enumerate().for_each(|(place, &vertex)| places[vertex] = place);
}

/// A link's place in its upper row, with a fraction for the exit that it takes.
fn start(grid: &Grid, link: &Link, places: &[usize]) -> f64 {
    let exits = grid.vertices[link.upper].exits;
    places[link.upper] as f64 + (link.exit + 1) as f64 / (exits + 1) as f64
}

/// The places of the far ends of a vertex's links on one side.
fn ends(grid: &Grid, vertex: usize, is_above: bool, places: &[usize]) -> impl Iterator<Item = f64> {
    let vertex = &grid.vertices[vertex];
    let links = if is_above { &vertex.above } else { &vertex.below };
    links.iter().map(move |&link| match is_above {
        true => start(grid, &grid.links[link], places),
        false => places[grid.links[link].lower] as f64,
    })
}

/// A row, by the mean place of what each vertex is linked to. One that has no link stays where it is.
fn sorted(grid: &Grid, row: usize, by_above: bool, places: &[usize]) -> Vec<usize> {
    let mean = |vertex| {
        let add = |(sum, count), place| (sum + place, count + 1.0);
        let (sum, count) = ends(grid, vertex, by_above, places).fold((0.0, 0.0), add);
        (count > 0.0).then(|| (sum / count, vertex))
    };
    let means = Vec::from_iter(grid.rows[row].iter().map(|&vertex| mean(vertex)));
    let mut moved = Vec::from_iter(means.iter().flatten());
    moved.sort_by(|(a, _), (b, _)| f64::total_cmp(a, b));
    let mut moved = moved.into_iter().map(|&(_, vertex)| vertex);
    let slots = grid.rows[row].iter().zip(&means);
    slots.map(|(&vertex, mean)| mean.and_then(|_| moved.next()).unwrap_or(vertex)).collect()
}

/// Swaps each two neighbours whose wires then cross less.
fn swap_neighbours(grid: &mut Grid, row: usize, places: &mut [usize]) {
    let count = grid.rows[row].len();
    for place in (1..count).chain((1..count).rev()) {
        let [left, right] = [place - 1, place].map(|place| grid.rows[row][place]);
        let mut gain = 0;
        for is_above in [true, false] {
            for a in ends(grid, left, is_above, places) {
                gain += ends(grid, right, is_above, places)
                    .map(|b| a.total_cmp(&b) as i64)
                    .sum::<i64>();
            }
        }
        if gain > 0 {
            grid.rows[row].swap(place - 1, place);
            places.swap(left, right);
        }
    }
}

fn crossings_above(grid: &Grid, row: &[usize], places: &[usize]) -> usize {
    let mut starts = Vec::new();
    for &vertex in row {
        let first = starts.len();
        starts.extend(ends(grid, vertex, true, places));
        starts[first..].sort_by(f64::total_cmp);
    }
    inversions(&mut starts)
}

/// Sorts numbers, and counts the pairs that were out of order.
fn inversions(numbers: &mut [f64]) -> usize {
    if numbers.is_sorted() {
        return 0;
    }
    let (left, right) = numbers.split_at_mut(numbers.len() / 2);
    let within = inversions(left) + inversions(right);
    let across: usize = left.iter().map(|a| right.partition_point(|b| b < a)).sum();
    numbers.sort_by(f64::total_cmp);
    within + across
}
