//! Lookup tables, alone and as operators.

use std::collections::{BTreeMap, HashMap};

use nervure::graph::{Builder, Remap, Saver};
use nervure::{DType, Dim, Element, Model, Options, RemapTable, Tensor};
use nervure_kernels::Isa;
use nervure_kernels::remap::Lookup;
use nervure_tests::{assert_refused, noise, run, seeded, tensor};
use proptest::prelude::*;

const EDGES: [i64; 7] = [0, 1, -1, i64::MIN, i64::MIN + 1, i64::MAX, i64::MAX - 1];

fn integer() -> impl Strategy<Value = i64> {
    prop_oneof![prop::sample::select(&EDGES[..]), -300..300i64, any::<i64>()]
}

/// Checks a table against a `HashMap`, on its keys, their neighbours and the edges, and gives its
/// layout.
fn check(pairs: &BTreeMap<i64, i64>, default: i64) -> &'static str {
    let lookup = Lookup::new(&Vec::from_iter(pairs.clone()), default).unwrap();
    let reference = HashMap::<_, _>::from_iter(pairs.clone());
    let near = pairs
        .keys()
        .flat_map(|key| [0, 1, -1, 64, 256, 1 << 32].map(|step| key.wrapping_add(step)));
    let keys: Vec<_> = near.chain(EDGES).collect();
    let expected: Vec<_> =
        keys.iter().map(|key| reference.get(key).copied().unwrap_or(default)).collect();
    for isa in Isa::available() {
        let mut values = vec![!default; keys.len()];
        lookup.run(isa, &keys, &mut values);
        assert!(values == expected, "{} on {}", lookup.layout(), isa.set());
    }
    lookup.layout()
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn tiny_ranges_are_permuted(first in integer(), default in integer(), pairs in prop::collection::vec((0..64i64, any::<i16>()), 0..64)) {
        let pairs = pairs.iter().map(|&(key, value)| (first.min(i64::MAX - 63) + key, default.wrapping_add(value.into())));
        prop_assert_eq!(check(&pairs.collect(), default), "permuted");
    }

    #[test]
    fn dense_ranges_are_direct(first in integer(), default in integer(), shift in 0..40, pairs in prop::collection::vec((0..3000i64, integer()), 0..300)) {
        let pairs = pairs.into_iter().chain([(0, 0), (3000, 0)]).map(|(key, value)| (first.min(i64::MAX - 3000) + key, value >> shift));
        prop_assert_eq!(check(&pairs.collect(), default >> shift), "direct");
    }

    #[test]
    fn sparse_keys_are_hashed(default in integer(), mut pairs in prop::collection::btree_map(integer(), integer(), 0..400)) {
        pairs.extend([(-5000, 0), (5000, 0)]);
        prop_assert_eq!(check(&pairs, default), "hashed");
    }
}

#[test]
fn strided_and_clustered_keys_are_hashed() {
    let strided = (3..50).step_by(3).map(|shift| Vec::from_iter((0..6000).map(|i| i << shift)));
    let mirrored = (0..6000).map(|i| i << 32 | i).collect();
    let clustered = (0..60_000).map(|i| ((i % 6) << 60) + i / 6).collect();
    for keys in strided.chain([mirrored, clustered]) {
        assert_eq!(check(&keys.into_iter().zip(0..).collect(), -1), "hashed");
    }
}

fn remapping(table: &RemapTable, ids: &Tensor, column: Option<i64>) -> nervure::Result<Builder> {
    let mut g = Builder::new("remap");
    let dims =
        [Dim::named("n")].into_iter().chain(ids.shape()[1..].iter().map(|&size| size.into()));
    let input = g.input("ids", ids.dtype(), dims)?;
    let values = g.remap(input, table, column)?;
    g.output("values", values).map(|()| g)
}

/// The table alone, the operator and its saved form must agree.
#[track_caller]
fn assert_remaps(table: &RemapTable, ids: Tensor, column: Option<i64>, expected: &[i64]) {
    let (expected, g) =
        (tensor(&[expected.len(), 1], expected), remapping(table, &ids, column).unwrap());
    assert_eq!(table.remap(&ids, column).unwrap(), expected);
    assert_eq!(
        run(&Model::load_bytes(Saver::new().to_bytes(&g).unwrap()).unwrap(), &ids)[0],
        expected
    );
    assert_eq!(run(&Options::new().compile(g.finish()).unwrap(), &ids)[0], expected);
}

#[test]
fn every_integer_type_works_to_its_limits() {
    fn limits<T: Element + Into<i128>>([least, one, most, absent]: [T; 4]) {
        let table =
            RemapTable::new([(least, 0), (one, 5), (most, i64::MIN)]).unwrap().with_default(-1);
        assert_remaps(
            &table,
            tensor(&[4], &[most, absent, least, one]),
            None,
            &[i64::MIN, -1, 0, 5],
        );
    }
    macro_rules! each {
        ($($type:ty),+) => { $(limits([<$type>::MIN, 1, <$type>::MAX, <$type>::MAX - 1]);)+ };
    }
    each!(i8, i16, i32, i64, u8, u16, u32, u64);
}

#[test]
fn ids_are_compared_by_value() {
    let (signed, unsigned) = (
        RemapTable::new([(-1i8, 1), (7, 2)]).unwrap(),
        RemapTable::new([(u64::MAX, 1), (7, 2)]).unwrap(),
    );
    assert_remaps(&signed, tensor(&[2], &[u64::MAX, 7]), None, &[0, 2]);
    assert_remaps(&signed, tensor(&[2], &[255u8, 7]), None, &[0, 2]);
    assert_remaps(&unsigned, tensor(&[2], &[-1i64, 7]), None, &[0, 2]);
    assert_eq!(
        [signed.get(-1i64), signed.get(u64::MAX), unsigned.get(u64::MAX)],
        [Some(1), None, Some(1)]
    );
}

#[test]
fn columns_and_empty_things_work() {
    let table = RemapTable::new([(1, 10), (4, 40), (4, 40)]).unwrap();
    assert_remaps(&table, tensor(&[2, 3], &[0u16, 1, 2, 3, 4, 1]), Some(1), &[10, 40]);
    assert_remaps(&table, tensor(&[2, 3], &[0i64, 1, 2, 3, 4, 1]), Some(-1), &[0, 10]);
    assert_remaps(&table, tensor::<i32>(&[0, 3], &[]), Some(2), &[]);
    assert_remaps(
        &RemapTable::new::<u8>([]).unwrap().with_default(9),
        tensor(&[2], &[0, 1]),
        None,
        &[9, 9],
    );
    let many = Vec::from_iter((0..5000).map(|i| i % 5));
    let expected = Vec::from_iter(many.iter().step_by(2).map(|&id| table.get(id).unwrap_or(0)));
    assert_remaps(&table, tensor(&[2500, 2], &many), Some(0), &expected);
}

#[test]
fn misuse_names_its_cause() {
    assert_refused(
        RemapTable::new([(u64::MAX, 1), (u64::MAX, 2)]),
        "key 18446744073709551615 is given both 1 and 2",
    );
    let (table, matrix) = (RemapTable::new([(1, 1)]).unwrap(), tensor(&[1, 2], &[0, 1]));
    let faults = [
        (&matrix, None, "a column must be chosen"),
        (&matrix, Some(2), "there is no column 2: the ids have 2"),
        (&tensor(&[1], &[0]), Some(0), "the ids have one axis"),
        (&tensor(&[1, 1, 1], &[0]), None, "one or two axes, not 3"),
        (&noise(0, &[1]), None, "ids must be integers, not f32"),
    ];
    for (ids, column, message) in faults {
        assert_refused(table.remap(ids, column), message);
        assert_refused(remapping(&table, ids, column), message);
    }
}

#[test]
fn remaps_compose_fuse_into_a_gather_and_can_be_swapped() {
    let mut g = Builder::new("embedding");
    let ids = g.input("ids", DType::U32, [Dim::named("n")]).unwrap();
    let kinds = g.remap(ids, &RemapTable::new([(900_000, 7), (5, 8)]).unwrap(), None).unwrap();
    let rows = g.remap(kinds, &RemapTable::new([(7, 1), (0, 2)]).unwrap(), Some(0)).unwrap();
    let embeddings = g.constant(None, tensor(&[3, 1], &[10f32, 11.0, 12.0]));
    let embedded = g.gather(embeddings, rows, 0).unwrap();
    g.output("embedded", embedded).unwrap();
    let (model, ids) =
        (Options::new().compile(g.clone()).unwrap(), tensor(&[3], &[900_000u32, 5, 6]));
    assert_eq!(run(&model, &ids)[0], tensor(&[3, 1, 1], &[11f32, 10.0, 12.0]));
    assert!(
        model
            .session()
            .profile(&ids, 1)
            .unwrap()
            .iter()
            .all(|step| step.label == "hashed remap, gather")
    );

    let (second, _) = g.each::<Remap>().nth(1).unwrap();
    g.set_table(second, &RemapTable::new([(8, 3)]).unwrap()).unwrap();
    assert_refused(
        Options::new().compile(g.finish()).unwrap().session().run(&ids),
        "index 3 is out of range for 3 entries",
    );
}
