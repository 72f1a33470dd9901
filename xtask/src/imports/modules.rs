//! Reads a crate's modules, and finds the module that each path in them leads to.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::{Attribute, Expr, ExprLit, Item, ItemMod, Lit, UseTree};

/// Re-exports that lead further than this go round in a circle, and do not compile.
const MOST_REEXPORTS: usize = 16;

/// A path, as its segments.
pub type Segments = Vec<String>;

/// One use of something that another module defines.
pub struct Import {
    pub from: Segments,
    pub to: Segments,
    pub file: PathBuf,
    pub written: String,
}

#[derive(Default)]
struct Module {
    file: PathBuf,
    /// What each name that a `use` brings in stands for.
    names: BTreeMap<String, Segments>,
    globs: Vec<Segments>,
    /// Every path that is written in it.
    paths: Vec<Segments>,
    /// The names of its types, functions and constants.
    defined: Vec<String>,
}

pub struct Modules {
    workspace: PathBuf,
    by_path: BTreeMap<Segments, Module>,
}

impl Modules {
    pub fn read(workspace: &Path, root: &Path) -> Result<Self> {
        let mut modules = Self {
            workspace: workspace.to_owned(),
            by_path: BTreeMap::new(),
        };
        modules.read_file(Vec::new(), root, root.parent().unwrap_or(root))?;
        Ok(modules)
    }

    pub fn imports(&self) -> Vec<Import> {
        let mut imports = Vec::new();
        for (from, module) in &self.by_path {
            for path in &module.paths {
                let found = self.resolve(from, path, MOST_REEXPORTS);
                imports.extend(found.map(|to| Import {
                    from: from.clone(),
                    to,
                    file: module.file.clone(),
                    written: path.join("::"),
                }));
            }
        }
        imports
    }

    /// `children` is the directory that holds the files of the module's children.
    fn read_file(&mut self, path: Segments, file: &Path, children: &Path) -> Result<()> {
        let context = || format!("cannot read {}", file.display());
        let text = fs::read_to_string(self.workspace.join(file)).with_context(context)?;
        let items = syn::parse_file(&text).with_context(context)?.items;
        self.add(path, file, children, &items)
    }

    fn add(&mut self, path: Segments, file: &Path, children: &Path, items: &[Item]) -> Result<()> {
        // Two `cfg`s can declare modules of one name.
        let mut module = self.by_path.remove(&path).unwrap_or_default();
        module.file = file.to_owned();
        for item in items {
            let tokens = item.to_token_stream();
            if is_test_only(&tokens) {
                continue;
            }
            match item {
                Item::Mod(child) => self.add_child(&path, file, children, child)?,
                Item::Use(import) => module.add_use(Vec::new(), &import.tree),
                _ => {
                    module.defined.extend(name_of(item));
                    module.add_paths(tokens);
                }
            }
        }
        self.by_path.insert(path, module);
        Ok(())
    }

    fn add_child(
        &mut self,
        parent: &[String],
        file: &Path,
        siblings: &Path,
        child: &ItemMod,
    ) -> Result<()> {
        let name = child.ident.to_string();
        let children = siblings.join(&name);
        let path = [parent, &[name]].concat();
        if let Some((_, items)) = &child.content {
            return self.add(path, file, &children, items);
        }
        if let Some(elsewhere) = child.attrs.iter().find_map(path_attribute) {
            let file = file.with_file_name(elsewhere);
            return self.read_file(path, &file, &file.with_file_name(""));
        }
        let own_file = children.with_extension("rs");
        if self.workspace.join(&own_file).exists() {
            self.read_file(path, &own_file, &children)
        } else {
            self.read_file(path, &children.join("mod.rs"), &children)
        }
    }

    /// The module that defines what `path` names in `from`. `None` if it is not in this crate.
    fn resolve(&self, from: &[String], path: &[String], steps_left: usize) -> Option<Segments> {
        let steps_left = steps_left.checked_sub(1)?;
        let mut at = from.to_vec();
        for (index, segment) in path.iter().enumerate() {
            let rest = &path[index + 1..];
            match segment.as_str() {
                "crate" => at.clear(),
                "super" => drop(at.pop()),
                "self" => {}
                _ => {
                    let child = [&at[..], &path[index..=index]].concat();
                    if self.by_path.contains_key(&child) {
                        at = child;
                        continue;
                    }
                    let module = self.by_path.get(&at)?;
                    if module.defined.contains(segment) {
                        return Some(at);
                    }
                    if let Some(target) = module.names.get(segment) {
                        return self.resolve(&at, &[target, rest].concat(), steps_left);
                    }
                    let exporter = module.globs.iter().find_map(|glob| {
                        let source = self.resolve(&at, glob, steps_left.min(2))?;
                        self.by_path[&source].has(segment).then_some(source)
                    });
                    return match exporter {
                        Some(source) => self.resolve(&source, &path[index..], steps_left),
                        None => (index > 0).then_some(at),
                    };
                }
            }
        }
        Some(at)
    }
}

impl Module {
    fn has(&self, name: &String) -> bool {
        self.defined.contains(name) || self.names.contains_key(name)
    }

    fn add_use(&mut self, mut path: Segments, tree: &UseTree) {
        let (last, name) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.add_use(path, &step.tree);
            }
            UseTree::Group(group) => {
                for tree in &group.items {
                    self.add_use(path.clone(), tree);
                }
                return;
            }
            UseTree::Glob(_) => {
                self.globs.push(path.clone());
                return self.paths.push(path);
            }
            UseTree::Name(name) => (&name.ident, &name.ident),
            UseTree::Rename(rename) => (&rename.ident, &rename.rename),
        };
        if last != "self" {
            path.push(last.to_string());
        }
        let name = if name == "self" {
            path.last().cloned().unwrap_or_default()
        } else {
            name.to_string()
        };
        self.names.insert(name, path.clone());
        self.paths.push(path);
    }

    /// Goes by tokens and not by syntax, so that it sees into the arguments of macros.
    fn add_paths(&mut self, tokens: TokenStream) {
        let (mut path, mut colons) = (Vec::new(), 0);
        for token in tokens {
            match &token {
                TokenTree::Punct(punct) if punct.as_char() == ':' => {
                    colons += 1;
                    continue;
                }
                TokenTree::Ident(ident) if colons == 2 => path.push(ident.to_string()),
                TokenTree::Ident(ident) => {
                    self.end_path(&mut path);
                    path.push(ident.to_string());
                }
                TokenTree::Group(group) => {
                    self.end_path(&mut path);
                    self.add_paths(group.stream());
                }
                _ => self.end_path(&mut path),
            }
            colons = 0;
        }
        self.end_path(&mut path);
    }

    fn end_path(&mut self, path: &mut Segments) {
        let path = std::mem::take(path);
        // A lone name is local, or has a `use`.
        if path.len() > 1 {
            self.paths.push(path);
        }
    }
}

/// Whether an item's attributes include `#[cfg(test)]` or `#[cfg(all(test, ..))]`.
fn is_test_only(item: &TokenStream) -> bool {
    let tokens: Vec<_> = item.clone().into_iter().map(|it| it.to_string()).collect();
    let mut attributes = tokens.chunks_exact(2).take_while(|pair| pair[0] == "#");
    attributes.any(|pair| {
        let text = pair[1].replace(' ', "");
        text == "[cfg(test)]" || text.starts_with("[cfg(all(test,")
    })
}

fn path_attribute(attribute: &Attribute) -> Option<String> {
    let pair = attribute.meta.require_name_value().ok()?;
    match &pair.value {
        Expr::Lit(ExprLit {
            lit: Lit::Str(text),
            ..
        }) if pair.path.is_ident("path") => Some(text.value()),
        _ => None,
    }
}

fn name_of(item: &Item) -> Option<String> {
    let ident = match item {
        Item::Const(item) => &item.ident,
        Item::Enum(item) => &item.ident,
        Item::Fn(item) => &item.sig.ident,
        Item::Static(item) => &item.ident,
        Item::Struct(item) => &item.ident,
        Item::Trait(item) => &item.ident,
        Item::Type(item) => &item.ident,
        _ => return None,
    };
    Some(ident.to_string())
}
