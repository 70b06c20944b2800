//! Pictures, checked from their SVG.

use libtest_mimic::Trial;
use nervure::graph::{Attributes, Builder, Graph, TensorId};
use nervure::{DType, Dim, Options, Tensor};
use nervure_cli::Drawing;
use nervure_tests::corpus::{Case, GROUPS, trials};
use nervure_tests::{assert_refused, noise, tensor};

use crate::desk::Desk;

pub fn all() -> Vec<Trial> {
    let plain = tests![
        boxes_say_what_matters,
        repeated_blocks_are_folded,
        a_breadth_first_file_is_folded_too,
        tangled_graphs_are_drawn_cleanly,
        too_many_lanes_are_refused
    ];
    plain.into_iter().chain(trials("is_drawn_cleanly", &GROUPS, is_drawn_cleanly)).collect()
}

#[derive(Clone, Copy, Debug)]
struct Rect {
    left: f64,
    top: f64,
    right: f64,
    bottom: f64,
}

impl Rect {
    fn overlaps(self, other: Self) -> bool {
        self.left < other.right
            && other.left < self.right
            && self.top < other.bottom
            && other.top < self.bottom
    }

    fn holds(self, other: Self) -> bool {
        self.left <= other.left
            && other.right <= self.right
            && self.top <= other.top
            && other.bottom <= self.bottom
    }
}

fn attribute<'a>(element: &'a str, name: &str) -> &'a str {
    let (_, rest) = element.split_once(&format!(" {name}=\"")).unwrap();
    rest.split('"').next().unwrap()
}

fn numbers(text: &str) -> Vec<f64> {
    text.split(' ').map(|number| number.parse().unwrap()).collect()
}

/// The bounds of each piece of a path.
fn pieces(path: &str) -> Vec<Rect> {
    let (mut pieces, mut from) = (Vec::new(), [0.0; 2]);
    for (command, operands) in
        path.matches(['M', 'V', 'C']).zip(path.split(['M', 'V', 'C']).skip(1))
    {
        let to = match (command, &numbers(operands)[..]) {
            ("V", &[y]) => [from[0], y],
            (_, &[.., x, y]) => [x, y],
            _ => panic!("{path}"),
        };
        if command != "M" {
            assert!(from[1] <= to[1], "a wire goes up");
            pieces.push(Rect {
                left: from[0].min(to[0]),
                top: from[1],
                right: from[0].max(to[0]),
                bottom: to[1],
            });
        }
        from = to;
    }
    pieces
}

/// Checks that nothing in a picture hides anything else, and returns the number of its boxes and arrows.
fn check(svg: &str) -> (usize, usize) {
    let [left, top, width, height] = numbers(attribute(svg, "viewBox"))[..] else { panic!() };
    let page = Rect { left, top, right: left + width, bottom: top + height };
    let (mut boxes, mut texts, mut wires, mut tips) =
        (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for element in svg.split('<') {
        let number = |name| attribute(element, name).parse::<f64>().unwrap();
        if element.starts_with("rect class=\"box\"") {
            let (left, top) = (number("x"), number("y"));
            boxes.push(Rect {
                left,
                top,
                right: left + number("width"),
                bottom: top + number("height"),
            });
        } else if element.starts_with("text") && !element.contains("class=\"operand\"") {
            let text = element.split_once('>').unwrap().1.replace("&lt;", "<").replace("&gt;", ">");
            // A character of DejaVu Sans Mono, at 11 pixels, is this wide.
            let width = 6.63 * text.replace("&amp;", "&").chars().count() as f64;
            let (left, baseline) = (number("x"), number("y"));
            texts.push(Rect {
                left,
                top: baseline - 9.0,
                right: left + width,
                bottom: baseline + 3.0,
            });
        } else if element.starts_with("path class=\"wire\"") {
            wires.extend(pieces(attribute(element, "d")));
            tips.extend(wires.last().copied().filter(|_| element.contains("marker-end")));
        }
    }
    assert!(boxes.iter().chain(&texts).chain(&wires).all(|&it| page.holds(it)));
    for (number, &rect) in boxes.iter().enumerate() {
        assert!(
            !boxes[..number].iter().any(|&other| rect.overlaps(other)),
            "boxes overlap at {rect:?}"
        );
        assert!(!wires.iter().any(|&wire| rect.overlaps(wire)), "a wire is behind {rect:?}");
        assert!(
            texts.iter().all(|&text| rect.holds(text) || !rect.overlaps(text)),
            "text leaves {rect:?}"
        );
    }
    for (number, &text) in texts.iter().enumerate() {
        let mut others = texts[..number].iter().chain(&wires);
        assert!(!others.any(|&other| text.overlaps(other)), "text is overprinted at {text:?}");
    }
    for tip in &tips {
        let meets =
            |rect: &Rect| rect.top == tip.bottom && rect.left < tip.left && tip.left < rect.right;
        assert!(boxes.iter().any(meets), "an arrow ends at no box: {tip:?}");
    }
    (boxes.len(), tips.len())
}

fn picture(graph: &Graph) -> String {
    Drawing::new(graph, graph.main()).unwrap().to_svg().unwrap()
}

fn is_drawn_cleanly(case: &Case) {
    let graph = Options::new().read(case.model()).unwrap();
    let svg = picture(&graph);
    assert!(check(&svg).0 > 1 && svg == picture(&graph));
}

fn op(g: &mut Builder, key: &str, inputs: &[TensorId]) -> TensorId {
    g.op(key, Attributes::new(), inputs.iter().copied()).unwrap()
}

fn boxes_say_what_matters() {
    let mut g = Builder::new("");
    let x = g.input("x", DType::F32, [1, 3, 8, 8]).unwrap();
    let (weights, two) =
        (g.constant(None, noise(0, &[4, 3, 3, 3])), g.constant(None, Tensor::scalar(2.5f32)));
    let window =
        Attributes::new().with("strides", &[2i64, 2][..]).with("dilations", &[1i64, 1][..]);
    let y = g.op("Conv", window.with("group", 1), [x, weights]).unwrap();
    let z = op(&mut g, "Div", &[two, y]);
    let (z, shape) = (op(&mut g, "Sub", &[z, y]), g.constant(None, tensor(&[2], &[4i64, -1])));
    let z = op(&mut g, "Reshape", &[z, shape]);
    g.output("z", z).unwrap();
    let svg = picture(&g);
    assert_eq!(check(&svg), (6, 6));
    for said in
        ["strides [2, 2]", "weights f32[4, 3, 3, 3]", "2.5 / x", "shape [4, -1]", "→ f32[4, 9]"]
    {
        assert!(svg.contains(&format!(">{said}</text>")), "{said}");
    }
    assert!(!svg.contains("dilations") && !svg.contains("group"));
    // Only the subtraction has two wires whose order matters.
    assert_eq!(svg.matches("class=\"operand\"").count(), 2);
}

/// Blocks of five operators, which each have a state, and work out a shape.
fn stack(blocks: usize) -> Graph {
    let mut g = Builder::new("stack");
    let mut x = g.input("x", DType::F32, [Dim::named("batch"), 4.into()]).unwrap();
    for block in 0..blocks {
        let state = g.input(&format!("state{block}"), DType::F32, [1, 4]).unwrap();
        let (sum, shape) = (op(&mut g, "Mul", &[x, state]), op(&mut g, "Shape", &[x]));
        let sum = op(&mut g, "Reshape", &[sum, shape]);
        let leak = Attributes::new().with("alpha", block as f32);
        let next = g.op("LeakyRelu", leak, [sum]).unwrap();
        g.output(&*format!("next{block}"), next).unwrap();
        x = op(&mut g, "Add", &[next, x]);
    }
    g.output("y", x).unwrap();
    g.finish()
}

fn repeated_blocks_are_folded() {
    let desk = Desk::new();
    desk.save("s.onnx", &stack(40));
    let printed = |line: &str| desk.exits(0, line.split(' ')).printed;
    let svg = printed("inspect s.onnx --svg");
    // The first block has 4 operators and 2 ports, and the others a box and 2 for their ports.
    assert_eq!(check(&svg).0, 2 + 6 + 3);
    for said in [
        "1 of 40",
        "39 more of block A",
        "156 operators, within 5-199",
        "LeakyRelu alpha: 1.0 … 39.0",
        "shape (from sizes)",
        "… state39",
        "39 outputs",
        "not drawn: 40 that only make sizes or constants",
    ] {
        assert!(svg.contains(&format!(">{said}</text>")), "{said}");
    }
    assert_eq!(check(&printed("inspect s.onnx --svg --unfold")), (2 + 40 * 7, 1 + 40 * 9));
    assert_eq!(check(&printed("inspect s.onnx --svg --operators 5-9")), (2 + 5 + 1, 9));
    assert_eq!(printed("inspect s.onnx --dot").matches(" -> ").count(), 1 + 40 * 9);

    let graph = stack(40);
    let dot = Drawing::new(&graph, graph.main()).unwrap().to_dot();
    assert!(
        dot.contains("subgraph cluster0") && dot.matches('{').count() == dot.matches('}').count()
    );
    assert!(!picture(&stack(12)).contains("block A"), "a small model is drawn in full");
    assert_refused(Drawing::new(&graph, stack(1).main()), "isn't in this graph");
}

fn a_breadth_first_file_is_folded_too() {
    let mut g = Builder::new("");
    let [mut x, style] = ["x", "style"].map(|name| g.input(name, DType::F32, [4]).unwrap());
    let gains = Vec::from_iter((0..30).map(|_| op(&mut g, "Exp", &[style])));
    for gain in gains {
        let scaled = op(&mut g, "Mul", &[x, gain]);
        x = op(&mut g, "Tanh", &[scaled]);
    }
    g.output("y", x).unwrap();
    let svg = picture(&g);
    assert!(check(&svg).0 == 3 + 3 + 1 && svg.contains("29 more of block A"));
}

fn tangled_graphs_are_drawn_cleanly() {
    for seed in 0..60 {
        let (mut random, mut g) = (fastrand::Rng::with_seed(seed), Builder::new(""));
        let mut tensors = vec![g.input("x", DType::F32, [4]).unwrap()];
        let (reach, block, mut arrows) = (random.usize(1..20), random.usize(2..150), 0);
        for number in 0..random.usize(1..150) {
            if random.u8(..12) == 0 {
                tensors.push(g.input(&format!("in{number}"), DType::F32, [4]).unwrap());
            }
            // Operators repeat with the period `block`, but for the ports that come between them.
            let mut wiring = fastrand::Rng::with_seed(seed + (number % block) as u64);
            let count = wiring.usize(1..4);
            let operand = |_| tensors[tensors.len().saturating_sub(wiring.usize(1..=reach))];
            let operands = Vec::from_iter((0..count).map(operand));
            tensors.push(op(&mut g, "Sum", &operands));
            let is_output = random.u8(..12) == 0;
            if is_output {
                g.output(&*format!("out{number}"), tensors[tensors.len() - 1]).unwrap();
            }
            arrows += count + usize::from(is_output);
        }
        check(&picture(&g));
        let whole = Drawing::unfolded(&g, g.main()).unwrap().to_svg().unwrap();
        assert_eq!(
            check(&whole),
            (tensors.len() + g.main().outputs().len(), arrows),
            "seed {seed}"
        );
    }
}

fn too_many_lanes_are_refused() {
    let mut g = Builder::new("");
    let mut steps = vec![g.input("x", DType::F32, [1]).unwrap()];
    (0..1500).for_each(|step| {
        let next = op(&mut g, "Tanh", &steps[step..]);
        steps.push(next);
    });
    op(&mut g, "Sum", &steps);
    assert_refused(Drawing::unfolded(&g, g.main()).unwrap().to_svg(), "draw fewer operators");
    assert_eq!(check(&picture(&g)).0, 4);
}
