//! The API as a careless or a demanding caller meets it. `examples` has the ordinary uses.

mod crowds;
mod hosts;
mod sessions;

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ffi::{CStr, CString};
use std::mem::MaybeUninit;
use std::ptr::null;

use nervure::Tensor;
use nervure_tests::CARTPOLE;

use crate::handles::Table;
use crate::model::*;
use crate::options::*;
use crate::port::*;
use crate::status::*;
use crate::tensor::{NervureTensor, number_of};

/// Counts for each thread, since tests run side by side.
struct Counting;

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: the system does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: passed on to the caller.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: passed on to the caller.
        unsafe { System.dealloc(start, layout) }
    }
}

fn allocations(work: impl FnOnce()) -> usize {
    let before = ALLOCATIONS.get();
    work();
    ALLOCATIONS.get() - before
}

fn message() -> String {
    // SAFETY: it lasts until the next failure.
    unsafe { CStr::from_ptr(nervure_error_message()) }.to_str().unwrap().into()
}

#[track_caller]
fn ok(status: NervureStatus) {
    assert_eq!(status, NERVURE_OK, "{}", message());
}

#[track_caller]
fn fails(status: NervureStatus, expected: NervureStatus, part: &str) {
    assert!(status == expected && message().contains(part), "{status}: {}", message());
}

/// Checks for the commonest failure, which is an invalid argument.
#[track_caller]
fn refused(status: NervureStatus, part: &str) {
    fails(status, NERVURE_INVALID_INPUT, part);
}

/// The result of a call that must work.
#[track_caller]
fn made<T>(call: impl FnOnce(Option<&mut MaybeUninit<T>>) -> NervureStatus) -> T {
    let mut result = MaybeUninit::uninit();
    ok(call(Some(&mut result)));
    // SAFETY: a call that works writes its result.
    unsafe { result.assume_init() }
}

fn lent(name: &CStr, tensor: &Tensor) -> NervureTensor {
    NervureTensor {
        name: name.as_ptr(),
        dtype: number_of(tensor.dtype()),
        rank: tensor.shape().len(),
        shape: tensor.shape().as_ptr(),
        data: tensor.as_bytes().as_ptr().cast(),
        bytes: tensor.as_bytes().len(),
    }
}

fn load(
    path: &str,
    options: &[NervureOption],
    model: Option<&mut MaybeUninit<NervureModel>>,
) -> NervureStatus {
    let path = CString::new(path).unwrap();
    // SAFETY: the arguments are as they say.
    unsafe { nervure_model_load(path.as_ptr(), options.as_ptr(), options.len(), model) }
}

fn describe(
    model: NervureModel,
    side: NervureSide,
    position: usize,
    port: Option<&mut MaybeUninit<NervurePort>>,
) -> NervureStatus {
    let port = port.map_or(std::ptr::null_mut(), MaybeUninit::as_mut_ptr);
    // SAFETY: there is room for a whole port.
    unsafe { nervure_model_port_sized(model, side, position, port, size_of::<NervurePort>()) }
}

fn cartpole() -> NervureModel {
    made(|model| load(CARTPOLE, &[], model))
}

#[test]
fn the_header_is_that_of_the_source() {
    let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR"));
    let config = cbindgen::Config::from_file(folder.join("cbindgen.toml")).unwrap();
    let builder = cbindgen::Builder::new().with_config(config).with_src(folder.join("src/lib.rs"));
    let (mut made, path) = (Vec::new(), folder.join("include/nervure.h"));
    builder.generate().unwrap().write(&mut made);
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(&path, &made).unwrap();
    }
    let kept = std::fs::read_to_string(path).unwrap().replace("\r\n", "\n");
    assert!(kept.as_bytes() == made, "run this test with UPDATE_DOCS=1");
}

#[test]
fn loading_names_what_is_wrong() {
    let (mut model, option) =
        (MaybeUninit::uninit(), |key, number, text| [NervureOption { key, number, text }]);
    let mut loading = |path, options: &[_]| load(path, options, Some(&mut model));
    fails(loading("no such.onnx", &[]), NERVURE_IO, "no such.onnx");
    fails(loading("Cargo.toml", &[]), NERVURE_INVALID_MODEL, "it is text, not a model");
    refused(loading(CARTPOLE, &option(99, 0, null())), "99 isn't the key");
    refused(loading(CARTPOLE, &option(NERVURE_SIMD, 0, null())), "is null");
    refused(loading(CARTPOLE, &option(NERVURE_SIMD, 0, c"\xff".as_ptr())), "UTF-8");
    refused(loading(CARTPOLE, &option(NERVURE_THREADS, 0, null())), "not 0");
    refused(load(CARTPOLE, &[], None), "the result is null");
}

#[test]
fn a_handle_stays_stale_when_its_slot_is_used_again() {
    let (table, other) = (Table::new("thing"), Table::<u64>::new("other"));
    let handles = Vec::from_iter((0..100u64).map(|value| table.insert(value).unwrap()));
    let foreign = other.insert(7).unwrap();
    handles.iter().step_by(2).for_each(|&handle| table.remove(handle).unwrap());
    let later = Vec::from_iter((100..200).map(|value| table.insert(value).unwrap()));
    let read = |handle| table.read(handle, |&value| Ok(value)).map_err(|failure| failure.status);
    for (value, &handle) in (0..).zip(handles.iter().chain(&later)) {
        let is_live = value >= 100 || value % 2 == 1;
        assert_eq!(read(handle), if is_live { Ok(value) } else { Err(NERVURE_STALE) });
    }
    assert_eq!([0, foreign, u64::MAX].map(read), [Err(NERVURE_STALE); 3]);
    assert_eq!(table.remove(handles[0]).unwrap_err().status, NERVURE_STALE);
}

#[test]
fn an_object_in_use_is_busy() {
    let table = Table::new("thing");
    let handle = table.insert(0).unwrap();
    ok(guard(|| {
        table.change(handle, |_| {
            fails(guard(|| table.change(handle, |_| Ok(()))), NERVURE_BUSY, "another thread");
            fails(guard(|| table.remove(handle)), NERVURE_BUSY, "another thread");
            Ok(())
        })
    }));
    ok(guard(|| table.read(handle, |_| table.read(handle, |_| Ok(())))));
}

#[test]
fn threads_never_see_each_others_objects() {
    let table = Table::new("thing");
    let churn = |thread: u32| {
        for round in 0..20_000 {
            let handle = table.insert((thread, round)).unwrap();
            assert_eq!(table.change(handle, |object| Ok(*object)).unwrap(), (thread, round));
            table.remove(handle).unwrap();
            assert_eq!(table.change(handle, |_| Ok(())).unwrap_err().status, NERVURE_STALE);
        }
    };
    std::thread::scope(|scope| (0..4).for_each(|thread| drop(scope.spawn(move || churn(thread)))));
}

#[test]
fn a_panic_is_a_status_and_spoils_only_its_object() {
    let table = Table::new("thing");
    let handle = table.insert(0).unwrap();
    fails(guard(|| table.change(handle, |object| panic!("at {object}"))), NERVURE_INTERNAL, "at 0");
    fails(guard(|| table.change(handle, |_| Ok(()))), NERVURE_INTERNAL, "an earlier bug");
    table.remove(handle).unwrap();
    ok(guard(|| table.change(table.insert(1)?, |_| Ok(()))));
}
