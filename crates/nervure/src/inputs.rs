//! The forms in which a caller gives inputs.

use nervure_dispatch::InputView;
use nervure_tensor::{error, join};

use crate::key::sealed::Address;
use crate::port::Ports;
use crate::state::State;
use crate::{Key, Result, Tensor, TensorView};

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
    use super::{Address, InputView};

    pub trait Value: Input {}

    pub trait Input {
        #[inline]
        fn key(&self) -> Option<Address<'_>> {
            None
        }

        fn input_view(&self) -> InputView<'_>;
    }

    pub trait Inputs {
        type Item: Input;

        fn items(&self) -> &[Self::Item];
    }
}

macro_rules! values {
    ($($type:ty),+) => {$(
        impl sealed::Value for $type {}

        impl sealed::Input for $type {
            #[inline]
            fn input_view(&self) -> InputView<'_> {
                InputView { dtype: self.dtype(), shape: self.shape(), bytes: self.as_bytes() }
            }
        }
    )+};
}

values!(Tensor, &Tensor, TensorView<'_>, &TensorView<'_>);

impl<K: Key, V: sealed::Value> sealed::Input for (K, V) {
    #[inline]
    fn key(&self) -> Option<Address<'_>> {
        let (key, _) = self;
        Some(key.address())
    }

    #[inline]
    fn input_view(&self) -> InputView<'_> {
        let (_, value) = self;
        value.input_view()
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

/// Finds each of a model's inputs in the caller's list.
#[derive(Debug)]
pub(crate) struct InputOrder {
    /// For each port, its place in that list.
    places: Vec<usize>,
    /// The port that feeds each input of the graph. Optional ones that are in use follow the other
    /// inputs, ahead of the variables.
    ports: Vec<usize>,
    /// Whether the last run may have used an optional input.
    is_overriding: bool,
}

impl InputOrder {
    const MISSING: usize = usize::MAX;

    pub fn new(ports: &Ports) -> Self {
        let places = vec![Self::MISSING; ports.all.len() + ports.optional.len()];
        let mut order =
            Self { ports: Vec::with_capacity(places.len()), places, is_overriding: false };
        order.ports.extend(0..ports.all.len());
        order
    }

    /// Checks that each input is given once or has a state. It returns the function from each input
    /// of the graph to its value, and the optional inputs that are in use.
    #[inline]
    pub fn arrange<'a, I: Inputs>(
        &'a mut self,
        ports: &Ports,
        inputs: &'a I,
        states: &'a mut [Option<State>],
    ) -> Result<(impl Fn(usize) -> InputView<'a> + Copy + use<'a, I>, &'a [usize])> {
        use sealed::Input as _;
        let (items, required, shown) = (inputs.items(), ports.all.len(), ports.shown().len());
        let was_overriding = std::mem::replace(&mut self.is_overriding, states.len() > required);
        if was_overriding {
            self.places.fill(Self::MISSING);
            self.list_ports(ports, &[]);
        }
        self.places[..required].fill(Self::MISSING);
        // Inputs with no key skip those that have a state, unless all are given.
        let skips =
            |port: usize| items.len() < shown && states.get(port).is_some_and(Option::is_some);
        for (item, (place, next)) in
            items.iter().zip((0..).filter(|&port| !skips(port)).enumerate())
        {
            let port = ports.position(item.key().unwrap_or(Address::Position(next)))?;
            self.is_overriding |= port >= required;
            if std::mem::replace(&mut self.places[port], place) != Self::MISSING {
                let port = ports.at(port);
                return Err(port.blame(error!(InvalidInput, "{port} is given twice")));
            }
        }
        if self.is_overriding {
            self.list_ports(ports, states);
        }
        let (places, used) = (&self.places[..], &self.ports[..]);
        let provided = move |port: usize| items.get(places[port]).map(|item| item.input_view());
        if items.len() < used.len() {
            fill_in(ports, used, &provided, states)?;
        }
        let states = &*states;
        let input = move |input: usize| {
            let port = used[input];
            provided(port)
                .unwrap_or_else(|| states[port].as_ref().expect("it was filled in").view())
        };
        Ok((input, &used[shown..][..used.len() - required]))
    }

    #[cold]
    fn list_ports(&mut self, ports: &Ports, states: &[Option<State>]) {
        let (shown, required) = (ports.shown().len(), ports.all.len());
        let is_used = |&port: &usize| {
            self.places[port] != Self::MISSING || states.get(port).is_some_and(Option::is_some)
        };
        let optional = (required..self.places.len()).filter(is_used);
        self.ports.clear();
        self.ports.extend((0..shown).chain(optional).chain(shown..required));
    }
}

/// Checks that each input that was left out has a state, and starts any state that has been reset.
fn fill_in<'a>(
    ports: &Ports,
    used: &[usize],
    provided: &dyn Fn(usize) -> Option<InputView<'a>>,
    states: &mut [Option<State>],
) -> Result<()> {
    let left_out =
        used.iter().filter(|&&port| provided(port).is_none()).map(|&port| ports.at(port));
    let missing = left_out.clone().filter(|port| states[port.position()].is_none());
    if let Some(first) = missing.clone().next() {
        let verb = if missing.clone().count() == 1 { "is" } else { "are" };
        return Err(first.blame(error!(InvalidInput, "{} {verb} missing", join(missing))));
    }
    for port in left_out {
        if let Some(state) = states[port.position()].as_mut().filter(|state| state.is_blank) {
            state.restart(port, &ports.all, provided).map_err(|error| port.blame(error))?;
        }
    }
    Ok(())
}
