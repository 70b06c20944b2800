//! The forms in which a caller gives inputs.

use nervure_compile::Given;
use nervure_tensor::{bail, ensure, join};

use crate::key::sealed::Address;
use crate::port::Ports;
use crate::state::State;
use crate::{Key, Port, Result, Tensor, TensorView};

/// One input: a [`Tensor`] or a [`TensorView`], alone or in a pair after its [`Key`].
pub trait Input: sealed::Input {}

impl<T: sealed::Input> Input for T {}

/// All of a run's inputs: one [`Input`], or an array, a slice or a `Vec` of them, or `()` for none.
///
/// Those with no key go by position. Their elements are borrowed, never copied.
///
/// ```
/// # use nervure::{Model, Tensor};
/// # let model = Model::load(concat!(env!("CARGO_MANIFEST_DIR"), "/../../assets/cartpole.onnx"))?;
/// # let mut session = model.session();
/// let state = Tensor::from_slice(&[1, 4], &[0.0f32; 4])?;
/// session.run(&state)?;
/// session.run([&state])?;
/// session.run([("observation", &state)])?;
/// session.run([(model.input("observation")?, state.view())])?;
/// # Ok::<(), nervure::Error>(())
/// ```
pub trait Inputs: sealed::Inputs {}

impl<T: sealed::Inputs> Inputs for T {}

mod sealed {
    use super::{Address, Given};

    pub trait Value {
        fn given(&self) -> Given<'_>;
    }

    pub trait Input {
        fn parts(&self) -> (Option<Address<'_>>, Given<'_>);
    }

    pub trait Inputs {
        type Item: Input;

        fn items(&self) -> &[Self::Item];
    }
}

macro_rules! values {
    ($($type:ty),+) => {$(
        impl sealed::Value for $type {
            #[inline]
            fn given(&self) -> Given<'_> {
                Given { dtype: self.dtype(), shape: self.shape(), bytes: self.as_bytes() }
            }
        }

        impl sealed::Input for $type {
            #[inline]
            fn parts(&self) -> (Option<Address<'_>>, Given<'_>) {
                (None, sealed::Value::given(self))
            }
        }
    )+};
}

values!(Tensor, &Tensor, TensorView<'_>, &TensorView<'_>);

impl<K: Key, V: sealed::Value> sealed::Input for (K, V) {
    #[inline]
    fn parts(&self) -> (Option<Address<'_>>, Given<'_>) {
        (Some(self.0.address()), self.1.given())
    }
}

impl<T: sealed::Input> sealed::Inputs for T {
    type Item = T;

    #[inline]
    fn items(&self) -> &[T] {
        std::slice::from_ref(self)
    }
}

impl sealed::Inputs for () {
    type Item = Tensor;

    fn items(&self) -> &[Tensor] {
        &[]
    }
}

macro_rules! lists {
    ($([$($size:tt)*] $type:ty),+) => {$(
        impl<T: sealed::Input, $($size)*> sealed::Inputs for $type {
            type Item = T;

            #[inline]
            fn items(&self) -> &[T] {
                &self[..]
            }
        }
    )+};
}

lists!([const N: usize] [T; N], [const N: usize] &[T; N], [] &[T], [] Vec<T>, [] &Vec<T>);

/// For each of a model's inputs, its place in the caller's list.
#[derive(Debug)]
pub(crate) struct Order(Vec<usize>);

impl Order {
    const MISSING: usize = usize::MAX;

    pub fn new(ports: &Ports) -> Self {
        Self(vec![Self::MISSING; ports.all.len()])
    }

    /// Checks that each input is given once or has a state, and returns the function from a port to
    /// its input.
    #[inline]
    pub fn arrange<'a, I: Inputs>(
        &'a mut self,
        ports: &Ports,
        inputs: &'a I,
        states: &'a mut [Option<State>],
    ) -> Result<impl Fn(usize) -> Given<'a> + Copy + use<'a, I>> {
        use sealed::Input as _;
        let items = inputs.items();
        self.0.fill(Self::MISSING);
        // Inputs with no key skip those that have a state, unless all are given.
        let skips = |port: usize| {
            items.len() < ports.shown().len() && states.get(port).is_some_and(Option::is_some)
        };
        for (item, (place, next)) in
            items.iter().zip((0..).filter(|&port| !skips(port)).enumerate())
        {
            let port = ports.position(item.parts().0.unwrap_or(Address::Position(next)))?;
            let is_new = std::mem::replace(&mut self.0[port], place) == Self::MISSING;
            ensure!(is_new, InvalidInput, "{} is given twice", ports.all[port]);
        }
        let places = &self.0[..];
        let given = move |port: usize| items.get(places[port]).map(|item| item.parts().1);
        if items.len() < places.len() {
            fill_in(&ports.all, &given, states)?;
        }
        let states = &*states;
        Ok(move |port: usize| {
            given(port).unwrap_or_else(|| {
                Given::from(&states[port].as_ref().expect("it was filled in").value)
            })
        })
    }
}

/// Readies the state of each input that isn't given.
fn fill_in<'a>(
    ports: &[Port],
    given: &dyn Fn(usize) -> Option<Given<'a>>,
    states: &mut [Option<State>],
) -> Result<()> {
    let left_out = ports.iter().filter(|port| given(port.position()).is_none());
    let missing = left_out.clone().filter(|port| states[port.position()].is_none());
    match missing.clone().count() {
        0 => {}
        1 => bail!(InvalidInput, "{} is missing", join(missing)),
        _ => bail!(InvalidInput, "{} are missing", join(missing)),
    }
    for port in left_out {
        if let Some(state) = states[port.position()].as_mut().filter(|state| state.is_blank) {
            state.restart(port, ports, given)?;
        }
    }
    Ok(())
}
