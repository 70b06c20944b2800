//! What a file is, by its first bytes, and what its name promises.

use std::path::Path;

use crate::{Result, bail};

/// How many of a file's first bytes [`describe`] may look at.
pub const IDENTIFIED_WITHIN: usize = 512;

/// Formats that are mistaken for models: the offset of the magic bytes, those, and what to tell the
/// user.
const MARKS: &[(usize, &[u8], &str)] = &[
    (0, b"version https://git-lfs", "a Git LFS pointer, not a model: run `git lfs pull`"),
    (
        0,
        b"PK\x03\x04",
        "a zip archive, perhaps a PyTorch or Keras checkpoint: export it to ONNX first",
    ),
    (0, b"\x1f\x8b", "compressed with gzip: unpack it first"),
    (0, b"BZh", "compressed with bzip2: unpack it first"),
    (0, b"\xfd7zXZ", "compressed with xz: unpack it first"),
    (0, b"\x28\xb5\x2f\xfd", "compressed with Zstandard: unpack it first"),
    (0, b"7z\xbc\xaf", "a 7-Zip archive: unpack it first"),
    (257, b"ustar", "a tar archive: unpack it first"),
    (0, b"GGUF", "a GGUF file, for llama.cpp: use the model's ONNX export"),
    (
        6,
        b"\0\0{\"",
        "a safetensors file, which holds weights but no graph: export the model to ONNX",
    ),
    (4, b"ORTM", "in ONNX Runtime's own `.ort` format: use the ONNX file that it was made from"),
    (4, b"ET12", "an ExecuTorch program: export the model to ONNX"),
    (0, b"\x89HDF", "an HDF5 file, perhaps a Keras model: export it to ONNX or TFLite first"),
    (0, b"\x93NUMPY", "a NumPy array, not a model"),
    (0, b"\x80\x02", PICKLE),
    (0, b"\x80\x03", PICKLE),
    (0, b"\x80\x04", PICKLE),
    (0, b"\x80\x05", PICKLE),
];

const PICKLE: &str = "a Python pickle, perhaps a PyTorch checkpoint: export it to ONNX first";

/// Says what a file that isn't a model is, if its first bytes tell. The text follows "it is".
pub fn describe(start: &[u8]) -> Option<&'static str> {
    let start = &start[..start.len().min(IDENTIFIED_WITHIN)];
    let has = |&&(offset, mark, _): &&(usize, &[u8], _)| {
        start.get(offset..).is_some_and(|rest| rest.starts_with(mark))
    };
    if let Some((.., description)) = MARKS.iter().find(has) {
        return Some(description);
    }
    let is_text = start.iter().all(|byte| !byte.is_ascii_control() || byte.is_ascii_whitespace());
    match start.strip_prefix(b"\xef\xbb\xbf").unwrap_or(start).trim_ascii_start() {
        _ if start.is_empty() => Some("empty"),
        _ if !is_text => None,
        [b'<', ..] => Some("a web page or XML, not a model: download the raw file instead"),
        [b'{', ..] => Some("JSON, not a model"),
        _ => Some("text, not a model"),
    }
}

/// What each extension promises.
const EXTENSIONS: &[(&str, &str)] = &[
    ("onnx", "an ONNX model"),
    ("npz", "a NumPy archive"),
    ("npy", "a NumPy array"),
    ("tflite lite litert", "a TFLite model"),
    ("circle", "a Circle model"),
    ("ort", "ONNX Runtime's own format"),
    ("data onnx_data weights safetensors", "a model's weights"),
    ("gguf", "a GGUF file"),
    ("pt pth pt2 pte ckpt pkl", "a PyTorch model"),
    ("h5 hdf5 keras", "a Keras model"),
    ("mlmodel mlpackage", "a Core ML model"),
    ("sentis nn", "a Unity model"),
    ("gz tgz xz bz2 zst zip 7z tar", "an archive"),
    ("json xml txt csv yaml pbtxt textproto onnxtxt dot svg html", "text"),
    ("png jpg jpeg wav", "a picture or a sound"),
];

/// Refuses a name whose extension promises another format than `extension` does.
pub fn check_extension(path: &Path, extension: &str) -> Result<()> {
    let promise = |name: &str| {
        EXTENSIONS.iter().find(|(names, _)| names.split(' ').any(|known| known == name))
    };
    let given = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    match promise(&given).zip(promise(extension)) {
        Some(((_, promised), (_, written))) if promised != written => {
            bail!(
                InvalidInput,
                "its name promises {promised}, but it would be {written}: end it in `.{extension}`"
            )
        }
        _ => Ok(()),
    }
}
