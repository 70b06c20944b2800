//! NumPy files through the public API. NumPy 2.4 wrote the two archives beside this file.

use std::fs;
use std::io::Write;
use std::path::Path;

use nervure_tensor::{DType, Element, ErrorKind, Result, Tensor, bf16, f16, npz};
use tempfile::{NamedTempFile, tempdir};

/// Three arrays with awkward keys and shapes.
const SAVEZ: &[u8] = include_bytes!("savez.npz");
/// `arange(24).reshape(2, 3, 4)` in each type: little-endian C order, then big-endian Fortran order.
const SAVEZ_COMPRESSED: &[u8] = include_bytes!("savez_compressed.npz");

fn file_holding(bytes: &[u8]) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    file
}

fn npy(version: u8, dictionary: &str, data: &[u8]) -> Vec<u8> {
    let length = u32::try_from(dictionary.len()).unwrap().to_le_bytes();
    let length = &length[..if version == 1 { 2 } else { 4 }];
    [b"\x93NUMPY", &[version, 0][..], length, dictionary.as_bytes(), data].concat()
}

fn array(descr: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    npy(1, &format!("{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}, }}\n"), data)
}

fn archive_holding(name: &str, member: &[u8]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    archive.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
    archive.write_all(member).unwrap();
    archive.finish().unwrap().into_inner()
}

/// The reason why `read` refuses `bytes`, which must come after the file's name.
fn refusal<T: std::fmt::Debug>(bytes: &[u8], read: impl Fn(&Path) -> Result<T>) -> String {
    let file = file_holding(bytes);
    let message = read(file.path()).unwrap_err().to_string();
    let opening = format!("can't read `{}`: ", file.path().display());
    message.strip_prefix(&opening).expect("the error names the file").to_owned()
}

fn npy_refusal(bytes: &[u8]) -> String {
    refusal(bytes, |path| Tensor::from_npy(path))
}

fn npz_refusal(bytes: &[u8]) -> String {
    refusal(bytes, |path| npz::read(path))
}

fn counting<T: Element>(convert: impl Fn(u8) -> T) -> Tensor {
    Tensor::from_vec(&[2, 3, 4], (0..24).map(convert).collect()).unwrap()
}

#[test]
fn every_type_reads_alike_in_both_layouts() {
    let expected = [
        counting(|n| n != 0),
        counting(f16::from),
        counting(f32::from),
        counting(f64::from),
        counting(u8::cast_signed),
        counting(i16::from),
        counting(i32::from),
        counting(i64::from),
        counting(u8::from),
        counting(u16::from),
        counting(u32::from),
        counting(u64::from),
    ];
    let arrays = npz::read(file_holding(SAVEZ_COMPRESSED)).unwrap();
    assert_eq!(arrays.len(), 2 * expected.len());
    for (index, (key, tensor)) in arrays.iter().enumerate() {
        assert_eq!(tensor, &expected[index / 2], "{key}");
    }
}

#[test]
fn keys_keep_their_spelling_and_order() {
    let expected = [
        ("z/scalar:0".to_owned(), Tensor::scalar(1.5f32)),
        ("empty".to_owned(), Tensor::zeros(DType::I64, &[0, 3]).unwrap()),
        ("é.npy".to_owned(), Tensor::from_slice(&[2], &[true, false]).unwrap()),
    ];
    assert_eq!(npz::read(file_holding(SAVEZ)).unwrap(), expected);
}

#[test]
fn headers_of_every_version_and_spelling_are_read() {
    let dictionaries = [
        "{'descr': '|b1', 'fortran_order': False, 'shape': (3,), }    \n",
        r#"{"shape":(3L,),"descr":"|b1","fortran_order":True}"#,
    ];
    for (version, dictionary) in (1..=3).flat_map(|version| dictionaries.map(|d| (version, d))) {
        let tensor = Tensor::from_npy(file_holding(&npy(version, dictionary, &[0, 1, 255])));
        assert_eq!(tensor.unwrap().as_slice::<bool>().unwrap(), [false, true, true]);
    }
}

#[test]
fn a_bad_array_is_refused_with_its_cause_and_key() {
    let cases = [
        (array("'|O'", "(1,)", &[]), "object arrays (`|O`) aren't supported"),
        (array("'<c8'", "(1,)", &[]), "complex arrays (`<c8`) aren't supported"),
        (array("[('x', '<f4')]", "(1,)", &[]), "structured arrays aren't supported"),
        (array("'<f16'", "(1,)", &[]), "arrays of type `<f16` aren't supported"),
        (array("4", "(1,)", &[]), "its header has no valid `descr`"),
        (array("'<f4'", "(-1,)", &[]), "its header has no valid `shape`"),
        (array("'<f4'", "(2,)", &[0; 7]), "it is cut short: f32[2] needs 8 bytes, but only 7"),
        (array("'<f4'", "(2,)", &[0; 9]), "more data follows its f32[2] array"),
        (array("'<f8'", "(1000000, 1000000)", &[0; 8]), "it is cut short"),
        (array("'<f8'", "(4294967296, 4294967296)", &[]), "shape [4294967296, 4294967296] is past"),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\xff{".to_vec(), "it is cut short inside its header"),
        (npy(4, "{}", &[]), "its format version, [4, 0], isn't supported"),
    ];
    for (bytes, cause) in cases {
        let reason = npy_refusal(&bytes);
        assert!(reason.starts_with(cause), "{reason}");
        assert_eq!(
            npz_refusal(&archive_holding("a/b.npy", &bytes)),
            format!("array `a/b`: {reason}")
        );
    }
}

#[test]
fn the_wrong_kind_of_file_is_named() {
    let single = array("'|u1'", "()", &[7]);
    assert_eq!(npy_refusal(SAVEZ), "it is an .npz archive, not a single .npy array");
    assert_eq!(npz_refusal(&single), "it is a single .npy array, not an .npz archive");
    for refusal in [npy_refusal, npz_refusal] {
        assert!(refusal(b"version https://git-lfs.github.com/spec/v1\n").contains("git lfs pull"));
        assert!(refusal(b"1,2,3").starts_with("it isn't a NumPy"));
        assert_eq!(refusal(b""), "it is empty");
    }
    let checkpoint = archive_holding("data.pkl", b"a pickle");
    assert_eq!(npz_refusal(&checkpoint), "array `data.pkl`: it isn't a NumPy array");
}

#[test]
fn a_cut_or_corrupted_archive_is_refused() {
    for length in 2..SAVEZ.len() {
        assert!(npz_refusal(&SAVEZ[..length]).contains("cut short"), "at {length} bytes");
    }
    let scalar = SAVEZ.windows(4).position(|bytes| bytes == 1.5f32.to_le_bytes()).unwrap();
    let mut corrupted = SAVEZ.to_vec();
    corrupted[scalar] ^= 1;
    assert!(npz_refusal(&corrupted).starts_with("array `z/scalar:0`: it is damaged"));
}

#[test]
fn what_is_written_reads_back() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("out.npz");
    let [plain, compressed] =
        [SAVEZ, SAVEZ_COMPRESSED].map(|b| npz::read(file_holding(b)).unwrap());
    for arrays in [plain, compressed, Vec::new()] {
        npz::write(&path, arrays.iter().map(|(key, tensor)| (&key[..], tensor.view()))).unwrap();
        assert_eq!(npz::read(&path).unwrap(), arrays);
    }
}

#[test]
fn a_failed_write_changes_nothing() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("out.npz");
    fs::write(&path, "before").unwrap();
    let (fine, brain_float) = (Tensor::scalar(1u8), Tensor::scalar(bf16::ONE));

    let error = npz::write(&path, [("a", fine.view()), ("b", brain_float.view())]).unwrap_err();
    assert!(error.to_string().contains("out.npz`: array `b`: NumPy has no bf16 type"), "{error}");
    let error = npz::write(&path, [("a", fine.view()); 2]).unwrap_err();
    assert!(error.to_string().ends_with("two arrays have the key `a`"), "{error}");
    let error = npz::write(folder.path().join("absent/out.npz"), []).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Io);

    assert_eq!(fs::read(&path).unwrap(), b"before");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
}

#[cfg(unix)]
#[test]
fn a_write_treats_permissions_and_links_as_a_plain_one_does() {
    use std::os::unix::fs::{PermissionsExt, symlink};

    let folder = tempdir().unwrap();
    let [plain, archive, link] = ["plain", "archive", "link"].map(|name| folder.path().join(name));
    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    fs::write(&plain, "").unwrap();
    npz::write(&archive, []).unwrap();
    assert_eq!(mode(&archive), mode(&plain));

    fs::set_permissions(&archive, fs::Permissions::from_mode(0o640)).unwrap();
    symlink(&archive, &link).unwrap();
    npz::write(&link, [("a", Tensor::scalar(1u8).view())]).unwrap();
    assert!(link.is_symlink());
    assert_eq!((npz::read(&archive).unwrap().len(), mode(&archive)), (1, 0o640));
}

/// A graph keeps its model's file open, and Windows is strict about replacing such a file.
#[test]
fn a_file_that_is_open_is_replaced_and_its_reader_keeps_the_old_bytes() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("a.npy");
    let mut readers = Vec::new();
    for value in 0..3u8 {
        Tensor::scalar(value).view().to_npy(&path).unwrap();
        assert_eq!(Tensor::from_npy(&path).unwrap(), Tensor::scalar(value));
        readers.push(fs::File::open(&path).unwrap());
    }
    for (value, mut reader) in (0..).zip(readers) {
        let mut bytes = Vec::new();
        std::io::Read::read_to_end(&mut reader, &mut bytes).unwrap();
        assert_eq!(bytes.last(), Some(&value));
    }
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
}
