//! A run's sizes that depend on data, and how they follow from each other.

use nervure_graph::{Dim, Stretch};

/// A length that must equal another is worked out before each run, in at most this many steps.
const MOST_TERMS: usize = 256;

/// How far capacities may be raised, one at a time, until tied ones agree.
const MOST_RAISES: usize = 4096;

/// Where a length comes from. Lengths go by their positions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Input { port: usize, axis: usize },
    Stretched(usize, Stretch),
    Sum(usize, usize),
}

struct Length {
    origin: Origin,
    /// What it is in the run that is being planned.
    size: usize,
    least: usize,
    /// The first length that it must equal, which may be itself.
    name: usize,
    terms: usize,
}

/// Those that inputs give come first, and each other one after those that it follows from.
#[derive(Default)]
pub struct Lengths(Vec<Length>);

impl Origin {
    fn size(self, input: impl Fn(usize, usize) -> usize, other: impl Fn(usize) -> usize) -> usize {
        match self {
            Self::Input { port, axis } => input(port, axis),
            Self::Stretched(source, stretch) => stretch.apply(other(source)),
            Self::Sum(first, second) => other(first).saturating_add(other(second)),
        }
    }
}

impl Lengths {
    /// The lengths of some axes, each after its port.
    pub fn of_inputs(axes: &[(usize, usize)], size: impl Fn(usize, usize) -> usize) -> Self {
        let length = |(name, &(port, axis))| {
            let origin = Origin::Input { port, axis };
            Length { origin, size: size(port, axis), least: 0, name, terms: 1 }
        };
        Self(axes.iter().enumerate().map(length).collect())
    }

    /// The position of a length that follows from others.
    pub fn derived(&mut self, origin: Origin) -> usize {
        let terms = |source: usize| self.0[source].terms;
        let terms = match origin {
            Origin::Stretched(source, Stretch::NONE) => return source,
            Origin::Stretched(source, _) => terms(source) + 1,
            Origin::Sum(first, second) => (terms(first) + terms(second)).min(MOST_TERMS) + 1,
            Origin::Input { .. } => unreachable!("those come first"),
        };
        if let Origin::Stretched(source, stretch) = origin {
            self.require(source, stretch.least_for(0));
        }
        let named = |origin| match origin {
            Origin::Stretched(source, stretch) => Origin::Stretched(self.name(source), stretch),
            other => other,
        };
        self.0.iter().position(|own| named(own.origin) == named(origin)).unwrap_or_else(|| {
            let (size, name) = (origin.size(|_, _| 0, |own| self.size(own)), self.0.len());
            self.0.push(Length { origin, size, least: 0, name, terms });
            name
        })
    }

    /// Has a length be a multiple of a unit in every run, if it is in this one. Gives the unit, and
    /// the length as it follows from that.
    pub fn divided(&mut self, length: usize, multiple: usize) -> Option<[usize; 2]> {
        let over = Stretch { over: multiple as i128, ..Stretch::NONE };
        let unit = self.derived(Origin::Stretched(length, over));
        let whole = self.derived(Origin::Stretched(unit, Stretch::times(multiple)));
        self.tie(length, whole);
        // Room beside a unit of 1 would double the work, as of a depthwise convolution.
        let is_worthwhile = multiple == 1 || self.size(unit) > 1;
        (self.name(length) == self.name(whole) && is_worthwhile).then_some([unit, whole])
    }

    /// A length in the run that is being planned.
    pub fn size(&self, length: usize) -> usize {
        self.0[length].size
    }

    /// What a derived length would be, if others were as `size` says.
    pub fn size_from(&self, length: usize, size: impl Fn(usize) -> usize) -> usize {
        self.0[length].origin.size(|_, _| self.size(length), |own| size(self.name(own)))
    }

    /// The length that stands for all those that are tied to this one.
    pub fn name(&self, length: usize) -> usize {
        self.0[length].name
    }

    /// A length in types.
    pub fn dim(&self, length: usize) -> Dim {
        Dim::named(self.name(length).to_string())
    }

    /// The length of which a size is a multiple, and that multiple.
    pub fn in_dim(dim: &Dim) -> Option<(usize, usize)> {
        let Dim::Named { name, factor, .. } = dim else { return None };
        Some((name.parse().ok()?, *factor))
    }

    /// Has two lengths be equal in every run, if they are in this one. Says whether that is news.
    pub fn tie(&mut self, a: usize, b: usize) -> bool {
        let (kept, lost) = (self.name(a).min(self.name(b)), self.name(a).max(self.name(b)));
        let is_simple = self.0[kept].terms.max(self.0[lost].terms) <= MOST_TERMS;
        if kept == lost || !is_simple || self.size(a) != self.size(b) {
            return false;
        }
        self.0.iter_mut().filter(|own| own.name == lost).for_each(|own| own.name = kept);
        true
    }

    /// Rules out runs in which a length is less than this.
    pub fn require(&mut self, mut length: usize, mut least: usize) {
        while least > self.0[length].least {
            self.0[length].least = least;
            (length, least) = match self.0[length].origin {
                Origin::Input { .. } => return,
                Origin::Stretched(source, stretch) => (source, stretch.least_for(least)),
                Origin::Sum(first, _) => (first, least),
            };
        }
    }

    /// An input's length that one follows from.
    pub fn root(&self, mut length: usize) -> usize {
        while let Origin::Stretched(source, _) | Origin::Sum(source, _) = self.0[length].origin {
            length = source;
        }
        length
    }

    /// Room for each length. It is enough more that one which creeps up seldom needs a new plan.
    /// The error is a length for which no room agrees with its ties.
    pub fn capacities(&self) -> Result<Vec<usize>, usize> {
        let mut room = Vec::from_iter(self.0.iter().map(|own| own.size + own.size / 8 + 1));
        let mut short = 0;
        for _ in 0..MOST_RAISES {
            for (position, own) in self.0.iter().enumerate() {
                room[position] = own.origin.size(|_, _| room[position], |source| room[source]);
            }
            let mut pairs = self.0.iter().enumerate().map(|(position, own)| [position, own.name]);
            let Some([a, b]) = pairs.find(|&[a, b]| room[a] != room[b]) else { return Ok(room) };
            let (lesser, greater) = if room[a] < room[b] { (a, b) } else { (b, a) };
            short = self.root(lesser);
            room[short] = if short == lesser { room[greater] } else { room[short] + 1 };
        }
        Err(short)
    }

    /// Whether a run is long enough and keeps the ties. `input` gives the size of a port's axis.
    pub fn admit(&self, input: &impl Fn(usize, usize) -> usize) -> bool {
        self.0.iter().enumerate().all(|(position, own)| {
            let is_long_enough = match own.origin {
                Origin::Input { port, axis } => input(port, axis) >= own.least,
                _ => true,
            };
            let size = |length| self.in_run(length, input);
            is_long_enough && (own.name == position || size(position) == size(own.name))
        })
    }

    fn in_run(&self, length: usize, input: &impl Fn(usize, usize) -> usize) -> usize {
        self.0[length].origin.size(input, |source| self.in_run(source, input))
    }

    /// Works out all of a run's lengths.
    pub fn measure(&self, input: impl Fn(usize, usize) -> usize, sizes: &mut Vec<usize>) {
        sizes.clear();
        for own in &self.0 {
            sizes.push(own.origin.size(&input, |source| sizes[source]));
        }
    }
}
