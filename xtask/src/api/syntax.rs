//! Writes the types in rustdoc's JSON as Rust.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use serde_json::Value;

/// Types of the standard library that are not where [`foreign_path`] would look for them.
const EXCEPTIONS: [(&str, &str); 3] = [
    ("std::os::BorrowedFd", "std::os::fd::BorrowedFd"),
    ("std::os::OwnedFd", "std::os::fd::OwnedFd"),
    ("std::sync::AtomicBool", "std::sync::atomic::AtomicBool"),
];

pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The name and the contents of an enum's variant.
pub fn variant(value: &Value) -> (&str, &Value) {
    let only = value.as_object().and_then(|fields| fields.iter().next());
    only.map_or((text(value), value), |(name, inner)| (name, inner))
}

pub fn item<'a>(library: &'a Value, id: &Value) -> &'a Value {
    &library["index"][id.to_string()]
}

/// Each public path of a library, with the item that it leads to.
pub fn public_items(library: &Value) -> Vec<(String, &Value)> {
    let root = item(library, &library["root"]);
    let mut found = Vec::new();
    let mut modules = vec![(text(&root["name"]).to_owned(), root)];
    while let Some((prefix, module)) = modules.pop() {
        for id in list(&module["inner"]["module"]["items"]) {
            let declared = item(library, id);
            let (name, target) = match variant(&declared["inner"]) {
                ("use", import) => (&import["name"], item(library, &import["id"])),
                _ => (&declared["name"], declared),
            };
            let path = format!("{prefix}::{}", text(name));
            if declared["inner"]["use"]["is_glob"] == true {
                modules.push((prefix.clone(), target));
                continue;
            }
            if target["inner"]["module"].is_object() {
                modules.push((path.clone(), target));
            }
            found.push((path, target));
        }
    }
    found
}

/// For each item of our libraries, by where it is defined, a path that others can use.
pub struct Paths(BTreeMap<String, String>);

impl Paths {
    pub fn of(libraries: &[Value]) -> Self {
        let mut paths = BTreeMap::new();
        for library in libraries {
            for (path, item) in public_items(library) {
                let definition = definition(library, &item["id"]).join("::");
                paths.entry(definition).or_insert(path);
            }
        }
        Self(paths)
    }
}

fn definition<'a>(library: &'a Value, id: &Value) -> Vec<&'a str> {
    let segments = list(&library["paths"][id.to_string()]["path"]);
    segments.iter().map(text).collect()
}

/// rustdoc says where another crate defines an item, which is often in a private module.
fn foreign_path(definition: &[&str]) -> Result<String> {
    let path = match definition {
        ["core" | "alloc" | "std", module, .., name] => format!("std::{module}::{name}"),
        ["serde_core", .., name] => format!("serde::{name}"),
        [library, .., name] => format!("{library}::{name}"),
        _ => bail!("rustdoc gives no path"),
    };
    let exception = EXCEPTIONS.iter().find(|(guess, _)| *guess == path);
    Ok(exception.map_or(path, |(_, real)| (*real).to_owned()))
}

#[derive(Clone, Copy)]
pub struct Syntax<'a> {
    pub library: &'a Value,
    pub paths: &'a Paths,
    /// What `Self` stands for.
    pub own_type: &'a str,
}

impl Syntax<'_> {
    pub fn each(
        self,
        values: &Value,
        write: impl Fn(Self, &Value) -> Result<String>,
    ) -> Result<Vec<String>> {
        list(values).iter().map(|it| write(self, it)).collect()
    }

    pub fn type_(self, value: &Value) -> Result<String> {
        Ok(match variant(value) {
            ("generic", name) if name == "Self" => self.own_type.to_owned(),
            ("primitive", name) if name == "never" => "!".to_owned(),
            ("generic" | "primitive", name) => text(name).to_owned(),
            ("resolved_path", path) => self.path(path)?,
            ("tuple", types) => {
                let types = self.each(types, |it, part| Ok(it.type_(part)? + ","))?;
                format!("({})", types.concat())
            }
            ("slice", inner) => format!("[{}]", self.type_(inner)?),
            ("array", it) => format!("[{}; {}]", self.type_(&it["type"])?, text(&it["len"])),
            ("borrowed_ref", it) => {
                let mutable = if it["is_mutable"] == true { "mut " } else { "" };
                let lifetime = it["lifetime"].as_str().map(|name| format!("{name} "));
                let inner = self.type_(&it["type"])?;
                format!("&{}{mutable}{inner}", lifetime.unwrap_or_default())
            }
            ("impl_trait", bounds) => format!("impl {}", self.bounds(bounds)?),
            ("dyn_trait", it) => {
                let mut bounds = self.each(&it["traits"], |it, bound| it.path(&bound["trait"]))?;
                bounds.extend(it["lifetime"].as_str().map(str::to_owned));
                format!("(dyn {})", bounds.join(" + "))
            }
            _ => bail!("cannot write the type {value}"),
        })
    }

    pub fn path(self, path: &Value) -> Result<String> {
        let definition = definition(self.library, &path["id"]);
        let name = match self.paths.0.get(&definition.join("::")) {
            Some(public) => public.clone(),
            None => foreign_path(&definition).with_context(|| format!("in {path}"))?,
        };
        let arguments = match variant(&path["args"]) {
            ("angle_bracketed", it) => {
                let mut parts = self.each(&it["args"], Self::argument)?;
                parts.extend(self.each(&it["constraints"], |it, constraint| {
                    let value = it.type_(&constraint["binding"]["equality"]["type"])?;
                    Ok(format!("{} = {value}", text(&constraint["name"])))
                })?);
                format!("<{}>", parts.join(", "))
            }
            ("parenthesized", it) => {
                let inputs = self.each(&it["inputs"], Self::type_)?.join(", ");
                format!("({inputs}){}", self.output(&it["output"])?)
            }
            _ => String::new(),
        };
        Ok(name + &arguments)
    }

    fn argument(self, argument: &Value) -> Result<String> {
        match variant(argument) {
            ("lifetime", name) => Ok(text(name).to_owned()),
            (_, inner) => self.type_(inner),
        }
    }

    pub fn output(self, output: &Value) -> Result<String> {
        if output.is_null() {
            return Ok(String::new());
        }
        Ok(format!(" -> {}", self.type_(output)?))
    }

    fn bounds(self, bounds: &Value) -> Result<String> {
        let bounds = self.each(bounds, |it, bound| match variant(bound) {
            ("outlives", lifetime) => Ok(text(lifetime).to_owned()),
            ("use", captures) => {
                let names = list(captures).iter().map(|it| text(variant(it).1));
                Ok(format!("use<{}>", Vec::from_iter(names).join(", ")))
            }
            (_, bound) if bound["modifier"] == "maybe" => Ok("?Sized".to_owned()),
            (_, bound) => it.path(&bound["trait"]),
        })?;
        Ok(bounds.join(" + "))
    }

    /// The parameters of all of `generics` together, and their `where` clauses.
    pub fn generics(self, generics: &[&Value]) -> Result<(String, String)> {
        let (mut parameters, mut clauses) = (Vec::new(), String::new());
        for generics in generics {
            for parameter in list(&generics["params"]) {
                let name = text(&parameter["name"]);
                match variant(&parameter["kind"]) {
                    ("lifetime", _) => parameters.insert(0, name.to_owned()),
                    (_, it) if it["is_synthetic"] == true => {}
                    (_, it) => parameters.push(format!("{name}: {}", self.bounds(&it["bounds"])?)),
                }
            }
            for clause in list(&generics["where_predicates"]) {
                let clause = &clause["bound_predicate"];
                let bounds = self.bounds(&clause["bounds"])?;
                clauses += &format!("{}: {bounds}, ", self.type_(&clause["type"])?);
            }
        }
        let parameters = format!("<{}>", parameters.join(", "));
        Ok((parameters.replace("<>", ""), clauses))
    }
}
