//! What only JavaScript needs: an allocator, since it can pass only addresses within the module's
//! memory, and a way to lend its clock.

use std::alloc::Layout;

fn layout(bytes: usize) -> Option<Layout> {
    Layout::from_size_align(bytes.max(1), 16).ok()
}

/// Gives room for some bytes, or null.
#[unsafe(no_mangle)]
extern "C" fn nervure_allocate(bytes: usize) -> *mut u8 {
    // SAFETY: the layout isn't empty.
    layout(bytes).map_or(std::ptr::null_mut(), |layout| unsafe { std::alloc::alloc_zeroed(layout) })
}

/// Takes back what `nervure_allocate` gave for that many bytes.
#[unsafe(no_mangle)]
unsafe extern "C" fn nervure_free(start: *mut u8, bytes: usize) {
    if let Some(layout) = layout(bytes).filter(|_| !start.is_null()) {
        // SAFETY: it was allocated with this layout.
        unsafe { std::alloc::dealloc(start, layout) }
    }
}

#[cfg(target_os = "unknown")]
pub fn clock() -> std::time::Duration {
    #[link(wasm_import_module = "nervure")]
    unsafe extern "C" {
        /// `performance.now`, in milliseconds.
        safe fn now() -> f64;
    }
    std::time::Duration::from_nanos((now() * 1e6) as u64)
}
