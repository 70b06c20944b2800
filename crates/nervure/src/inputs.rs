//! The forms in which a caller gives inputs.

use nervure_compile::Given;
use nervure_tensor::ensure;

use crate::key::sealed::Address;
use crate::port::Ports;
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

    /// Checks that each input is given once, and returns the function from a port to its input.
    #[inline]
    pub fn arrange<'a, I: Inputs>(
        &'a mut self,
        ports: &Ports,
        inputs: &'a I,
    ) -> Result<impl Fn(usize) -> Given<'a> + Copy + use<'a, I>> {
        use sealed::Input as _;
        let items = inputs.items();
        self.0.fill(Self::MISSING);
        for (place, item) in items.iter().enumerate() {
            let port = ports.position(item.parts().0.unwrap_or(Address::Position(place)))?;
            let is_new = std::mem::replace(&mut self.0[port], place) == Self::MISSING;
            ensure!(is_new, InvalidInput, "{} is given twice", ports.all[port]);
        }
        if items.len() < self.0.len() {
            let missing = ports.all.iter().filter(|port| self.0[port.position()] == Self::MISSING);
            let verb = if items.len() + 1 == self.0.len() { "is" } else { "are" };
            nervure_tensor::bail!(InvalidInput, "{} {verb} missing", nervure_tensor::join(missing));
        }
        let places = &self.0[..];
        Ok(move |port: usize| items[places[port]].parts().1)
    }
}
