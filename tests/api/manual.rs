//! The parts of the manual that are made from the code.

use std::collections::BTreeMap;

use nervure::graph::standard_registry;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/operators.md");

fn operator_table() -> String {
    let (registry, mut domains) = (standard_registry(), BTreeMap::<_, Vec<_>>::new());
    for entry in registry.entries() {
        let (domain, name) = entry.key.rsplit_once('.').unwrap_or(("ai.onnx", entry.key));
        domains.entry(domain).or_default().push(format!("`{name}`"));
    }
    let row = |(domain, names): (_, Vec<_>)| {
        format!("| `{domain}` | {} | {} |\n", names.len(), names.join(", "))
    };
    format!(
        "\n| Domain | Count | Operators |\n|---|---|---|\n{}\n",
        String::from_iter(domains.into_iter().map(row))
    )
}

#[test]
fn the_operator_table_lists_the_registry() {
    let page = std::fs::read_to_string(PAGE).unwrap().replace("\r\n", "\n");
    let (start, end) = (page.find("-->\n").unwrap() + 4, page.find("<!-- End").unwrap());
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(PAGE, [&page[..start], &operator_table(), &page[end..]].concat()).unwrap();
    } else {
        assert_eq!(page[start..end], operator_table(), "run this test with UPDATE_DOCS=1");
    }
}
