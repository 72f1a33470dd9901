//! The statements that compile only while a library has each of its public items.

use anyhow::{Context, Result};
use serde_json::Value;

use super::syntax::{Paths, Syntax, item, list, public_items, text, variant};

/// The automatic traits that a program is likely to depend on.
const AUTOMATIC_TRAITS: [&str; 2] = ["Send", "Sync"];
/// Derived, and not to be named on stable Rust.
const UNSTABLE_TRAITS: [&str; 2] = ["StructuralPartialEq", "TrivialClone"];

pub fn statements(library: &Value, paths: &Paths) -> Result<Vec<String>> {
    let mut program = Program {
        syntax: Syntax {
            library,
            paths,
            own_type: "",
        },
        statements: Vec::new(),
    };
    for (path, item) in public_items(library) {
        let added = program.add(&path, item);
        added.with_context(|| format!("cannot use {path}"))?;
    }
    Ok(program.statements)
}

struct Program<'a> {
    syntax: Syntax<'a>,
    statements: Vec<String>,
}

impl<'a> Program<'a> {
    fn items(&self, ids: &'a Value) -> Vec<&'a Value> {
        let library = self.syntax.library;
        list(ids).iter().map(|id| item(library, id)).collect()
    }

    fn add(&mut self, path: &str, item: &'a Value) -> Result<()> {
        self.statements.push(format!("use {path};"));
        match variant(&item["inner"]) {
            ("function", it) => {
                let call = call(self.syntax, path, &Value::Null, it)?;
                self.statements.push(call);
            }
            ("constant", it) => self.statements.push(constant(self.syntax, path, it)?),
            ("struct", it) => {
                self.add_fields(path, path, &it["generics"], &it["kind"])?;
                self.add_implementations(it)?;
            }
            ("enum", it) => {
                for variant in self.items(&it["variants"]) {
                    let name = format!("{path}::{}", text(&variant["name"]));
                    let kind = &variant["inner"]["variant"]["kind"];
                    self.add_fields(path, &name, &it["generics"], kind)?;
                }
                self.add_implementations(it)?;
            }
            ("trait", it) => self.add_trait(path, it)?,
            _ => {}
        }
        Ok(())
    }

    /// Matches the struct or variant `name` of the type `path`, and checks each public field's type.
    fn add_fields(
        &mut self,
        path: &str,
        name: &str,
        generics: &Value,
        kind: &'a Value,
    ) -> Result<()> {
        let names = list(&generics["params"]).iter().map(|it| text(&it["name"]));
        let own_type = format!("{path}<{}>", Vec::from_iter(names).join(", ")).replace("<>", "");
        let syntax = Syntax {
            own_type: &own_type,
            ..self.syntax
        };
        let (kind, fields) = variant(kind);
        let ids = if kind == "tuple" {
            fields
        } else {
            &fields["fields"]
        };
        let (mut bindings, mut checks) = (String::new(), String::new());
        for (index, field) in self.items(ids).into_iter().enumerate() {
            if !field.is_null() {
                let type_ = syntax.type_(&field["inner"]["struct_field"])?;
                bindings += &format!("{}: a{index}, ", text(&field["name"]));
                checks += &format!("let _: &{type_} = a{index}; ");
            }
        }
        let (parameters, _) = syntax.generics(&[generics])?;
        self.statements.push(format!(
            "fn f{parameters}(it: &{own_type}) {{ if let {name} {{ {bindings}.. }} = it {{ {checks}}} }}"
        ));
        Ok(())
    }

    fn add_implementations(&mut self, type_: &'a Value) -> Result<()> {
        for block in self.items(&type_["impls"]) {
            let block = &block["inner"]["impl"];
            let trait_name = text(&block["trait"]["path"]).rsplit("::").next();
            let trait_name = trait_name.unwrap_or_default();
            let is_incidental = !block["blanket_impl"].is_null()
                || block["is_negative"] == true
                || UNSTABLE_TRAITS.contains(&trait_name)
                || (block["is_synthetic"] == true && !AUTOMATIC_TRAITS.contains(&trait_name));
            if !is_incidental {
                self.add_implementation(block)?;
            }
        }
        Ok(())
    }

    fn add_implementation(&mut self, block: &'a Value) -> Result<()> {
        let own_type = self.syntax.type_(&block["for"])?;
        let syntax = Syntax {
            own_type: &own_type,
            ..self.syntax
        };
        let generics = &block["generics"];
        if !block["trait"].is_null() {
            let trait_ = with_lifetime(&syntax.path(&block["trait"])?, "'static");
            let lifetimes = list(&generics["params"]).iter().map(|it| text(&it["name"]));
            let lifetimes = Vec::from_iter(lifetimes.filter(|name| name.starts_with('\'')));
            let (parameters, clauses) = syntax.generics(&[generics])?;
            self.statements.push(format!(
                "fn f{parameters}(it: &{own_type}) where {clauses}{{ \
                 fn has<{}>(_: &(impl {trait_} + ?Sized)) {{}} has(it) }}",
                lifetimes.join(", ")
            ));
            return Ok(());
        }
        for member in self.items(&block["items"]) {
            let path = format!("<{own_type}>::{}", text(&member["name"]));
            self.statements.push(match variant(&member["inner"]) {
                ("function", it) => call(syntax, &path, generics, it)?,
                (_, it) => constant(syntax, &path, it)?,
            });
        }
        Ok(())
    }

    /// Implements it with the methods that were required, and calls all of them.
    fn add_trait(&mut self, path: &str, trait_: &'a Value) -> Result<()> {
        let syntax = Syntax {
            own_type: "Own",
            ..self.syntax
        };
        let (mut required, mut calls) = (String::new(), String::new());
        for method in self.items(&trait_["items"]) {
            let (name, function) = (text(&method["name"]), &method["inner"]["function"]);
            if function["has_body"] == false {
                let (signature, _) = signature(syntax, &Value::Null, function, "self")?;
                required += &format!("fn {name}{signature} {{ loop {{}} }} ");
            }
            let path = format!("<Own as {path}>::{name}");
            calls += &format!("{{ {} }} ", call(syntax, &path, &Value::Null, function)?);
        }
        self.statements.push(format!(
            "struct Own; impl {path} for Own {{ {required}}} {calls}"
        ));
        Ok(())
    }
}

fn constant(syntax: Syntax, path: &str, constant: &Value) -> Result<String> {
    let type_ = syntax.type_(&constant["type"])?;
    Ok(format!("const _: {type_} = {path};"))
}

/// A function with the same signature, which calls the one at `path`.
fn call(syntax: Syntax, path: &str, outer_generics: &Value, function: &Value) -> Result<String> {
    let (signature, arguments) = signature(syntax, outer_generics, function, "this")?;
    let qualifier = |name: &str| {
        let is_set = function["header"][format!("is_{name}")] == true;
        if is_set {
            format!("{name} ")
        } else {
            String::new()
        }
    };
    let qualifiers = qualifier("const") + &qualifier("unsafe");
    Ok(format!(
        "{qualifiers}fn f{signature} {{ {path}({arguments}) }}"
    ))
}

/// What follows a function's name, and its arguments' names. `receiver` is the name for `self`.
fn signature(
    syntax: Syntax,
    outer_generics: &Value,
    function: &Value,
    receiver: &str,
) -> Result<(String, String)> {
    let (mut inputs, mut names, mut generics) = (Vec::new(), Vec::new(), Vec::new());
    let mut output = syntax.output(&function["sig"]["output"])?;
    let own_lifetime = serde_json::json!({"params": [{"name": "'this", "kind": "lifetime"}]});
    for (index, input) in list(&function["sig"]["inputs"]).iter().enumerate() {
        let (mut name, mut type_) = (format!("a{index}"), syntax.type_(&input[1])?);
        if input[0] == "self" {
            name = receiver.to_owned();
            // Only a method's result borrows from its first argument without saying so.
            if receiver != "self" && type_.starts_with('&') && !type_.starts_with("&'") {
                type_ = type_.replacen('&', "&'this ", 1);
                output = with_lifetime(&output, "'this");
                generics.push(&own_lifetime);
            }
        }
        inputs.push(format!("{name}: {type_}"));
        names.push(name);
    }
    generics.extend([outer_generics, &function["generics"]]);
    let (parameters, clauses) = syntax.generics(&generics)?;
    let clauses = format!(" where {clauses}");
    let clauses = clauses.strip_suffix(", ").unwrap_or_default();
    let signature = format!("{parameters}({}){output}{clauses}", inputs.join(", "));
    Ok((signature, names.join(", ")))
}

/// Names each lifetime that `type_` leaves out.
fn with_lifetime(type_: &str, lifetime: &str) -> String {
    let named = type_.replace("'_", lifetime);
    let named = named.replace('&', &format!("&{lifetime} "));
    named.replace(&format!("&{lifetime} '"), "&'")
}
