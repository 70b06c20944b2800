//! A drawing as a picture.

use std::fmt::Write;

use nervure::Result;

use super::layout::{Layout, Point, Rect, Route, lay_out};
use super::{Drawing, Family, Frame, Shape};

/// The width of a character of the font, with a little to spare, and the height of a line.
const CHARACTER: f64 = 6.7;
const LINE: f64 = 13.0;
const PADDING: f64 = 7.0;

/// The height of a box's coloured strip.
const HEADER: f64 = 18.0;

/// The room around the picture.
const MARGIN: f64 = 20.0;

/// How far the two boxes behind a folded one stand out.
const STACK: f64 = 6.0;

/// Looks are attributes, since some viewers and hosts drop style sheets. Each kind of text has these.
const TITLE: &str = " font-weight=\"bold\"";
const DETAIL: &str = "";
const FAINT: &str = " fill=\"#666\"";
const RESULT: &str = " fill=\"#17508f\"";
const OPERAND: &str = " class=\"operand\" font-size=\"9\"";

const FRAME: &str =
    "fill=\"#7385c2\" fill-opacity=\".08\" stroke=\"#7385c2\" stroke-dasharray=\"5 3\"";

const DEFINITIONS: &str = "\
<style>.nervure .wire:hover{stroke:#d33;stroke-width:2}</style>
<marker id=\"tip\" markerUnits=\"userSpaceOnUse\" markerWidth=\"7\" markerHeight=\"6\" refX=\"3.5\" refY=\"6\">\
<path d=\"M0 0H7L3.5 6z\" fill=\"#556\"/></marker>
";

/// Writing to a string can't fail.
macro_rules! put { ($svg:expr, $($text:tt)+) => { _ = writeln!($svg, $($text)+) }; }

pub fn render(drawing: &Drawing) -> Result<String> {
    let sizes = Vec::from_iter(drawing.boxes.iter().map(size));
    let label_width = |frame: &Frame| longest(&frame.label) + 2.0 * PADDING;
    let layout = lay_out(drawing, &sizes, &Vec::from_iter(drawing.frames.iter().map(label_width)))?;
    let Layout { boxes, frames, routes, bounds } = &layout;

    let left = bounds.left - MARGIN;
    let top = bounds.top - 2.0 * MARGIN - LINE * drawing.caption.len() as f64;
    let width = bounds.width.max(longest(&drawing.caption)) + 2.0 * MARGIN;
    let height = bounds.bottom() + MARGIN - top;
    let mut svg = String::new();
    put!(
        svg,
        "<svg xmlns=\"http://www.w3.org/2000/svg\" class=\"nervure\" width=\"{width:.0}\" height=\"{height:.0}\" \
         viewBox=\"{left:.0} {top:.0} {width:.0} {height:.0}\" \
         font-family=\"'DejaVu Sans Mono', Menlo, Consolas, monospace\" font-size=\"11\">\n{DEFINITIONS}\
         <rect x=\"{left:.0}\" y=\"{top:.0}\" width=\"{width:.0}\" height=\"{height:.0}\" fill=\"white\"/>"
    );
    for (number, line) in drawing.caption.iter().enumerate() {
        let at = Point { x: left + MARGIN, y: top + MARGIN + LINE * (number as f64 + 0.5) };
        text(&mut svg, at, if number == 0 { TITLE } else { FAINT }, line);
    }
    for (Frame { label: [name, count], .. }, frame) in drawing.frames.iter().zip(frames) {
        put!(svg, "<rect {} rx=\"8\" {FRAME}/>", attributes(frame.outline));
        let Point { x, y } = frame.label;
        text(&mut svg, Point { x: x + PADDING, y: y + LINE }, TITLE, name);
        text(&mut svg, Point { x: x + PADDING, y: y + 2.0 * LINE }, FAINT, count);
    }
    routes.iter().for_each(|route| draw_route(&mut svg, drawing, route));
    drawing.boxes.iter().zip(boxes).for_each(|(shape, &rect)| draw_box(&mut svg, shape, rect));
    Ok(svg + "</svg>\n")
}

/// The lines under a box's title, each with its look.
fn lines(shape: &Shape) -> impl Iterator<Item = (&'static str, &String)> {
    let name = Some(&shape.name).filter(|name| !name.is_empty()).map(|name| (FAINT, name));
    let details = shape.details.iter().map(|line| (DETAIL, line));
    name.into_iter().chain(details).chain(shape.results.iter().map(|line| (RESULT, line)))
}

/// A box's width and height.
fn size(shape: &Shape) -> [f64; 2] {
    let heading = length(&shape.title) + length(&shape.index) + 2.0 * CHARACTER;
    let width = longest(lines(shape).map(|(_, line)| line)).max(heading) + 2.0 * PADDING;
    let height = HEADER + LINE * lines(shape).count().max(1) as f64 + 5.0;
    let stack = if shape.family == Family::Folded { STACK } else { 0.0 };
    [width.ceil() + stack, height + stack]
}

fn longest<'a>(lines: impl IntoIterator<Item = &'a String>) -> f64 {
    lines.into_iter().map(|line| length(line)).fold(0.0, f64::max)
}

fn length(text: &str) -> f64 {
    // The characters of East Asian scripts, and pictures, take two columns.
    let is_wide = |c: char| matches!(c, '\u{1100}'..='\u{115f}' | '\u{2e80}'..);
    CHARACTER * text.chars().map(|c| if is_wide(c) { 2.0 } else { 1.0 }).sum::<f64>()
}

fn draw_box(svg: &mut String, shape: &Shape, mut rect: Rect) {
    let colour = shape.family.colour();
    put!(svg, "<g><title>{}</title>", escaped(&shape.tooltip.join("\n")));
    if shape.family == Family::Folded {
        (rect.width, rect.height) = (rect.width - STACK, rect.height - STACK);
        for shift in [STACK, STACK / 2.0] {
            let behind = Rect { left: rect.left + shift, top: rect.top + shift, ..rect };
            put!(svg, "<rect {} rx=\"4\" fill=\"{colour}\" stroke=\"#667\"/>", attributes(behind));
        }
    }
    let radius = if shape.family == Family::Port { 12 } else { 4 };
    put!(svg, "<rect {} rx=\"{radius}\" fill=\"{colour}\"/>", attributes(rect));
    if shape.family != Family::Port {
        let body = Rect { top: rect.top + HEADER, height: rect.height - HEADER, ..rect };
        put!(svg, "<rect {} rx=\"3\" fill=\"white\"/>", attributes(body));
    }
    put!(
        svg,
        "<rect class=\"box\" {} rx=\"{radius}\" fill=\"none\" stroke=\"#667\"/>",
        attributes(rect)
    );
    let (x, y) = (rect.left + PADDING, rect.top + HEADER - 5.0);
    text(svg, Point { x, y }, TITLE, &shape.title);
    if !shape.index.is_empty() {
        text(
            svg,
            Point { x: rect.right() - PADDING - length(&shape.index), y },
            FAINT,
            &shape.index,
        );
    }
    for (number, (look, line)) in lines(shape).enumerate() {
        text(
            svg,
            Point { x, y: rect.top + HEADER + LINE * (number as f64 + 1.0) - 1.0 },
            look,
            line,
        );
    }
    put!(svg, "</g>");
}

fn draw_route(
    svg: &mut String,
    drawing: &Drawing,
    Route { wire, points, reader, is_branch }: &Route,
) {
    let (wire, start) = (&drawing.wires[*wire], points[0]);
    let mut path = format!("M{:.0} {:.0}", start.x, start.y);
    for (from, &Point { x, y }) in points.iter().zip(&points[1..]) {
        let middle = (from.y + y) / 2.0;
        path += &match from.x == x {
            true => format!("V{y:.0}"),
            false => format!("C{:.0} {middle:.0} {x:.0} {middle:.0} {x:.0} {y:.0}", from.x),
        };
    }
    let tip = if reader.is_some() { " marker-end=\"url(#tip)\"" } else { "" };
    let title = escaped(format!("{} {}", wire.name, wire.tensor_type).trim_start());
    put!(
        svg,
        "<path class=\"wire\" d=\"{path}\" fill=\"none\" stroke=\"#556\"{tip}><title>{title}</title></path>"
    );
    if *is_branch {
        put!(svg, "<circle cx=\"{:.0}\" cy=\"{:.0}\" r=\"2.5\" fill=\"#556\"/>", start.x, start.y);
    }
    if let Some(operand) = reader.and_then(|reader| wire.readers[reader].operand) {
        let Point { x, y } = points[points.len() - 1];
        text(svg, Point { x: x + 5.0, y: y - 2.0 }, OPERAND, &operand.to_string());
    }
}

fn text(svg: &mut String, Point { x, y }: Point, look: &str, text: &str) {
    put!(svg, "<text x=\"{x:.0}\" y=\"{y:.0}\"{look}>{}</text>", escaped(text));
}

fn attributes(Rect { left, top, width, height }: Rect) -> String {
    format!("x=\"{left:.0}\" y=\"{top:.0}\" width=\"{width:.0}\" height=\"{height:.0}\"")
}

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
