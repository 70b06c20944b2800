//! Fuzzes the ONNX reader, the compiler and the executor.

#![no_main]

mod exercise;

use fastrand::Rng;
use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};
use nervure_onnx::proto;
use prost::Message;

fuzz_target!(|bytes: &[u8]| exercise::exercise(bytes));

// Most changes to raw bytes only break the encoding, so most mutations are made to decoded messages.
fuzz_mutator!(|bytes: &mut [u8], len: usize, room: usize, seed: u32| {
    let mut random = Rng::with_seed(seed.into());
    let mut model = proto::Model::decode(&bytes[..len]).unwrap_or_default();
    if let Some(graph) = model.graph.as_mut().filter(|_| random.u8(..4) > 0) {
        mutate(graph, &mut random);
        let encoded = model.encode_to_vec();
        if encoded.len() <= room {
            bytes[..encoded.len()].copy_from_slice(&encoded);
            return encoded.len();
        }
    }
    fuzzer_mutate(bytes, len, room)
});

fn pick<'a, T>(items: &'a mut [T], random: &mut Rng) -> Option<&'a mut T> {
    items.get_mut(random.usize(..items.len().max(1)))
}

fn integer(random: &mut Rng) -> i64 {
    let edges = [i64::MAX, i64::MIN, 1 << 62, 1 << 39, 1 << 32, i32::MAX.into(), 1 << 20, 4096, 17];
    if random.u8(..4) == 0 { edges[random.usize(..edges.len())] } else { random.i64(-2..6) }
}

fn change_list<T: Clone>(list: &mut Vec<T>, new: T, random: &mut Rng) {
    match (random.u8(..5), pick(list, random)) {
        (0, _) => _ = list.pop(),
        (1, _) | (_, None) => list.push(new),
        (_, Some(item)) => *item = new,
    }
}

fn mutate(graph: &mut proto::Graph, random: &mut Rng) -> Option<()> {
    let number = integer(random);
    match random.u8(..9) {
        0..3 => {
            let attribute = pick(&mut pick(&mut graph.nodes, random)?.attributes, random)?;
            match attribute.kind {
                proto::kind::INT => attribute.int = Some(number),
                proto::kind::FLOAT => {
                    attribute.float =
                        Some([number as f32, f32::NAN, f32::INFINITY, 1e-30][random.usize(..4)])
                }
                proto::kind::FLOATS => change_list(&mut attribute.floats, number as f32, random),
                proto::kind::GRAPH => {
                    let mut body = proto::Graph::decode(attribute.graph.clone()?).ok()?;
                    mutate(&mut body, random);
                    attribute.graph = Some(body.encode_to_vec().into());
                }
                _ => change_list(&mut attribute.ints, number, random),
            }
        }
        3..6 => {
            let input = pick(&mut graph.inputs, random)?;
            let mut tensor = proto::Type::decode(input.ty.clone()).ok()?.tensor?;
            match random.u8(..5) {
                0 => tensor.element_type = random.i32(1..29),
                _ => change_list(
                    &mut tensor.shape.as_mut()?.dims,
                    proto::Dim { size: Some(number), name: None },
                    random,
                ),
            }
            input.ty =
                proto::Type { tensor: Some(tensor), ..Default::default() }.encode_to_vec().into();
        }
        6 => {
            // An input becomes a constant, which is how most shapes and axes are given.
            let name = pick(&mut graph.inputs, random)?.name.clone();
            let int64s: Vec<_> = (0..random.usize(..5)).map(|_| integer(random)).collect();
            let dims =
                if int64s.len() == 1 && random.bool() { vec![] } else { vec![int64s.len() as i64] };
            graph.initializers.retain(|weight| weight.name != name);
            graph.initializers.push(proto::Tensor {
                name,
                element_type: 7,
                dims,
                int64s,
                ..Default::default()
            });
        }
        7 => sift(graph, random)?,
        _ => {
            let name = pick(&mut graph.inputs, random)
                .map(|input| input.name.clone())
                .filter(|_| random.bool());
            let node = pick(&mut graph.nodes, random)?;
            match random.bool() {
                true => change_list(&mut node.inputs, name.unwrap_or_default(), random),
                false => change_list(
                    &mut node.outputs,
                    if name.is_some() { "spare" } else { "" }.into(),
                    random,
                ),
            }
        }
    }
    Some(())
}

/// Puts a `Compress` in front of one of a node's inputs, so that sizes depend on data.
fn sift(graph: &mut proto::Graph, random: &mut Rng) -> Option<()> {
    let (place, keep) =
        (random.usize(..graph.nodes.len().max(1)), format!("keep{}", graph.nodes.len()));
    let operand = pick(&mut graph.nodes.get_mut(place)?.inputs, random)?;
    let whole = std::mem::replace(operand, format!("{keep}.picked"));
    let axis = proto::Attribute {
        name: "axis".into(),
        kind: proto::kind::INT,
        int: Some(random.i64(-2..3)),
        ..Default::default()
    };
    let node = proto::Node {
        operator: "Compress".into(),
        inputs: vec![whole, keep.clone()],
        outputs: vec![operand.clone()],
        attributes: vec![axis],
        ..Default::default()
    };
    graph.nodes.insert(place, node);
    let dims = vec![proto::Dim { size: Some(random.i64(1..9)), name: None }];
    let tensor = proto::TensorType { element_type: 9, shape: Some(proto::Shape { dims }) };
    let ty = proto::Type { tensor: Some(tensor), ..Default::default() }.encode_to_vec().into();
    graph.inputs.push(proto::Value { name: keep, ty, ..Default::default() });
    Some(())
}
