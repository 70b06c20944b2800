//! What an engine asks for: its own threads, no compiling during play, and headers of other releases.

use std::ffi::c_void;
use std::mem::offset_of;
use std::ptr::null_mut;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use nervure::Model;
use nervure_tests::{noise, run};

use super::*;
use crate::agent::*;
use crate::budget::*;
use crate::crowd::*;
use crate::jobs::*;
use crate::run::*;
use crate::session::*;
use crate::tensor::*;
use crate::wiring::*;

/// A job system that starts `helpers` threads for each job, and does none of it on the calling one.
#[derive(Default)]
struct Host {
    helpers: usize,
    jobs: AtomicUsize,
    releases: AtomicUsize,
}

impl Host {
    fn lend(&self) -> NervureJobs {
        unsafe extern "C" fn share(
            host: *mut c_void,
            count: usize,
            task: NervureTask,
            job: *mut c_void,
        ) {
            // SAFETY: each test's host outlasts its handles.
            let (host, job) = (unsafe { &*host.cast::<Host>() }, job.expose_provenance());
            assert!((1..=3).contains(&count));
            host.jobs.fetch_add(1, Relaxed);
            if host.helpers == 0 {
                return;
            }
            // SAFETY: the scope waits for the call.
            let help = || unsafe { task(std::ptr::with_exposed_provenance_mut(job)) };
            std::thread::scope(|scope| {
                (0..count.min(host.helpers)).for_each(|_| drop(scope.spawn(help)))
            });
        }
        unsafe extern "C" fn release(host: *mut c_void) {
            // SAFETY: as above.
            unsafe { &*host.cast::<Host>() }.releases.fetch_add(1, Relaxed);
        }
        let context = std::ptr::from_ref(self).cast_mut().cast();
        // SAFETY: both functions take a `Host`.
        made(|jobs| unsafe { nervure_jobs_create(3, Some(share), Some(release), context, jobs) })
    }
}

fn with_jobs(jobs: NervureJobs) -> [NervureOption; 1] {
    [NervureOption { key: NERVURE_JOBS, number: jobs.id, text: null() }]
}

/// Runs the cart-pole policy, and writes its probabilities.
fn decide(session: NervureSession, rows: &Tensor, room: &mut [f32]) -> NervureStatus {
    let (bytes, data) = (size_of_val(room), room.as_mut_ptr().cast());
    let output = NervureBuffer { name: c"probabilities".as_ptr(), dtype: NERVURE_F32, data, bytes };
    // SAFETY: the arguments are as they say.
    unsafe { nervure_session_run_into(session, &lent(c"observation", rows), 1, &output, 1) }
}

#[test]
fn a_lent_job_system_gives_the_same_bits_and_is_released_last() {
    let rows = noise(0, &[8192, 4]);
    let expected = run(&Model::load(CARTPOLE).unwrap(), &rows);
    for helpers in [0, 3] {
        let (host, mut room) = (Host { helpers, ..Host::default() }, vec![0f32; 2 * 8192]);
        let jobs = host.lend();
        let model = made(|model| load(CARTPOLE, &with_jobs(jobs), model));
        let session = made(|session| nervure_session_create(model, session));
        ok(nervure_jobs_destroy(jobs));
        ok(nervure_model_destroy(model));
        fails(
            load(CARTPOLE, &with_jobs(jobs), None),
            NERVURE_STALE,
            "the job system was destroyed",
        );

        ok(nervure_session_reserve(session, 8192));
        let allocated = allocations(|| ok(decide(session, &rows, &mut room)));
        assert!(allocated == 0 || helpers > 0, "only starting a thread allocates");
        assert_eq!(room, expected["probabilities"].as_slice::<f32>().unwrap());
        assert!(host.jobs.load(Relaxed) > 0 && host.releases.load(Relaxed) == 0);
        ok(nervure_session_destroy(session));
        assert_eq!(host.releases.load(Relaxed), 1);
    }
}

#[test]
fn a_panic_on_a_lent_thread_comes_back_as_a_status() {
    let host = Host { helpers: 2, ..Host::default() };
    let jobs = host.lend();
    let share = || jobs.get().map(|parallel| parallel.share(2, &|| panic!("in a job")));
    fails(guard(share), NERVURE_INTERNAL, "in a job");
    ok(nervure_jobs_destroy(jobs));
}

#[test]
fn a_job_system_needs_a_function_and_a_thread() {
    unsafe extern "C" fn share(_: *mut c_void, _: usize, _: NervureTask, _: *mut c_void) {}
    let create = |threads, share| {
        // SAFETY: the function uses no context.
        unsafe {
            nervure_jobs_create(threads, share, None, null_mut(), Some(&mut MaybeUninit::uninit()))
        }
    };
    refused(create(2, None), "`share` is null");
    refused(create(0, Some(share)), "1 to 1024 threads, not 0");
}

#[test]
fn after_compiling_ahead_no_run_compiles() {
    let (model, rows) = (cartpole(), noise(0, &[100, 4]));
    let plans = || made(|count| nervure_model_plans_compiled(model, count));
    // SAFETY: there is one example.
    let compile = |example: NervureTensor| unsafe { nervure_model_compile(model, &example, 1) };
    let shape_only = NervureTensor { data: null(), bytes: 0, ..lent(c"observation", &rows) };
    assert_eq!(plans(), 0);
    refused(compile(lent(c"observation", &noise(0, &[1, 5]))), "the model needs [batch, 4]");
    refused(compile(NervureTensor { bytes: 1600, ..shape_only }), "is null");
    fails(compile(NervureTensor { name: c"x".as_ptr(), ..shape_only }), NERVURE_UNKNOWN_KEY, "`x`");
    ok(compile(shape_only));

    let (before, session) = (plans(), made(|session| nervure_session_create(model, session)));
    for count in [1, 7, 100] {
        ok(decide(session, &noise(0, &[count, 4]), &mut vec![0.0; 2 * count]));
    }
    assert!(before > 0 && plans() == before);
}

#[test]
fn open_sizes_have_their_names() {
    let model = cartpole();
    let names = |side| {
        let port = made(|port| describe(model, side, 0, port));
        // SAFETY: a port has a name for each axis, for as long as the model lasts.
        unsafe {
            let names = std::slice::from_raw_parts(port.axis_names, port.rank as usize);
            Vec::from_iter(names.iter().map(|&name| CStr::from_ptr(name)))
        }
    };
    assert_eq!([NERVURE_INPUTS, NERVURE_OUTPUTS].map(names), [[c"batch", c""]; 2]);
}

/// A struct, and the fields that a later header has added to it.
#[repr(C)]
struct Later<T> {
    known: T,
    added: [u64; 2],
}

#[test]
fn a_result_fills_the_struct_that_the_caller_has() {
    const WORD: usize = size_of::<usize>();
    let (model, first, whole) =
        (cartpole(), offset_of!(NervurePort, axis_names), size_of::<NervurePort>());
    let filled = |call: &dyn Fn(*mut NervurePort) -> NervureStatus| {
        let mut words = [usize::MAX; 16];
        ok(call(words.as_mut_ptr().cast()));
        words
    };
    // SAFETY: each size is within the 16 words.
    let sized =
        |bytes, port| unsafe { nervure_model_port_sized(model, NERVURE_INPUTS, 0, port, bytes) };
    let (older, newer) =
        (filled(&|port| sized(first, port)), filled(&|port| sized(whole + WORD, port)));
    assert!(older[first / WORD..].iter().all(|&word| word == usize::MAX));
    assert_eq!(
        (&newer[..first / WORD], &newer[whole / WORD..][..2]),
        (&older[..first / WORD], &[0, usize::MAX][..])
    );
    // SAFETY: as above.
    let plain = filled(&|port| unsafe { nervure_model_port(model, NERVURE_INPUTS, 0, port) });
    assert_eq!(plain, older);
    for bytes in [0, first - WORD, first + 1] {
        refused(sized(bytes, [0usize; 16].as_mut_ptr().cast()), "isn't the size of the port");
    }
    refused(sized(whole, null_mut()), "is null");
}

#[test]
fn a_later_header_works_until_it_uses_what_is_new() {
    let input = NervureField { port: c"observation".as_ptr(), offset: 0, bytes: 16 };
    let output = NervureField { port: c"action".as_ptr(), offset: 16, bytes: 8 };
    // SAFETY: all zeros is a wiring.
    let empty = unsafe { MaybeUninit::<NervureWiring>::zeroed().assume_init() };
    let known = NervureWiring {
        record_bytes: 24,
        inputs: &input,
        input_count: 1,
        outputs: &output,
        output_count: 1,
        ..empty
    };
    let (model, mut wiring) = (cartpole(), Later { known, added: [0, 1] });
    let create = |wiring: &Later<NervureWiring>, crowd: Option<&mut MaybeUninit<NervureCrowd>>| {
        // SAFETY: the size is that of the struct.
        unsafe {
            nervure_crowd_create_sized(
                model,
                std::ptr::from_ref(wiring).cast(),
                crowd,
                size_of_val(wiring),
            )
        }
    };
    fails(create(&wiring, None), NERVURE_UNSUPPORTED, "newer than this library");
    wiring.added = [0; 2];
    let crowd = made(|crowd| create(&wiring, crowd));

    made(|agent| nervure_agent_create(crowd, 0, 0, agent));
    let (mut record, budget) = ([0u64; 3], NervureBudget { unit: NERVURE_UNLIMITED, amount: 0 });
    let mut report = Later { known: MaybeUninit::<NervureReport>::uninit(), added: [7; 2] };
    // SAFETY: as above, and a call that works fills the report.
    unsafe {
        let (room, bytes) = ((&raw mut report).cast(), size_of_val(&report));
        ok(nervure_crowd_run_sized(crowd, record.as_mut_ptr().cast(), 1, budget, room, bytes));
        assert_eq!((report.known.assume_init().served, report.added), (1, [0; 2]));
    }
}

/// Programs that have been built rely on these, so they may only be added to.
#[test]
#[cfg(target_pointer_width = "64")]
fn no_field_has_moved() {
    macro_rules! layouts {
        ($($type:ty: $($field:ident $offset:literal)+ $(= $size:literal)?;)+) => {$(
            $(assert_eq!(offset_of!($type, $field), $offset, stringify!($type $field));)+
            $(assert_eq!(size_of::<$type>(), $size, stringify!($type));)?
        )+};
    }
    layouts! {
        NervureAgent: crowd 0 id 8 = 16;
        NervureBound: name 0 is_of_input 8 axis 16 most 24 = 32;
        NervureBudget: unit 0 amount 8 = 16;
        NervureBuffer: name 0 dtype 8 data 16 bytes 24 = 32;
        NervureFeedback: output 0 input 8 = 16;
        NervureField: port 0 offset 8 bytes 16 = 24;
        NervureFile: name 0 data 8 bytes 16 = 24;
        NervureOption: key 0 number 8 text 16 = 24;
        crate::state::NervureStream: id 0 step 8 = 16;
        NervureTensor: name 0 dtype 8 rank 16 shape 24 data 32 bytes 40 = 48;
        NervurePort: name 0 dtype 8 rank 12 shape 16 scale_count 24 scale_axis 32 scales 40 zero_points 48 axis_names 56;
        NervureReport: served 0 failed 8 first_failure 16 longest_wait 32;
        NervureWiring: record_bytes 0 inputs 8 input_count 16 outputs 24 output_count 32 states 40
            state_count 48 constants 56 constant_count 64 seed 72;
    }
}
