//! Keeps the folders of `src` in their layers, which `docs/architecture.md` explains.
//!
//! Test code may import anything, so that a test can build its input with `simulate`.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use syn::{
    Attribute, ItemEnum, ItemMod, ItemStruct, ItemTrait, ItemType, ItemUse, Macro, UseTree,
    visit::{self, Visit},
};

/// Each folder with those that it may import, which all stand before it.
const LAYERS: &[(&str, &[&str])] = &[
    ("api", &[]),
    ("model", &["api"]),
    ("plan", &["api", "model"]),
    ("preview", &["api", "model", "plan"]),
    ("migrate", &["api", "model", "plan"]),
    ("runtime", &["api", "model"]),
    ("hetzner", &["api", "model", "runtime"]),
    ("cluster", &["api", "model", "runtime"]),
    ("simulate", &["api", "model", "plan", "preview", "runtime", "cluster"]),
    ("bootstrap", &["api", "model", "runtime", "cluster"]),
    ("controller", &["api", "model", "plan", "runtime", "hetzner", "cluster", "bootstrap"]),
    ("operator", &["api", "model", "plan", "preview", "runtime", "hetzner", "cluster", "controller"]),
    (
        "cli",
        &[
            "api",
            "model",
            "plan",
            "preview",
            "migrate",
            "runtime",
            "hetzner",
            "cluster",
            "bootstrap",
            "controller",
            "operator",
        ],
    ),
];

/// The same for the folders of `plan`.
const PLAN_LAYERS: &[(&str, &[&str])] = &[
    ("capacity", &[]),
    ("scheduling", &["capacity"]),
    ("provisioning", &["capacity", "scheduling"]),
    ("nodeclaim", &["capacity", "scheduling", "provisioning"]),
    ("disruption", &["capacity", "scheduling", "provisioning", "nodeclaim"]),
    ("findings", &["capacity", "disruption"]),
    ("nodepool", &["capacity", "scheduling", "provisioning", "nodeclaim", "disruption", "findings"]),
];

/// From the crate's root.
type ModulePath = Vec<String>;

/// Walks the modules as the compiler does, leaving out those for tests.
#[derive(Default)]
struct Source {
    module: ModulePath,
    /// Who names what, in a `use` or in a path written out.
    references: BTreeSet<(ModulePath, ModulePath)>,
    modules_by_type: BTreeMap<String, Vec<String>>,
}

impl Source {
    fn of_crate() -> Self {
        let mut source = Self::default();
        source.visit_source_file("lib.rs");
        source
    }

    fn of_text(text: &str) -> Self {
        let mut source = Self::default();
        source.visit_file(&syn::parse_file(text).unwrap());
        source
    }

    fn visit_source_file(&mut self, name: &str) {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(name);
        let path = if path.is_dir() { path.join("mod.rs") } else { path.with_extension("rs") };
        let text = fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        self.visit_file(&syn::parse_file(&text).unwrap());
    }

    fn add_reference(&mut self, written: &[String]) {
        let mut target = self.module.clone();
        match written.first().map(String::as_str) {
            Some("crate") => target.clear(),
            Some("self" | "super") => {}
            // Another crate, or something that is in scope already.
            _ => return,
        }
        for segment in written {
            match segment.as_str() {
                "crate" | "self" => {}
                "super" => _ = target.pop(),
                _ => target.push(segment.clone()),
            }
        }
        self.references.insert((self.module.clone(), target));
    }

    fn add_use_tree(&mut self, prefix: &[String], tree: &UseTree) {
        let with = |segment: &syn::Ident| [prefix, &[segment.to_string()]].concat();
        match tree {
            UseTree::Path(path) => self.add_use_tree(&with(&path.ident), &path.tree),
            UseTree::Name(name) => self.add_reference(&with(&name.ident)),
            UseTree::Rename(rename) => self.add_reference(&with(&rename.ident)),
            UseTree::Glob(_) => self.add_reference(prefix),
            UseTree::Group(group) => {
                for tree in &group.items {
                    self.add_use_tree(prefix, tree);
                }
            }
        }
    }

    fn add_type(&mut self, name: &syn::Ident) {
        self.modules_by_type.entry(name.to_string()).or_default().push(self.module.join("::"));
    }

    /// The references between the children of `parent` that `layers` do not allow.
    fn forbidden(&self, parent: &[&str], layers: &[(&str, &[&str])]) -> Vec<String> {
        let child_of = |path: &ModulePath| {
            let is_inside = path.len() > parent.len() && path[..parent.len()] == *parent;
            is_inside.then(|| path[parent.len()].clone())
        };
        let mut forbidden = Vec::new();
        for (from, to) in &self.references {
            let (Some(importer), Some(imported)) = (child_of(from), child_of(to)) else { continue };
            let allowed = layers.iter().find(|(name, _)| *name == importer).map_or(&[][..], |(_, allowed)| allowed);
            if importer != imported && !allowed.contains(&&*imported) {
                forbidden.push(format!("{} imports {}", from.join("::"), to.join("::")));
            }
        }
        forbidden
    }
}

fn is_for_tests(attribute: &Attribute) -> bool {
    attribute.path().is_ident("cfg") && attribute.parse_args().is_ok_and(|condition: syn::Ident| condition == "test")
}

impl Visit<'_> for Source {
    fn visit_item_mod(&mut self, module: &ItemMod) {
        assert!(!module.attrs.iter().any(|it| it.path().is_ident("path")), "{} has a #[path]", module.ident);
        if module.attrs.iter().any(is_for_tests) {
            return;
        }
        self.module.push(module.ident.to_string());
        if module.content.is_some() {
            visit::visit_item_mod(self, module);
        } else {
            self.visit_source_file(&self.module.join("/"));
        }
        self.module.pop();
    }

    fn visit_item_use(&mut self, item: &ItemUse) {
        self.add_use_tree(&[], &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.add_reference(&Vec::from_iter(path.segments.iter().map(|segment| segment.ident.to_string())));
        visit::visit_path(self, path);
    }

    /// A macro's arguments are not parsed, so its paths are picked out of the text.
    fn visit_macro(&mut self, call: &Macro) {
        for word in
            call.tokens.to_string().replace(" :: ", "::").split(|c: char| !c.is_alphanumeric() && !"_:".contains(c))
        {
            self.add_reference(&Vec::from_iter(word.split("::").map(str::to_owned)));
        }
        visit::visit_macro(self, call);
    }

    fn visit_item_struct(&mut self, item: &ItemStruct) {
        self.add_type(&item.ident);
        visit::visit_item_struct(self, item);
    }

    fn visit_item_enum(&mut self, item: &ItemEnum) {
        self.add_type(&item.ident);
        visit::visit_item_enum(self, item);
    }

    fn visit_item_trait(&mut self, item: &ItemTrait) {
        self.add_type(&item.ident);
        visit::visit_item_trait(self, item);
    }

    fn visit_item_type(&mut self, item: &ItemType) {
        self.add_type(&item.ident);
        visit::visit_item_type(self, item);
    }
}

#[test]
fn each_folder_imports_only_the_layers_below_it() {
    let source = Source::of_crate();
    assert!(source.references.len() > 1000, "the walk has missed most of the crate");
    assert_eq!(source.forbidden(&[], LAYERS), [""; 0]);
    assert_eq!(source.forbidden(&["plan"], PLAN_LAYERS), [""; 0]);
}

#[test]
fn the_layers_allow_no_cycle() {
    for layers in [LAYERS, PLAN_LAYERS] {
        for (position, (folder, allowed)) in layers.iter().enumerate() {
            for imported in *allowed {
                let is_below = layers[..position].iter().any(|(name, _)| name == imported);
                assert!(is_below, "{folder} may import {imported}, which does not stand before it");
            }
        }
    }
}

#[test]
fn an_upward_import_is_found_however_it_is_written() {
    for code in [
        "use crate::plan::capacity;",
        "use crate::{api::Price, plan::{self, capacity::*}};",
        "use super::plan as decisions;",
        "mod inner { use super::super::plan::capacity; }",
        "fn f() -> Vec<crate::plan::Thing> {}",
        "fn f() { println!(\"{}\", crate::plan::thing()); }",
    ] {
        assert_ne!(Source::of_text(&format!("mod hetzner {{ {code} }}")).forbidden(&[], LAYERS), [""; 0], "{code}");
        assert_eq!(Source::of_text(&format!("mod cli {{ {code} }}")).forbidden(&[], LAYERS), [""; 0], "{code}");
    }
}

#[test]
fn no_two_types_have_one_name() {
    let mut modules_by_type = Source::of_crate().modules_by_type;
    modules_by_type.retain(|_, modules| modules.len() > 1);
    assert_eq!(modules_by_type, BTreeMap::new());
}
