//! The parts of the manual that are made from the code.

use std::collections::BTreeMap;

use nervure::graph::standard_registry;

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

/// Checks what a page has between its two marks.
fn check(name: &str, made: &str) {
    let path = format!("{}/../docs/{name}", env!("CARGO_MANIFEST_DIR"));
    let page = std::fs::read_to_string(&path).unwrap().replace("\r\n", "\n");
    let (start, end) = (page.find("-->\n").unwrap() + 4, page.find("<!-- End").unwrap());
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, [&page[..start], made, &page[end..]].concat()).unwrap();
    } else {
        assert_eq!(&page[start..end], made, "run this test with UPDATE_DOCS=1");
    }
}

#[test]
fn the_operator_table_lists_the_registry() {
    check("operators.md", &operator_table());
}

#[test]
fn the_tflite_page_lists_what_is_imported() {
    let mut names =
        Vec::from_iter(nervure_tflite::imported_operators().map(|name| format!("`{name}`")));
    names.sort();
    check("tflite.md", &format!("\nThese {} are read: {}.\n\n", names.len(), names.join(", ")));
}
