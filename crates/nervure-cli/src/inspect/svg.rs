//! A drawing as a picture, in layers from the inputs down.

use super::drawing::{Arrow, Drawing, Shape};

const CHARACTER: f64 = 6.7;
const LINE: f64 = 14.0;
const PADDING: f64 = 8.0;
const GAP_ACROSS: f64 = 28.0;
const GAP_DOWN: f64 = 46.0;

/// A box's centre line, top and size.
#[derive(Clone, Copy, Default)]
struct Frame {
    x: f64,
    top: f64,
    width: f64,
    height: f64,
}

pub fn render(drawing: &Drawing) -> String {
    let (frames, layers) = lay_out(drawing);
    let extreme = |edge: fn(&Frame) -> f64| frames.iter().map(edge).fold(0.0, f64::max);
    // There is room on the right for the arrows' labels and detours.
    let left = -extreme(|frame| frame.width / 2.0 - frame.x) - GAP_ACROSS;
    let width = extreme(|frame| frame.x + frame.width / 2.0) + 6.0 * GAP_ACROSS - left;
    let height = extreme(|frame| frame.top + frame.height) + GAP_ACROSS;
    let mut svg = format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width:.0}\" height=\"{height:.0}\" viewBox=\"{left:.0} 0 {width:.0} {height:.0}\" \
         font-family=\"monospace\" font-size=\"11\">\n\
         <marker id=\"tip\" markerWidth=\"7\" markerHeight=\"6\" refX=\"7\" refY=\"3\" orient=\"auto\"><path d=\"M0 0L7 3L0 6z\" fill=\"#777\"/></marker>\n\
         <rect x=\"{left:.0}\" width=\"{width:.0}\" height=\"{height:.0}\" fill=\"white\"/>\n"
    );
    let mut is_labelled = vec![false; frames.len()];
    for Arrow { from, to, label } in &drawing.arrows {
        let (a, b) = (frames[*from], frames[*to]);
        // One that skips a layer swings out, so as not to hide behind the boxes between.
        let swing = if layers[*to] > layers[*from] + 1 {
            a.width.max(b.width) / 2.0 + 2.0 * GAP_ACROSS
        } else {
            0.0
        };
        let (start, middle) = (a.top + a.height, (a.top + a.height + b.top) / 2.0);
        let ([x1, x2, x3, x4], end, label) =
            ([a.x, a.x + swing, b.x + swing, b.x], b.top, escaped(label));
        svg += &format!(
            "<path d=\"M{x1:.0} {start:.0}C{x2:.0} {middle:.0} {x3:.0} {middle:.0} {x4:.0} {end:.0}\" fill=\"none\" stroke=\"#777\" marker-end=\"url(#tip)\"><title>{label}</title></path>\n"
        );
        if !std::mem::replace(&mut is_labelled[*from], true) {
            let (x, y) = (a.x + 5.0, start + 11.0);
            svg += &format!(
                "<text x=\"{x:.0}\" y=\"{y:.0}\" font-size=\"9\" fill=\"#555\">{label}</text>\n"
            );
        }
    }
    drawing.boxes.iter().zip(frames).fold(svg, |svg, (shape, frame)| svg + &draw(shape, frame))
        + "</svg>\n"
}

fn draw(Shape { lines, fill }: &Shape, Frame { x, top, width, height }: Frame) -> String {
    let outline = format!(
        "<rect x=\"{:.0}\" y=\"{top:.0}\" width=\"{width:.0}\" height=\"{height:.0}\" rx=\"5\" fill=\"{fill}\" stroke=\"#555\"/>\n",
        x - width / 2.0
    );
    let line = |(number, line): (usize, &String)| {
        let y = top + PADDING + LINE * (number as f64 + 0.75);
        let weight = if number == 0 { "bold" } else { "normal" };
        format!(
            "<text x=\"{x:.0}\" y=\"{y:.0}\" text-anchor=\"middle\" font-weight=\"{weight}\">{}</text>\n",
            escaped(line)
        )
    };
    outline + &lines.iter().enumerate().map(line).collect::<String>()
}

/// Each box's frame and layer. A box lies below its sources, and as near under them as there is room.
fn lay_out(drawing: &Drawing) -> (Vec<Frame>, Vec<usize>) {
    let count = drawing.boxes.len();
    let (mut layer_of, mut sources) = (vec![0; count], vec![Vec::new(); count]);
    for &Arrow { from, to, .. } in &drawing.arrows {
        layer_of[to] = layer_of[to].max(layer_of[from] + 1);
        sources[to].push(from);
    }
    let mut layers = vec![Vec::new(); layer_of.iter().max().map_or(0, |last| last + 1)];
    (0..count).for_each(|number| layers[layer_of[number]].push(number));

    let (mut frames, mut top) = (vec![Frame::default(); count], GAP_ACROSS);
    for layer in layers {
        let under = |number: usize| {
            sources[number].iter().map(|&from| frames[from].x).sum::<f64>()
                / sources[number].len().max(1) as f64
        };
        let mut wishes: Vec<_> = layer.into_iter().map(|number| (under(number), number)).collect();
        wishes.sort_by(|(a, _), (b, _)| a.total_cmp(b));
        let (mut free_from, mut drift) = (f64::MIN, 0.0);
        for &(wish, number) in &wishes {
            let lines = &drawing.boxes[number].lines;
            let longest = lines.iter().map(|line| line.chars().count()).max().unwrap_or(0);
            let width = 2.0 * PADDING + CHARACTER * longest as f64;
            let x = wish.max(free_from + width / 2.0);
            frames[number] =
                Frame { x, top, width, height: 2.0 * PADDING + LINE * lines.len() as f64 };
            (free_from, drift) =
                (x + width / 2.0 + GAP_ACROSS, drift + (x - wish) / wishes.len() as f64);
        }
        wishes.iter().for_each(|&(_, number)| frames[number].x -= drift);
        top +=
            GAP_DOWN + wishes.iter().map(|&(_, number)| frames[number].height).fold(0.0, f64::max);
    }
    (frames, layer_of)
}

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
