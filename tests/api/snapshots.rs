//! The text forms of graphs and plans.

use nervure::{Model, Options};
use nervure_tests::{CARTPOLE, noise};

#[test]
fn a_policy_from_file_to_plan() {
    insta::assert_snapshot!("as_read", Options::new().read(CARTPOLE).unwrap());
    let model = Model::load(CARTPOLE).unwrap();
    insta::assert_snapshot!("simplified", model.graph());
    insta::assert_snapshot!(
        "plan",
        model.compile(noise(0, &[1, 4])).unwrap().plan_text(8).unwrap()
    );
}
