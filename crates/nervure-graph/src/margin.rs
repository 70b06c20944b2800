//! Sizes that depend on data, in a plan that has room to spare.
//!
//! Such a plan gives each of those axes a capacity. A run uses a leading length of it, and the
//! margin beyond holds nothing of value. An operator that works along the axis says what the margin
//! must be filled with to make no difference.

use bevy_ecs::prelude::*;
use nervure_exec::Io;
use nervure_tensor::{Result, Shape};
use smallvec::SmallVec;

/// The axes of a tensor that have a margin, each with its length's position among the run's.
#[derive(Component, Clone, Debug, Default, PartialEq, Eq)]
pub struct Extents(pub SmallVec<[(usize, usize); 2]>);

impl Extents {
    /// The position of an axis's length, if it has a margin.
    pub fn of(&self, axis: usize) -> Option<usize> {
        self.0.iter().find(|&&(own, _)| own == axis).map(|&(_, length)| length)
    }

    /// The size in a run of an axis that has room for `capacity`.
    pub fn size(&self, io: &Io<'_>, axis: usize, capacity: usize) -> usize {
        self.of(axis).map_or(capacity, |length| io.length(length))
    }

    /// What gives a run's length of each of so many equal parts of an axis, if that has a margin.
    pub fn part(
        &self,
        axis: usize,
        parts: usize,
    ) -> Option<impl Fn(&Io<'_>) -> usize + Copy + use<>> {
        self.of(axis).map(|length| move |io: &Io<'_>| io.length(length) / parts)
    }

    /// The shape in a run of a tensor that has room for `capacity`.
    pub fn shape(&self, io: &Io<'_>, capacity: &[usize]) -> Result<Shape> {
        Shape::collect(capacity.iter().enumerate().map(|(axis, &own)| Ok(self.size(io, axis, own))))
    }
}

/// How an operator works along an input's axis that has a margin.
#[derive(Clone, Copy, Debug)]
pub struct Margin {
    /// What the margin must hold, unless anything will do.
    pub fill: Option<Fill>,
    /// How far into it the operator can see.
    pub reach: usize,
    /// The axis of the output that this one becomes, unless it is used up.
    pub axis: Option<usize>,
    /// The length must be this many times a unit, which may have to equal another axis's.
    pub multiple: usize,
    /// How the output's length follows from that unit.
    pub stretch: Stretch,
    /// Another input's position and axis, if that one's length is added to this one's instead.
    pub joined: Option<(usize, usize)>,
    /// The least unit that it takes, and the least length that it gives.
    pub least: usize,
    /// How many equal parts lie side by side here and in the output, such as heads or gates.
    /// The operator reads and writes them with a margin after each.
    pub parts: [usize; 2],
}

/// What a margin must hold.
#[derive(Clone, Copy, Debug)]
pub enum Fill {
    /// An infinity stands for a type's extreme.
    Number(f64),
    /// The one element of the input at this position, such as a zero point, or 0 if that is omitted.
    Input(usize),
}

impl Margin {
    /// It becomes `axis` or is used up, and all of its margin must hold `fill`.
    pub fn filled(fill: f64, axis: Option<usize>) -> Self {
        Self { fill: Some(Fill::Number(fill)), ..Self::unfilled(axis) }
    }

    /// It becomes `axis` or is used up, and its margin may hold anything.
    pub fn unfilled(axis: impl Into<Option<usize>>) -> Self {
        Self {
            fill: None,
            reach: usize::MAX,
            axis: axis.into(),
            multiple: 1,
            stretch: Stretch::NONE,
            joined: None,
            least: 0,
            parts: [1; 2],
        }
    }

    /// The same of an axis that has `given` parts, and becomes one that has `made` of that length.
    pub fn in_parts(self, given: usize, made: usize) -> Self {
        Self { multiple: given, stretch: Stretch::times(made), parts: [given, made], ..self }
    }
}

/// The function `(length * times + plus) / over`, rounded down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Stretch {
    pub times: i128,
    pub plus: i128,
    pub over: i128,
    /// From this length on the result is at least 1, as for a pool over a short axis.
    pub one_from: Option<usize>,
}

impl Stretch {
    /// Leaves a length as it is.
    pub const NONE: Self = Self { times: 1, plus: 0, over: 1, one_from: None };

    /// Multiplies a length.
    pub fn times(factor: usize) -> Self {
        Self { times: factor as i128, ..Self::NONE }
    }

    /// What a length becomes.
    pub fn apply(self, length: usize) -> usize {
        let least = self.one_from.is_some_and(|from| length >= from);
        ((length as i128 * self.times + self.plus) / self.over).max(least.into()) as usize
    }

    /// The least length that becomes at least `result`.
    pub fn least_for(self, result: usize) -> usize {
        let scaled = result as i128 * self.over - self.plus;
        let least =
            usize::try_from((scaled + self.times - 1).max(0) / self.times).unwrap_or(usize::MAX);
        self.one_from.filter(|_| result == 1).map_or(least, |from| least.min(from))
    }
}
