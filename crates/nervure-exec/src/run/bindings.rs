//! The caller's buffers, lent to a run without allocating.

use std::marker::PhantomData;

use crate::PortLayout;
use crate::run::io::Address;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Buffer {
    pub start: Address,
    pub len: usize,
}

/// Room for the addresses of a model's inputs and outputs, kept between runs.
#[derive(Debug)]
pub struct Bindings {
    inputs: Vec<Option<Buffer>>,
    outputs: Vec<Option<Buffer>>,
}

impl Bindings {
    /// Makes room for that many ports.
    pub fn new(inputs: usize, outputs: usize) -> Self {
        Self { inputs: vec![None; inputs], outputs: vec![None; outputs] }
    }

    /// Clears the bindings, so that a run's buffers can be bound.
    #[inline]
    pub fn bind(&mut self) -> Bound<'_> {
        self.inputs.fill(None);
        self.outputs.fill(None);
        Bound { inputs: &mut self.inputs, outputs: &mut self.outputs, borrows: PhantomData }
    }
}

/// Buffers borrowed for `'a`: inputs shared, and outputs exclusively.
#[derive(Debug)]
pub struct Bound<'a> {
    pub(crate) inputs: &'a mut [Option<Buffer>],
    pub(crate) outputs: &'a mut [Option<Buffer>],
    borrows: PhantomData<&'a mut [u8]>,
}

impl<'a> Bound<'a> {
    /// Binds an input.
    #[inline]
    pub fn set_input(&mut self, port: usize, bytes: &'a [u8]) {
        self.inputs[port] =
            Some(Buffer { start: Address(bytes.as_ptr().cast_mut()), len: bytes.len() });
    }

    /// Binds an output.
    #[inline]
    pub fn set_output(&mut self, port: usize, bytes: &'a mut [u8]) {
        self.outputs[port] = Some(Buffer { start: Address(bytes.as_mut_ptr()), len: bytes.len() });
    }

    /// Whether an input is bound.
    #[inline]
    pub fn has_input(&self, port: usize) -> bool {
        self.inputs[port].is_some()
    }

    /// Whether an output is bound.
    #[inline]
    pub fn has_output(&self, port: usize) -> bool {
        self.outputs[port].is_some()
    }

    /// Whether every port is bound, to exactly as many bytes as it has.
    #[inline]
    pub(crate) fn fits(&self, inputs: &[PortLayout], outputs: &[PortLayout], rows: usize) -> bool {
        let has_size = |(buffer, port): (&Option<Buffer>, &PortLayout)| {
            buffer.is_some_and(|buffer| buffer.len == port.bytes(rows))
        };
        let fit = |buffers: &[Option<Buffer>], ports: &[PortLayout]| {
            buffers.len() == ports.len() && buffers.iter().zip(ports).all(has_size)
        };
        fit(self.inputs, inputs) && fit(self.outputs, outputs)
    }
}
