//! Places a drawing's boxes in rows, and routes its wires, by Sugiyama's method.
//!
//! A wire that passes a row has a *lane* there, which takes up room as a box does. Wires go straight down
//! within a row, and bend only in the gaps between rows. So none can pass behind a box.

mod columns;
mod order;
mod rows;

use nervure::{Error, ErrorKind, Result};

use super::{Drawing, Family};

/// The most lanes in a picture.
const MAX_LANES: usize = 1 << 20;

/// The height of a gap between rows. It grows with the widest bend in it.
const GAP: [f64; 2] = [24.0, 90.0];

/// The room between wires where they meet a box, and from them to its corners.
const SPACING: f64 = 18.0;

/// The length of the straight piece at a wire's end.
const TIP: f64 = 7.0;

/// The room between a frame and what is within it.
const FRAME_PADDING: f64 = 8.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Point {
    pub x: f64,
    pub y: f64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Rect {
    pub left: f64,
    pub top: f64,
    pub width: f64,
    pub height: f64,
}

impl Rect {
    pub fn right(self) -> f64 {
        self.left + self.width
    }

    pub fn bottom(self) -> f64 {
        self.top + self.height
    }

    fn union(self, other: Self) -> Self {
        let (left, top) = (self.left.min(other.left), self.top.min(other.top));
        let (right, bottom) = (self.right().max(other.right()), self.bottom().max(other.bottom()));
        Self { left, top, width: right - left, height: bottom - top }
    }
}

pub struct Layout {
    pub boxes: Vec<Rect>,
    pub frames: Vec<PlacedFrame>,
    pub routes: Vec<Route>,
    pub bounds: Rect,
}

#[derive(Clone, Copy)]
pub struct PlacedFrame {
    pub outline: Rect,
    /// The top left corner of its label, which is beside all that its first row holds.
    pub label: Point,
}

/// A part of a wire: its trunk, or the way from that to one reader.
pub struct Route {
    pub wire: usize,
    /// Each is below the one before.
    pub points: Vec<Point>,
    /// The position, among the wire's readers, of the one that it ends at.
    pub reader: Option<usize>,
    /// Whether it leaves a trunk that goes on.
    pub is_branch: bool,
}

/// The boxes and the lanes, in rows. Boxes come first, and keep their numbers.
#[derive(Default)]
struct Grid {
    vertices: Vec<Vertex>,
    links: Vec<Link>,
    /// Each row's vertices, from left to right.
    rows: Vec<Vec<usize>>,
}

#[derive(Default)]
struct Vertex {
    kind: Kind,
    row: usize,
    width: f64,
    /// The links to the row above, and to the row below.
    above: Vec<usize>,
    below: Vec<usize>,
    /// How many wires leave it.
    exits: usize,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Kind {
    Operator,
    Port,
    #[default]
    Lane,
}

/// A wire's piece in one gap.
#[derive(Clone, Copy)]
struct Link {
    upper: usize,
    lower: usize,
    /// Which of the upper vertex's exits it leaves by.
    exit: usize,
    wire: usize,
    reader: Option<usize>,
}

/// `sizes` has each box's width and height, and `label_widths` the room for each frame's label.
pub fn lay_out(drawing: &Drawing, sizes: &[[f64; 2]], label_widths: &[f64]) -> Result<Layout> {
    let mut grid = Grid::new(drawing, sizes)?;
    order::untangle(&mut grid);
    let centres = columns::centres(&grid);
    let (departures, arrivals) = (grid.departures(&centres), grid.arrivals(&centres));

    // How many frames begin, and how many end, at each row.
    let mut edges = vec![[0.0; 2]; grid.rows.len()];
    let spans = Vec::from_iter(drawing.frames.iter().map(|frame| {
        let rows = frame.boxes.clone().map(|number| grid.vertices[number].row);
        rows.clone().min().unwrap_or(0)..=rows.max().unwrap_or(0)
    }));
    for span in &spans {
        edges[*span.start()][0] += 1.0;
        edges[*span.end()][1] += 1.0;
    }

    let mut bands = Vec::<Rect>::new();
    for (number, row) in grid.rows.iter().enumerate() {
        let links = row.iter().flat_map(|&vertex| &grid.vertices[vertex].above);
        let bend = links.map(|&link| (departures[link] - arrivals[link]).abs()).fold(0.0, f64::max);
        let top = bands.last().map_or(0.0, |above| {
            let frames = FRAME_PADDING * (edges[number - 1][1] + edges[number][0]);
            above.bottom() + (GAP[0] + bend / 8.0).min(GAP[1]).round() + frames
        });
        let extent = |&vertex: &usize| {
            let (width, height) =
                (grid.vertices[vertex].width, sizes.get(vertex).map_or(0.0, |size| size[1]));
            Rect { left: centres[vertex] - width / 2.0, top, width, height }
        };
        bands.push(row.iter().map(extent).reduce(Rect::union).expect("no row is empty"));
    }
    let rect = |(number, &[_, height]): (usize, &[f64; 2])| {
        let Vertex { row, width, .. } = grid.vertices[number];
        Rect { left: centres[number] - width / 2.0, top: bands[row].top, width, height }
    };
    let boxes = Vec::from_iter(sizes.iter().enumerate().map(rect));
    let routes = grid.routes(&boxes, &bands, &departures, &arrivals);

    // Inner frames come first, and widen the rows that they hold.
    let (mut outlines, mut frames) = (bands.clone(), Vec::new());
    for (span, label_width) in spans.into_iter().zip(label_widths).rev() {
        let held = outlines[span.clone()].iter().copied().reduce(Rect::union).unwrap_or_default();
        let left = (held.left - FRAME_PADDING).min(outlines[*span.start()].left - label_width);
        let (width, height) =
            (held.right() + FRAME_PADDING - left, held.height + 2.0 * FRAME_PADDING);
        let outline = Rect { left, top: held.top - FRAME_PADDING, width, height };
        frames.push(PlacedFrame { outline, label: Point { x: left, y: bands[*span.start()].top } });
        outlines[span].fill(outline);
    }
    frames.reverse();
    let bounds = outlines.into_iter().reduce(Rect::union).unwrap_or_default();
    Ok(Layout { boxes, frames, routes, bounds })
}

impl Grid {
    fn new(drawing: &Drawing, sizes: &[[f64; 2]]) -> Result<Self> {
        let (rows, mut grid) = (rows::assign(drawing), Self::default());
        grid.rows.resize(rows.iter().max().map_or(0, |last| last + 1), Vec::new());
        for ((shape, &row), &[width, _]) in drawing.boxes.iter().zip(&rows).zip(sizes) {
            let kind = if shape.family == Family::Port { Kind::Port } else { Kind::Operator };
            grid.add(Vertex { kind, row, width, ..Vertex::default() });
        }
        for (number, wire) in drawing.wires.iter().enumerate() {
            let Some(last) = wire.readers.iter().map(|reader| rows[reader.to]).max() else {
                continue;
            };
            let first = rows[wire.from];
            if grid.vertices.len() - sizes.len() + (last - first - 1) > MAX_LANES {
                let message = format!(
                    "the picture's wires would pass more than {MAX_LANES} rows of boxes: draw fewer operators"
                );
                return Err(Error::new(ErrorKind::Limit, message));
            }
            let exit = grid.vertices[wire.from].exits;
            grid.vertices[wire.from].exits += 1;
            let mut trunk =
                vec![Link { upper: wire.from, lower: 0, exit, wire: number, reader: None }];
            for row in first + 1..last {
                let lane = grid.add(Vertex { row, exits: 1, ..Vertex::default() });
                let link = Link { lower: lane, ..trunk[trunk.len() - 1] };
                grid.connect(link);
                trunk.push(Link { upper: lane, exit: 0, ..link });
            }
            for (position, reader) in wire.readers.iter().enumerate() {
                let from = trunk[rows[reader.to] - first - 1];
                grid.connect(Link { lower: reader.to, reader: Some(position), ..from });
            }
        }
        for vertex in &mut grid.vertices[..sizes.len()] {
            let wires = vertex.above.len().max(vertex.exits);
            vertex.width = vertex.width.max(SPACING * (wires + 1) as f64);
            // A whole number of pixels on each side keeps the outline sharp.
            vertex.width = 2.0 * (vertex.width / 2.0).ceil();
        }
        Ok(grid)
    }

    fn add(&mut self, vertex: Vertex) -> usize {
        self.rows[vertex.row].push(self.vertices.len());
        self.vertices.push(vertex);
        self.vertices.len() - 1
    }

    fn connect(&mut self, link: Link) {
        self.vertices[link.upper].below.push(self.links.len());
        self.vertices[link.lower].above.push(self.links.len());
        self.links.push(link);
    }

    /// How far to the right of its upper vertex's centre a link starts.
    fn exit_offset(&self, link: &Link) -> f64 {
        let Vertex { width, exits, .. } = self.vertices[link.upper];
        (width * ((link.exit + 1) as f64 / (exits + 1) as f64 - 0.5)).round()
    }

    /// Where each link starts.
    fn departures(&self, centres: &[f64]) -> Vec<f64> {
        self.links.iter().map(|link| centres[link.upper] + self.exit_offset(link)).collect()
    }

    /// Where each link ends: as nearly under its start as its box allows, and apart from the others.
    fn arrivals(&self, centres: &[f64]) -> Vec<f64> {
        let (departures, mut arrivals) = (self.departures(centres), vec![0.0; self.links.len()]);
        for (vertex, &centre) in self.vertices.iter().zip(centres) {
            let reach = (vertex.width / 2.0 - SPACING).max(0.0);
            let mut links = vertex.above.clone();
            links.sort_by(|&a, &b| departures[a].total_cmp(&departures[b]));
            let mut free_from = centre - reach;
            for (position, &link) in links.iter().enumerate() {
                let last = centre + reach - SPACING * (links.len() - 1 - position) as f64;
                arrivals[link] = departures[link].max(free_from).min(last);
                free_from = arrivals[link] + SPACING;
            }
        }
        arrivals
    }

    fn routes(
        &self,
        boxes: &[Rect],
        bands: &[Rect],
        departures: &[f64],
        arrivals: &[f64],
    ) -> Vec<Route> {
        let mut routes = Vec::<Route>::new();
        // Each wire's links come together: those of its trunk from the top down, and then its readers'.
        for (number, link) in self.links.iter().enumerate() {
            let (upper, lower) = (&self.vertices[link.upper], &self.vertices[link.lower]);
            let (x, arrival, below) = (departures[number], arrivals[number], bands[lower.row]);
            let mut points =
                Vec::from_iter(boxes.get(link.upper).map(|rect| Point { x, y: rect.bottom() }));
            points.push(Point { x, y: bands[upper.row].bottom() });
            let ys = match link.reader {
                Some(_) => [below.top - TIP, below.top],
                None => [below.top, below.bottom()],
            };
            points.extend(ys.map(|y| Point { x: arrival, y }));

            let goes_on = || upper.below.iter().any(|&other| self.links[other].reader.is_none());
            match routes.last_mut() {
                Some(trunk) if link.reader.is_none() && upper.kind == Kind::Lane => {
                    points.into_iter().for_each(|point| trunk.extend_to(point));
                }
                _ => {
                    let is_branch = upper.kind == Kind::Lane && goes_on();
                    let mut route = Route {
                        wire: link.wire,
                        points: Vec::new(),
                        reader: link.reader,
                        is_branch,
                    };
                    points.into_iter().for_each(|point| route.extend_to(point));
                    routes.push(route);
                }
            }
        }
        routes
    }
}

impl Route {
    fn extend_to(&mut self, point: Point) {
        match &mut self.points[..] {
            [.., last] if *last == point => {}
            [.., before, last] if before.x == point.x && last.x == point.x => *last = point,
            _ => self.points.push(point),
        }
    }
}
