//! What an error tells a program.

use std::error::Error as _;
use std::io;

use nervure::graph::{Builder, Constant, Saver};
use nervure::{DType, Dim, Error, ErrorKind, Model, Options, Tensor};
use nervure_tests::{CARTPOLE, noise, tensor};

fn port(error: &Error) -> (bool, usize, &str) {
    let port = error.port().unwrap_or_else(|| panic!("{error:?} has no port"));
    (port.is_input, port.position, port.name.as_deref().unwrap())
}

#[test]
fn an_error_has_its_port() {
    let (mut session, good) = (Model::load(CARTPOLE).unwrap().session(), noise(0, &[1, 4]));
    let errors = [
        session.run(noise(0, &[1, 5])).unwrap_err(),
        session.run(tensor(&[1, 4], &[0i64; 4])).unwrap_err(),
        session.run(()).unwrap_err(),
        session.run([("observation", &good); 2]).unwrap_err(),
    ];
    for error in errors {
        assert_eq!((port(&error), error.node()), ((true, 0, "observation"), None));
    }
    let error = session.run_into(&good, [("action", &mut [0i64; 2])]).unwrap_err();
    assert_eq!(port(&error), (false, 1, "action"));
}

#[test]
fn an_error_has_its_node() {
    let mut g = Builder::new("lookup");
    let [index, extra] = [("index", DType::I64), ("extra", DType::F32)]
        .map(|(name, dtype)| g.input(name, dtype, [Dim::named(name)]).unwrap());
    let entries = g.constant(None, tensor(&[2], &[7f32, 8.0]));
    let entry = g.gather(entries, index, 0).unwrap();
    let sum = g.add(entry, extra).unwrap();
    g.output("sum", sum).unwrap();
    let (gather, graph) = (g.uses(entry).producer().unwrap(), g.finish());
    let out_of_range = [tensor(&[2], &[0i64, 2]), noise(0, &[2])];

    let error =
        Options::new().compile(graph.clone()).unwrap().session().run(&out_of_range).unwrap_err();
    assert_eq!(Vec::from_iter(graph.operators_at(error.node().unwrap())), [gather]);

    // From a file: a step that fails, and sizes that a node refuses, both before a plan is made and after.
    let mut session = Model::load_bytes(Saver::new().to_bytes(&graph).unwrap()).unwrap().session();
    let unequal = [tensor(&[2], &[0i64, 1]), noise(0, &[3])];
    for (inputs, operator, index) in
        [(&unequal, "Add", 1), (&out_of_range, "Gather", 0), (&unequal, "Add", 1)]
    {
        let error = session.run(inputs).unwrap_err();
        let node = error.node().unwrap_or_else(|| panic!("{error:?} has no node"));
        assert_eq!(
            (error.kind(), node.operator(), node.file_nodes()[0].index),
            (ErrorKind::InvalidInput, operator, index)
        );
    }
}

#[test]
fn an_error_has_its_source() {
    let kind_of =
        |error: &Error| error.source().unwrap().downcast_ref::<io::Error>().unwrap().kind();
    let folder = tempfile::tempdir().unwrap();
    assert_eq!(
        kind_of(&Model::load(folder.path().join("absent.onnx")).unwrap_err()),
        io::ErrorKind::NotFound
    );

    let mut g = Builder::new("late");
    let maker = || Err::<Tensor, _>(io::Error::from(io::ErrorKind::TimedOut).into());
    let weights = g.constant("weights", Constant::deferred(DType::F32, &[2], maker).unwrap());
    g.output("copy", weights).unwrap();
    assert_eq!(kind_of(&Options::new().compile(g.finish()).unwrap_err()), io::ErrorKind::TimedOut);
}
