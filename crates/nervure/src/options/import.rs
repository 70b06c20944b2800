//! Choosing a file's importer.

// A build with no importer can still compile what a builder makes.
#![cfg_attr(not(all(feature = "onnx", feature = "tflite")), allow(unused))]

use std::fs::File;
use std::io::Read;
use std::path::Path;

use nervure_tensor::{ensure, error, in_default_float_mode, io_error, opening_error};

use super::{Options, Threads};
use crate::Result;
use crate::graph::{Graph, Registry};

/// How many of a file's first bytes tell its format.
const IDENTIFIED_WITHIN: u64 = 8;

/// Whether a file has the identifier of TFLite, or of Circle, which extends it. ONNX has none.
fn is_tflite(start: &[u8]) -> bool {
    matches!(start.get(4..8), Some(b"TFL3" | b"CIR0"))
}

pub(crate) fn external_files(bytes: &[u8]) -> Vec<String> {
    #[cfg(feature = "onnx")]
    if !is_tflite(bytes) {
        return nervure_onnx::external_files(bytes);
    }
    Vec::new()
}

impl Options {
    pub(super) fn import_file(&self, path: &Path) -> Result<Graph> {
        let file = File::open(path).map_err(|cause| opening_error(path, cause))?;
        let (metadata, mut bytes) = (file.metadata().map_err(io_error)?, Vec::new());
        (&file).take(IDENTIFIED_WITHIN).read_to_end(&mut bytes).map_err(io_error)?;
        // An ONNX file's weights are read later, from the file. A pipe can be read only once.
        #[cfg(feature = "onnx")]
        if metadata.is_file() && !is_tflite(&bytes) {
            self.ensure_no_entry_point()?;
            return in_default_float_mode(|| {
                nervure_onnx::read_file(path, file, self.registry(), self.limits)
            });
        }
        let limit = self.memory_limit as u64;
        let too_large = || error!(Limit, "it is larger than the memory limit of {limit} bytes");
        ensure!(metadata.len() <= limit, Limit, "{}", too_large());
        bytes.try_reserve_exact(metadata.len() as usize).map_err(|_| too_large())?;
        file.take(limit).read_to_end(&mut bytes).map_err(io_error)?;
        ensure!(bytes.len() as u64 <= limit, Limit, "{}", too_large());
        self.decode(bytes, Vec::new())
    }

    pub(super) fn import(&self, bytes: Vec<u8>, files: Vec<(String, Vec<u8>)>) -> Result<Graph> {
        self.decode(bytes, files).map_err(|error| error.context("can't load the model"))
    }

    fn decode(&self, bytes: Vec<u8>, files: Vec<(String, Vec<u8>)>) -> Result<Graph> {
        in_default_float_mode(|| match is_tflite(&bytes) {
            true => self.decode_tflite(bytes),
            false => self.decode_onnx(bytes, files),
        })
    }

    fn decode_onnx(&self, bytes: Vec<u8>, files: Vec<(String, Vec<u8>)>) -> Result<Graph> {
        self.ensure_no_entry_point()?;
        cfg_select! {
            feature = "onnx" => nervure_onnx::read(bytes, files, self.registry(), self.limits),
            _ => Err(error!(Unsupported, "it isn't TFLite, and ONNX needs Nervure's `onnx` feature")),
        }
    }

    #[cfg(feature = "tflite")]
    fn decode_tflite(&self, bytes: Vec<u8>) -> Result<Graph> {
        let evaluate = |graph| {
            let (threads, passes) = (Threads::Owned(1), Vec::new());
            let plain = Self {
                threads,
                passes,
                half_weights: false,
                int8_weights: false,
                any_batch: false,
                ..self.clone()
            };
            Ok(plain.compile_imported(graph)?.session().run(())?.values().cloned().collect())
        };
        let host = nervure_tflite::Host {
            registry: self.registry(),
            infer: nervure_compile::infer,
            evaluate: &evaluate,
            limits: self.limits,
        };
        nervure_tflite::read(bytes, self.entry_point.as_deref(), &host)
    }

    #[cfg(not(feature = "tflite"))]
    fn decode_tflite(&self, _: Vec<u8>) -> Result<Graph> {
        Err(error!(Unsupported, "it is TFLite, which needs Nervure's `tflite` feature"))
    }

    fn ensure_no_entry_point(&self) -> Result<()> {
        self.entry_point.as_ref().map_or(Ok(()), |name| {
            Err(error!(UnknownKey, "there is no signature `{name}`: only TFLite models have them"))
        })
    }

    fn registry(&self) -> &Registry {
        self.chosen_target().typing().registry()
    }
}
