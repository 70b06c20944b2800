//! Benchmarks of each system: `cargo bench -p nervure-benches -- FILTER`.

mod executor;
mod loading;
mod models;
mod passes;

use criterion::Criterion;

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    loading::first_result(&mut criterion);
    loading::swap(&mut criterion);
    passes::whole(&mut criterion);
    passes::each(&mut criterion);
    executor::plain_call(&mut criterion);
    executor::system(&mut criterion);
    criterion.final_summary();
}
