//! A table from ids to integers.

use std::fmt;
use std::sync::{Arc, OnceLock};

use nervure_kernels::Isa;
use nervure_kernels::remap::{Lookup, MAX_PAIRS};
use nervure_tensor::{DType, Element, Result, Tensor, TensorView, bail, ensure, error};

use super::ids::Ids;

/// A table from integer ids to integers, which looks up many at once. Clones share it.
///
/// Ids are compared by value, whatever their types: `255u8` is `255i64`, and `u64::MAX` isn't -1.
#[derive(Clone)]
pub struct RemapTable {
    pairs: Arc<Pairs>,
    default: i64,
    /// The lookup structures, which are built on first use. The second is for id types that can
    /// match only some of the keys, because they read the top bit differently.
    lookups: Arc<[OnceLock<Result<Lookup>>; 2]>,
}

struct Pairs {
    /// Each key's 64 bits with its value, sorted.
    sorted: Vec<(i64, i64)>,
    /// Whether a set top bit means 2⁶³ rather than a sign.
    is_unsigned: bool,
}

impl RemapTable {
    /// A table of `(key, value)` pairs, whose default is 0. A key may be repeated with one value.
    pub fn new<K: Element + Into<i128>>(pairs: impl IntoIterator<Item = (K, i64)>) -> Result<Self> {
        let bounded = pairs.into_iter().take(MAX_PAIRS + 1);
        let mut sorted: Vec<_> = bounded.map(|(key, value)| (key.into() as i64, value)).collect();
        ensure!(
            sorted.len() <= MAX_PAIRS,
            Limit,
            "a table has more than the limit of {MAX_PAIRS} pairs"
        );
        sorted.sort_unstable();
        sorted.dedup();
        let is_unsigned = K::DTYPE == DType::U64;
        if let Some(&[(bits, a), (_, b)]) = sorted.array_windows().find(|[(a, _), (b, _)]| a == b) {
            let key = if is_unsigned { i128::from(bits.cast_unsigned()) } else { bits.into() };
            bail!(InvalidInput, "key {key} is given both {a} and {b}");
        }
        Ok(Self {
            pairs: Arc::new(Pairs { sorted, is_unsigned }),
            default: 0,
            lookups: Arc::default(),
        })
    }

    /// The same pairs, with `default` for absent keys.
    #[must_use]
    pub fn with_default(self, default: i64) -> Self {
        Self { default, lookups: Arc::default(), ..self }
    }

    /// What an absent key gives.
    pub fn default_value(&self) -> i64 {
        self.default
    }

    /// The number of keys.
    pub fn len(&self) -> usize {
        self.pairs.sorted.len()
    }

    /// Whether it has no keys.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The value stored for one key. For many keys, [`Self::remap_into`] is far faster.
    pub fn get<K: Element + Into<i128>>(&self, key: K) -> Option<i64> {
        let pairs = self.pairs_for(K::DTYPE);
        let (_, value) =
            pairs[pairs.binary_search_by_key(&(key.into() as i64), |&(key, _)| key).ok()?];
        Some(value)
    }

    /// Looks up a 1-D tensor of ids, or one column of a 2-D one, and gives an `i64` tensor `[n, 1]`.
    /// A negative column counts from the end.
    pub fn remap<'a>(&self, ids: impl Into<TensorView<'a>>, column: Option<i64>) -> Result<Tensor> {
        let ids = ids.into();
        let (shape, size) = (ids.shape(), ids.dtype().size());
        let columns = shape.get(1).copied();
        let start = chosen_column(shape.len(), columns, column)
            .map_err(|error| error!(InvalidInput, "{error}"))?;
        let reader = Ids::new(ids.dtype(), shape[0], columns.unwrap_or(1))
            .map_err(|error| error!(InvalidInput, "{error}"))?;
        let mut values = Tensor::zeros(DType::I64, &[shape[0], 1])?;
        let bytes = ids.as_bytes().get(start * size..).unwrap_or_default();
        reader.remap(Isa::best(), self.lookup(ids.dtype())?, bytes, values.as_mut_slice()?);
        Ok(values)
    }

    /// Looks up each id into a slice of the same length. After its first call it allocates nothing.
    pub fn remap_into<K: Element + Into<i128>>(&self, ids: &[K], values: &mut [i64]) -> Result<()> {
        let (count, room) = (ids.len(), values.len());
        ensure!(count == room, InvalidInput, "there are {count} ids, but room for {room} values");
        let lookup = self.lookup(K::DTYPE)?;
        Ids::new(K::DTYPE, count, 1)?.remap(Isa::best(), lookup, bytemuck::cast_slice(ids), values);
        Ok(())
    }

    /// The pairs that ids of a type can match, with each key as its 64 bits.
    #[doc(hidden)]
    pub fn pairs_for(&self, ids: DType) -> &[(i64, i64)] {
        let Pairs { sorted, is_unsigned } = &*self.pairs;
        let reads_alike = *is_unsigned == (ids == DType::U64);
        if reads_alike { sorted } else { &sorted[sorted.partition_point(|&(key, _)| key < 0)..] }
    }

    /// The table laid out for ids of a type. It is made once.
    #[doc(hidden)]
    pub fn lookup(&self, ids: DType) -> Result<&Lookup> {
        let pairs = self.pairs_for(ids);
        let slot = &self.lookups[usize::from(pairs.len() < self.len())];
        slot.get_or_init(|| Lookup::new(pairs, self.default)).as_ref().map_err(Clone::clone)
    }

    /// The table that does what this one does, and then what `next` does.
    #[must_use]
    pub fn then(&self, next: &Self) -> Self {
        let through = |value: i64| next.get(value).unwrap_or(next.default);
        let sorted = self.pairs.sorted.iter().map(|&(key, value)| (key, through(value))).collect();
        let pairs = Arc::new(Pairs { sorted, is_unsigned: self.pairs.is_unsigned });
        Self { pairs, default: through(self.default), lookups: Arc::default() }
    }
}

/// The column that is read from ids with `rank` axes. It is 0 while `columns` isn't known.
pub(super) fn chosen_column(
    rank: usize,
    columns: Option<usize>,
    column: Option<i64>,
) -> Result<usize> {
    match (rank, column, columns) {
        (1, None, _) | (2, Some(_), None) => Ok(0),
        (1, Some(column), _) => {
            bail!(InvalidModel, "column {column} is chosen, but the ids have one axis")
        }
        (2, None, _) => bail!(InvalidModel, "the ids have two axes, so a column must be chosen"),
        (2, Some(column), Some(columns)) => crate::rules::axis(column, columns).map_err(|_| {
            error!(InvalidModel, "there is no column {column}: the ids have {columns}")
        }),
        _ => bail!(InvalidModel, "the ids must have one or two axes, not {rank}"),
    }
}

/// Tables are equal if they share their pairs and have the same default.
impl PartialEq for RemapTable {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.pairs, &other.pairs) && self.default == other.default
    }
}

impl fmt::Debug for RemapTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RemapTable({} keys, else {})", self.len(), self.default)
    }
}
