//! The rules for what each crate may know, which the architecture page states.

use std::process::Command;

use serde_json::Value;

/// Each crate, with all of ours and of Bevy's that it may depend on.
const RULES: [(&str, &str); 13] = [
    ("nervure-tensor", ""),
    ("nervure-kernels", "tensor"),
    ("nervure-exec", "tensor"),
    ("nervure-graph", "tensor exec bevy_ecs"),
    ("nervure-ops", "tensor kernels exec graph bevy_ecs"),
    ("nervure-compile", "tensor kernels exec graph ops bevy_ecs"),
    ("nervure-dispatch", "tensor kernels exec graph ops compile"),
    ("nervure-onnx", "tensor graph"),
    ("nervure-tflite", "tensor graph"),
    ("nervure", "tensor kernels exec graph ops compile dispatch onnx tflite bevy_ecs bevy_reflect"),
    (
        "bevy_nervure",
        "nervure bevy_app bevy_asset bevy_diagnostic bevy_ecs bevy_reflect bevy_tasks",
    ),
    ("nervure-cli", "nervure"),
    ("nervure-c", "nervure"),
];

#[test]
#[cfg_attr(windows, ignore = "under Wine it can't start Cargo")]
fn crates_depend_only_on_what_they_may() {
    let arguments = ["metadata", "--no-deps", "--offline", "--format-version=1"];
    let metadata = Command::new(env!("CARGO")).args(arguments).output().unwrap().stdout;
    let metadata: Value = serde_json::from_slice(&metadata).unwrap();
    let packages = metadata["packages"].as_array().unwrap();
    let published = Vec::from_iter(packages.iter().filter(|package| package["publish"].is_null()));
    assert_eq!(published.len(), RULES.len(), "each published crate has a rule");

    for package in published {
        let (name, allowed) = RULES.into_iter().find(|(name, _)| package["name"] == *name).unwrap();
        let needed = package["dependencies"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|other| other["kind"] != "dev");
        for other in needed.filter_map(|other| other["name"].as_str()) {
            let is_ruled = other.starts_with("nervure") || other.starts_with("bevy");
            let is_allowed =
                allowed.split(' ').any(|name| name == other.trim_start_matches("nervure-"));
            assert!(!is_ruled || is_allowed, "{name} mustn't depend on {other}");
        }
    }
}
