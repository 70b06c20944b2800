//! The text forms of graphs and plans, as the architecture page shows them.

use nervure::{Model, Options};
use nervure_tests::{CARTPOLE, noise};

#[test]
fn a_policy_from_file_to_plan() {
    let model = Model::load(CARTPOLE).unwrap();
    let plan = model.compile(noise(0, &[1, 4])).unwrap().plan_text(8).unwrap();
    for text in
        [Options::new().read(CARTPOLE).unwrap().to_string(), model.graph().to_string(), plan]
    {
        let block = format!("```text\n{}\n```", text.trim_end());
        assert!(
            include_str!("../../docs/architecture.md").contains(&block),
            "the page lacks:\n{block}"
        );
    }
}
