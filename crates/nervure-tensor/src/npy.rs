//! NumPy's `.npy` format: one array, as a header and then its elements.

mod header;
pub(crate) mod signature;
mod strings;

use std::io::{self, Read, Write};
use std::path::Path;

use self::header::Header;
use self::signature::Format;
use self::strings::Strings;
use crate::{DType, Error, Result, Tensor, TensorView, ensure, error};

impl Tensor {
    /// Reads a file that `numpy.save` wrote, in either axis order and either byte order.
    ///
    /// The array must hold bools, strings, or integers or floats of up to 64 bits.
    pub fn from_npy(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let bytes = std::fs::read(path).map_err(|cause| Error::reading(path, cause))?;
        Format::Npy
            .check(&bytes)
            .and_then(|()| decode(&bytes[..]))
            .map_err(|error| error.context(format_args!("can't read `{}`", path.display())))
    }
}

impl TensorView<'_> {
    /// Writes a file as `numpy.save` does. If it fails, a file already at `path` stays as it was.
    ///
    /// A type that NumPy lacks, such as `bf16`, is refused.
    pub fn to_npy(self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        crate::write_atomically(path, |sink| encode(self, sink))
            .map_err(|error| error.context(format_args!("can't write `{}`", path.display())))
    }
}

/// Reads one array, which must be all that `source` holds.
pub(crate) fn decode(mut source: impl Read) -> Result<Tensor> {
    let Header { dtype, shape, column_major, foreign_byte_order, strings } =
        Header::read(&mut source)?;
    let (unit, width) = strings.map_or((dtype.size(), 1), |strings| (strings.unit, strings.width));
    let needed = shape.elements().saturating_mul(unit * width);
    // Asking for one more byte reaches the end, which is where an archive tests its checksum.
    let mut stored = read_at_most(source, needed.saturating_add(1))?;
    let held = stored.len();
    ensure!(
        held >= needed,
        InvalidInput,
        "it is cut short: {dtype}{shape:?} needs {needed} bytes, but only {held} follow the header"
    );
    ensure!(held == needed, InvalidInput, "more data follows its {dtype}{shape:?} array");

    if foreign_byte_order {
        stored.chunks_exact_mut(unit).for_each(<[u8]>::reverse);
    }
    if let Some(strings) = strings {
        stored = bytemuck::cast_slice(&strings.decode(&stored, shape.elements())?).to_vec();
    }
    if dtype == DType::Bool {
        // NumPy takes any byte but 0 as true, and Rust takes only 1.
        stored.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
    }
    let mut tensor = Tensor::default();
    let elements = tensor.resize(dtype, &shape)?;
    if column_major {
        copy_to_row_major(&stored, elements, &shape, dtype.size());
    } else {
        elements.copy_from_slice(&stored);
    }
    Ok(tensor)
}

/// Writes one array.
pub(crate) fn encode(tensor: TensorView<'_>, mut sink: impl Write) -> Result<()> {
    let strings = tensor.as_slice().ok().map(Strings::encode);
    let (bytes, width) =
        strings.as_ref().map_or((tensor.as_bytes(), 0), |(bytes, width)| (bytes, *width));
    sink.write_all(&header::encode(tensor.dtype(), width, tensor.shape())?)
        .and_then(|()| sink.write_all(bytes))
        .map_err(crate::io_error)
}

/// Memory grows with the bytes that arrive, so a false `limit` from a header costs nothing.
fn read_at_most(source: impl Read, limit: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    match source.take(limit as u64).read_to_end(&mut bytes) {
        Ok(_) => Ok(bytes),
        Err(cause) if cause.kind() == io::ErrorKind::OutOfMemory => Err(error!(Limit, "{cause}")),
        Err(cause) => Err(error!(InvalidInput, "it is damaged: {cause}")),
    }
}

fn copy_to_row_major(column_major: &[u8], row_major: &mut [u8], shape: &[usize], size: usize) {
    for (position, element) in row_major.chunks_exact_mut(size).enumerate() {
        // The same coordinates, read as digits in the opposite order.
        let (mut rest, mut source) = (position, 0);
        for &dim in shape.iter().rev() {
            source = source * dim + rest % dim;
            rest /= dim;
        }
        element.copy_from_slice(&column_major[source * size..][..size]);
    }
}
