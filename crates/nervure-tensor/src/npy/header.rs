//! The header of an `.npy` file: a magic string, a version, a length and a Python dictionary.
//!
//! We parse it ourselves. `npyz` allocates whatever header length a file claims, overflows on a huge
//! shape, and needs a C compiler for its Python parser.

use std::io::Read;

use super::read_at_most;
use super::signature::NPY_MAGIC;
use super::strings::Strings;
use crate::{DType, Result, Shape, bail, ensure, error};

/// The types of number that NumPy shares with us.
const TYPES: [DType; 12] = {
    use DType::*;
    [Bool, F16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64]
};

/// The marks that start a type string, for this machine's byte order and for the other.
const NATIVE_ORDER: char = if cfg!(target_endian = "little") { '<' } else { '>' };
const FOREIGN_ORDER: char = if cfg!(target_endian = "little") { '>' } else { '<' };

/// How the bytes after a header are to be read.
pub(super) struct Header {
    pub dtype: DType,
    pub shape: Shape,
    /// The first axis varies fastest, as in Fortran.
    pub column_major: bool,
    pub foreign_byte_order: bool,
    pub strings: Option<Strings>,
}

impl Header {
    /// Reads a header of any format version, and leaves `source` at the first element.
    pub fn read(source: &mut impl Read) -> Result<Self> {
        let mut next = |count: usize| -> Result<Vec<u8>> {
            let bytes = read_at_most(&mut *source, count)?;
            ensure!(bytes.len() == count, InvalidInput, "it is cut short inside its header");
            Ok(bytes)
        };
        ensure!(next(NPY_MAGIC.len())? == NPY_MAGIC, InvalidInput, "it isn't a NumPy array");
        let length_bytes = match next(2)?[..] {
            [1, 0] => next(2)?,
            [2 | 3, 0] => next(4)?,
            ref version => bail!(Unsupported, "its format version, {version:?}, isn't supported"),
        };
        let length = length_bytes.iter().rfold(0, |high, &low| high << 8 | usize::from(low));
        Self::parse(&String::from_utf8_lossy(&next(length)?))
    }

    /// Parses text such as `{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }`.
    fn parse(dictionary: &str) -> Result<Self> {
        let compact: String = dictionary.replace('"', "'").split_whitespace().collect();
        let invalid = |key| error!(InvalidInput, "its header has no valid `{key}`");
        let between = |opening, closing: &[char]| {
            let (_, rest) = compact.split_once(opening)?;
            rest.split_once(closing).map(|(inner, _)| inner)
        };

        ensure!(!compact.contains("'descr':["), Unsupported, "structured arrays aren't supported");
        let descr = between("'descr':'", &['\'']).ok_or_else(|| invalid("descr"))?;
        let column_major = match between("'fortran_order':", &[',', '}']) {
            Some("True") => true,
            Some("False") => false,
            _ => return Err(invalid("fortran_order")),
        };
        let dims =
            between("'shape':(", &[')']).and_then(parse_dims).ok_or_else(|| invalid("shape"))?;

        let code = descr.strip_prefix(['<', '>', '|', '=']).unwrap_or(descr);
        let strings = strings_of(code);
        Ok(Self {
            dtype: if strings.is_some() { DType::Text } else { dtype_of(code, descr)? },
            strings,
            shape: Shape::new(&dims)?,
            column_major,
            foreign_byte_order: descr.starts_with(FOREIGN_ORDER),
        })
    }
}

fn parse_dims(list: &str) -> Option<Vec<usize>> {
    // Python 2 ended its long integers with an `L`.
    list.split_terminator(',').map(|dim| dim.trim_end_matches('L').parse().ok()).collect()
}

fn strings_of(code: &str) -> Option<Strings> {
    let (kind, width) = code.split_at_checked(1)?;
    let unit = match kind {
        "U" => 4,
        "S" => 1,
        _ => return None,
    };
    Some(Strings { unit, width: width.parse::<u16>().ok().filter(|&width| width > 0)?.into() })
}

/// NumPy's code for one of [`TYPES`], without the byte order: a letter for its kind, and its size.
fn type_code(dtype: DType) -> String {
    format!("{}{}", &dtype.to_string()[..1], dtype.size())
}

fn dtype_of(code: &str, descr: &str) -> Result<DType> {
    if let Some(dtype) = TYPES.into_iter().find(|&dtype| type_code(dtype) == code) {
        return Ok(dtype);
    }
    let kind = match code.chars().next() {
        Some('O') => "object",

        Some('c') => "complex",
        Some('M' | 'm') => "time",
        _ => bail!(Unsupported, "arrays of type `{descr}` aren't supported"),
    };
    bail!(Unsupported, "{kind} arrays (`{descr}`) aren't supported: save numbers, bools or `str`")
}

/// The version 1.0 header for row-major elements in this machine's byte order.
pub(super) fn encode(dtype: DType, string_width: usize, shape: &[usize]) -> Result<Vec<u8>> {
    const VERSION: [u8; 2] = [1, 0];
    const BEFORE_DICTIONARY: usize = NPY_MAGIC.len() + VERSION.len() + size_of::<u16>();
    const ELEMENT_ALIGNMENT: usize = 64;

    let code = match dtype {
        DType::Text => format!("U{string_width}"),
        _ if TYPES.contains(&dtype) => type_code(dtype),
        _ => bail!(Unsupported, "NumPy has no {dtype} type"),
    };
    let dims: String = shape.iter().map(|dim| format!("{dim},")).collect();
    let dictionary =
        format!("{{'descr': '{NATIVE_ORDER}{code}', 'fortran_order': False, 'shape': ({dims})}}");
    let end = (BEFORE_DICTIONARY + dictionary.len() + 1).next_multiple_of(ELEMENT_ALIGNMENT);
    let padded = format!("{dictionary:width$}\n", width = end - BEFORE_DICTIONARY - 1);
    let length = u16::try_from(padded.len()).expect("a shape has few axes");
    Ok([NPY_MAGIC, &VERSION, &length.to_le_bytes(), padded.as_bytes()].concat())
}
