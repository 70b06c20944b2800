//! A run's inputs: read from files, or made up.

use std::path::{Path, PathBuf};

use nervure::{DType, Dim, Element, Escaped, Model, Port, Result, Tensor, bf16, f16, npz};

use crate::command::tell;

#[derive(clap::Args)]
pub struct Feed {
    /// Take the inputs from a NumPy archive, whose keys are their names
    #[arg(long, value_name = "IN.npz", conflicts_with_all = ["input", "rows"])]
    inputs: Option<PathBuf>,
    /// Take one input from a NumPy array. A model's only input needs no name
    #[arg(long, value_name = "NAME=FILE.npy", conflicts_with = "rows")]
    input: Vec<String>,
    /// The size of each made-up input's first open axis [default: 1]
    #[arg(long, value_name = "N")]
    rows: Option<usize>,
}

impl Feed {
    pub fn gather(&self, model: &Model, seed: u64) -> Result<Vec<(Port, Tensor)>> {
        if self.is_made_up() && !model.inputs().is_empty() {
            tell(format_args!("note: no inputs were given, so they are made up from seed {seed}"));
        }
        self.gather_sized(model, seed, |_, _| None)
    }

    /// As [`Self::gather`], where `size` may choose the size of a made-up input's open axis.
    pub fn gather_sized(
        &self,
        model: &Model,
        seed: u64,
        size: impl Fn(&Port, usize) -> Option<usize>,
    ) -> Result<Vec<(Port, Tensor)>> {
        let given = match (&self.inputs, &self.input[..]) {
            (Some(archive), _) => {
                let keyed = |(name, tensor)| Ok((model.input(name)?.clone(), tensor));
                npz::read(archive)?.into_iter().map(keyed).collect::<Result<Vec<_>>>()?
            }
            (None, []) => {
                self.rows.map_or(Ok(()), |rows| ensure_takes(model, rows))?;
                return made_up(model, self.rows.unwrap_or(1), size, seed);
            }
            (None, arguments) => {
                let read = |argument: &String| {
                    let (port, path) = port_and_path(model, argument)?;
                    Ok((port.clone(), Tensor::from_npy(path)?))
                };
                arguments.iter().map(read).collect::<Result<_>>()?
            }
        };
        let narrow = |(port, tensor)| narrowed(&port, tensor).map(|tensor| (port, tensor));
        given.into_iter().map(narrow).collect()
    }

    pub fn is_made_up(&self) -> bool {
        self.inputs.is_none() && self.input.is_empty()
    }

    /// The files that it reads.
    pub fn files<'a>(&'a self, model: &'a Model) -> impl Iterator<Item = &'a Path> {
        let arrays = self.input.iter().filter_map(|argument| port_and_path(model, argument).ok());
        self.inputs.as_deref().into_iter().chain(arrays.map(|(_, path)| path))
    }
}

/// Refuses `--rows` if the model has no open axis, unless its inputs have that many rows anyway.
fn ensure_takes(model: &Model, rows: usize) -> Result<()> {
    let shapes = || model.inputs().iter().map(Port::shape);
    let is_open =
        shapes().any(|dims| dims.is_none_or(|dims| dims.iter().any(|dim| dim.known().is_none())));
    let first_size = |dims: Option<&[Dim]>| dims?.first()?.known();
    match model.inputs().iter().find(|port| first_size(port.shape()).unwrap_or(1) != rows) {
        Some(port) if !is_open => {
            let sizes = Vec::from_iter(port.shape().into_iter().flatten().filter_map(Dim::known));
            refuse!(
                "--rows {rows} needs an open axis, but the model has none: {port} has shape {sizes:?}"
            )
        }
        None if model.inputs().is_empty() && rows != 1 => {
            refuse!("--rows {rows} needs an input, but the model has none")
        }
        _ => Ok(()),
    }
}

fn port_and_path<'a>(model: &'a Model, argument: &'a str) -> Result<(&'a Port, &'a Path)> {
    // A name or a path may hold an equals sign too.
    let mut cuts =
        argument.match_indices('=').map(|(at, _)| (&argument[..at], &argument[at + 1..]));
    let named = cuts.clone().find(|(name, _)| model.input(name).is_ok());
    let (port, path) = match (named, cuts.next(), model.inputs()) {
        (Some((name, path)), ..) => (model.input(name)?, path),
        (None, _, [only]) if Path::new(argument).exists() => (only, argument),
        (None, Some((name, path)), _) => (model.input(name)?, path),
        (None, None, [only]) => (only, argument),
        (None, None, _) => refuse!("say which input `{argument}` is, as NAME=FILE.npy"),
    };
    Ok((port, Path::new(path)))
}

/// Rounds `f64` to `f32` if the port needs that, since `f64` is NumPy's default.
fn narrowed(port: &Port, tensor: Tensor) -> Result<Tensor> {
    if (tensor.dtype(), port.dtype()) != (DType::F64, Some(DType::F32)) {
        return Ok(tensor);
    }
    let wide = tensor.as_slice::<f64>()?;
    if let Some(value) =
        wide.iter().find(|&&value| value.is_finite() && (value as f32).is_infinite())
    {
        refuse!("{port} needs f32, and {value:e} is too large for that");
    }
    tell(format_args!("note: {port} was given as f64, and is rounded to f32"));
    Tensor::from_vec(tensor.shape(), wide.iter().map(|&value| value as f32).collect())
}

fn made_up(
    model: &Model,
    rows: usize,
    chosen: impl Fn(&Port, usize) -> Option<usize>,
    seed: u64,
) -> Result<Vec<(Port, Tensor)>> {
    let mut random = fastrand::Rng::with_seed(seed);
    let input = |port: &Port| {
        let (Some(dtype), Some(dims)) = (port.dtype(), port.shape()) else {
            let name = Escaped(port.name().unwrap_or_default());
            refuse!("{port} has no shape: give it with --input {name}=FILE.npy");
        };
        let mut open = std::iter::once(rows);
        let size = |(axis, dim): (usize, &Dim)| {
            dim.known().or_else(|| chosen(port, axis).or(open.next())).unwrap_or(1)
        };
        let mut tensor =
            Tensor::zeros(dtype, &dims.iter().enumerate().map(size).collect::<Vec<_>>())?;
        match dtype {
            DType::F32 => fill(&mut tensor, || random.f32())?,
            DType::F64 => fill(&mut tensor, || random.f64())?,
            DType::F16 => fill(&mut tensor, || f16::from_f32(random.f32()))?,
            DType::BF16 => fill(&mut tensor, || bf16::from_f32(random.f32()))?,
            DType::Bool => fill(&mut tensor, || random.bool())?,
            DType::U8 => fill(&mut tensor, || random.u8(..))?,
            DType::I8 => fill(&mut tensor, || random.i8(..))?,
            // Wider integers are mostly indices, and 0 is the one that is always in range.
            _ => {}
        }
        Ok((port.clone(), tensor))
    };
    model.inputs().iter().map(input).collect()
}

fn fill<T: Element>(tensor: &mut Tensor, draw: impl FnMut() -> T) -> Result<()> {
    tensor.as_mut_slice()?.fill_with(draw);
    Ok(())
}
