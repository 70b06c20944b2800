//! The compiler's modules use each other in one direction only.
//!
//! A name counts against the module that defines it, whichever re-exports lead there. Siblings are compared
//! at each level, with all that is inside them. A module may use what a module around it defines.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use syn::visit::Visit;
use syn::{Item, UseTree};

type ModulePath = Vec<String>;

#[derive(Default)]
struct Module {
    /// The path that each imported name stands for.
    imports: BTreeMap<String, ModulePath>,
    /// The paths that its code names.
    used: Vec<ModulePath>,
}

impl Module {
    fn import(&mut self, mut path: ModulePath, tree: &UseTree, is_export: bool) {
        let name = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.import(path, &step.tree, is_export);
            }
            UseTree::Group(group) => {
                return group
                    .items
                    .iter()
                    .for_each(|tree| self.import(path.clone(), tree, is_export));
            }
            UseTree::Glob(_) => return self.used.push(path),
            UseTree::Name(name) => [&name.ident; 2],
            UseTree::Rename(rename) => [&rename.ident, &rename.rename],
        };
        path.extend((name[0] != "self").then(|| name[0].to_string()));
        let local =
            if name[1] == "self" { path[path.len() - 1].clone() } else { name[1].to_string() };
        self.used.extend((!is_export).then(|| path.clone()));
        self.imports.insert(local, path);
    }
}

impl Visit<'_> for Module {
    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.used.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        }
        syn::visit::visit_path(self, path);
    }
}

#[derive(Default)]
struct Crate(BTreeMap<ModulePath, Module>);

impl Crate {
    fn read(&mut self, source: &Path, path: ModulePath, items: &[Item]) {
        let mut module = Module::default();
        for item in items {
            match item {
                Item::Mod(inner) => {
                    let path = [&path[..], &[inner.ident.to_string()]].concat();
                    let file = || parse(&source.join(path.join("/")).with_extension("rs"));
                    let items = inner.content.clone().map_or_else(file, |(_, items)| items);
                    self.read(source, path, &items);
                }
                Item::Use(import) => module.import(
                    Vec::new(),
                    &import.tree,
                    !matches!(import.vis, syn::Visibility::Inherited),
                ),
                item => module.visit_item(item),
            }
        }
        self.0.insert(path, module);
    }

    /// The module that defines what a path names. For a name of another crate, it is the one that imports it.
    fn resolve(&self, mut at: ModulePath, path: &[String]) -> ModulePath {
        for (position, name) in path.iter().enumerate() {
            match name.as_str() {
                "crate" => at.clear(),
                "super" => _ = at.pop(),
                "self" => {}
                _ if self.0.contains_key(&[&at[..], std::slice::from_ref(name)].concat()) => {
                    at.push(name.clone())
                }
                _ => {
                    let import = self.0[&at].imports.get(name).filter(|import| import[0] != *name);
                    return import.map_or(at.clone(), |import| {
                        self.resolve(at, &[import, &path[position + 1..]].concat())
                    });
                }
            }
        }
        at
    }

    /// Each use, as one between the two sibling modules that hold its ends.
    fn uses(&self) -> BTreeSet<[String; 2]> {
        let siblings = |from: &ModulePath, to: ModulePath| {
            let level = from.iter().zip(&to).position(|(from, to)| from != to)?;
            Some([from[..=level].join("::"), to[..=level].join("::")])
        };
        let of_module = |(from, module): (&ModulePath, &Module)| {
            Vec::from_iter(
                module
                    .used
                    .iter()
                    .filter_map(|path| siblings(from, self.resolve(from.clone(), path))),
            )
        };
        self.0.iter().flat_map(of_module).collect()
    }
}

fn parse(file: &Path) -> Vec<Item> {
    syn::parse_file(&std::fs::read_to_string(file).unwrap()).unwrap().items
}

/// The uses that are left once every module that can't be on a cycle has been taken away.
fn cycles(source: &Path, root: &[Item]) -> BTreeSet<[String; 2]> {
    let mut modules = Crate::default();
    modules.read(source, Vec::new(), root);
    let mut uses = modules.uses();
    assert!(!uses.is_empty());
    loop {
        let all = uses.clone();
        uses.retain(|[from, to]| {
            all.iter().any(|[next, _]| next == to) && all.iter().any(|[_, last]| last == from)
        });
        if uses == all {
            return uses;
        }
    }
}

#[test]
fn the_compilers_modules_have_no_cycle() {
    for name in ["nervure-compile", "nervure-dispatch"] {
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("../crates").join(name).join("src");
        assert_eq!(cycles(&source, &parse(&source.join("lib.rs"))), BTreeSet::new(), "in {name}");
    }
}

#[test]
fn a_cycle_through_a_re_export_and_a_folder_is_found() {
    let code = "pub use a::A;
        mod a { pub struct A(crate::b::inner::B); }
        mod b { pub mod inner { use crate::A; pub struct B; } }
        mod c { use super::A; }";
    let found = cycles(Path::new(""), &syn::parse_file(code).unwrap().items);
    assert_eq!(Vec::from_iter(found), [["a", "b"], ["b", "a"]]);
}
