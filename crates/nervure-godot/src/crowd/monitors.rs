//! A crowd's graphs in the debugger's Monitors tab.

use godot::classes::Engine;
use godot::prelude::*;

/// Each graph's title, and the crowd's method that gives its value.
const GRAPHS: [(&str, &str); 4] = [
    ("Agents", "get_agent_count"),
    ("Decisions", "get_served_count"),
    ("Longest wait (steps)", "get_longest_wait"),
    ("Time (usec)", "get_step_usec"),
];

/// The ids of the monitors that a crowd has added.
#[derive(Default)]
pub struct Monitors(Vec<Variant>);

/// The bindings have no class for it.
fn performance() -> Option<Gd<Object>> {
    Engine::singleton().get_singleton("Performance")
}

impl Monitors {
    pub fn add(&mut self, crowd: &Gd<Node>) {
        let Some(mut performance) = performance() else { return };
        let id = |group: &str, title| format!("{group}/{title}").to_variant();
        let mut group = format!("Nervure {}", crowd.get_name());
        if performance.call("has_custom_monitor", &[id(&group, GRAPHS[0].0)]).booleanize() {
            group = format!("{group} {}", crowd.instance_id());
        }
        for (title, method) in GRAPHS {
            performance.call(
                "add_custom_monitor",
                &[id(&group, title), crowd.callable(method).to_variant()],
            );
            self.0.push(id(&group, title));
        }
    }

    pub fn remove(&mut self) {
        let Some(mut performance) = performance() else { return };
        self.0.drain(..).for_each(|id| _ = performance.call("remove_custom_monitor", &[id]));
    }
}
