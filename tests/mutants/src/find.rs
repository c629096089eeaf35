//! Lists the mutants of one file. They are of the kinds that cargo-mutants makes.

use std::collections::BTreeMap;
use std::ops::Range;

use syn::spanned::Spanned;
use syn::visit::{self, Visit};
use syn::{Attribute, BinOp, Block, Expr, Pat, ReturnType, Signature, Type, UnOp};

use crate::mutant::{Change, Mutant};
use crate::values::values_of;

/// A name quotes this many characters of the code.
const QUOTED: usize = 48;

pub(crate) fn mutants_of(file: &str, source: &str) -> syn::Result<Vec<Mutant>> {
    let (scope, uses, found) = Default::default();
    let mut finder = Finder { file, source, scope, uses, found };
    finder.visit_file(&syn::parse_file(source)?);
    Ok(finder.found)
}

/// The modules in files of their own that this file declares only for tests.
pub(crate) fn conditional_modules(source: &str) -> syn::Result<Vec<String>> {
    let names = syn::parse_file(source)?.items.into_iter().filter_map(|item| match item {
        syn::Item::Mod(it) if it.content.is_none() && it.attrs.iter().any(is_conditional) => {
            Some(it.ident.to_string())
        }
        _ => None,
    });
    Ok(names.collect())
}

struct Finder<'a> {
    file: &'a str,
    source: &'a str,
    /// The type and the function that are being visited.
    scope: Vec<String>,
    /// How often each name has come up.
    uses: BTreeMap<String, usize>,
    found: Vec<Mutant>,
}

impl Finder<'_> {
    fn add(&mut self, what: &str, change: Change) {
        let name = format!("{}: {}: {what}", self.file, self.scope.join("::"));
        let count = self.uses.entry(name.clone()).and_modify(|it| *it += 1).or_insert(1);
        let name = if *count == 1 { name } else { format!("{name} ({count})") };
        self.found.push(Mutant { name, file: self.file.into(), change });
    }

    fn text(&self, node: &impl Spanned) -> &str {
        &self.source[range(node)]
    }

    /// Without white space, so that no new layout changes a name.
    fn quote(&self, node: &impl Spanned) -> String {
        self.text(node).chars().filter(|it| !it.is_whitespace()).take(QUOTED).collect()
    }

    fn replace(&mut self, what: &str, expression: &impl Spanned, with: String) {
        self.add(what, Change::Replace { expression: range(expression), with });
    }

    fn function(&mut self, signature: &Signature, body: &Block) {
        // A constant cannot read the switch.
        if signature.constness.is_some() {
            return;
        }
        self.scope.push(signature.ident.to_string());
        let at = range(body).start + 1;
        match &signature.output {
            ReturnType::Default => {
                self.add("do nothing", Change::Return { at, value: "()".into() })
            }
            ReturnType::Type(_, output) if matches!(**output, Type::ImplTrait(_)) => {
                self.add("yield nothing", Change::EmptyIterator { body: range(body) });
            }
            ReturnType::Type(_, output) => {
                for value in values_of(output) {
                    self.add(&format!("return {value}"), Change::Return { at, value });
                }
            }
        }
        self.visit_block(body);
        self.scope.pop();
    }
}

impl Visit<'_> for Finder<'_> {
    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        if !item.attrs.iter().any(is_conditional) {
            visit::visit_item_mod(self, item);
        }
    }

    fn visit_item_const(&mut self, _: &syn::ItemConst) {}

    fn visit_impl_item_const(&mut self, _: &syn::ImplItemConst) {}

    fn visit_item_impl(&mut self, item: &syn::ItemImpl) {
        let name = self.text(&item.self_ty).split('<').next().unwrap_or_default();
        self.scope.push(name.into());
        visit::visit_item_impl(self, item);
        self.scope.pop();
    }

    fn visit_item_fn(&mut self, item: &syn::ItemFn) {
        self.function(&item.sig, &item.block);
    }

    fn visit_impl_item_fn(&mut self, item: &syn::ImplItemFn) {
        self.function(&item.sig, &item.block);
    }

    fn visit_trait_item_fn(&mut self, item: &syn::TraitItemFn) {
        if let Some(body) = &item.default {
            self.function(&item.sig, body);
        }
    }

    fn visit_expr_binary(&mut self, binary: &syn::ExprBinary) {
        if !binds(&binary.left) && !binds(&binary.right) {
            for other in other_operators(binary.op) {
                let (own, place) = (self.text(&binary.op), self.quote(&binary.right));
                let what = format!("{own} becomes {other} before `{place}`");
                let (left, right) = (self.text(&binary.left), self.text(&binary.right));
                self.replace(&what, binary, format!("({left}) {other} ({right})"));
            }
        }
        visit::visit_expr_binary(self, binary);
    }

    fn visit_expr_unary(&mut self, unary: &syn::ExprUnary) {
        if matches!(unary.op, UnOp::Not(_) | UnOp::Neg(_)) {
            let what =
                format!("delete {} before `{}`", self.text(&unary.op), self.quote(&unary.expr));
            self.replace(&what, unary, self.text(&unary.expr).into());
        }
        visit::visit_expr_unary(self, unary);
    }

    fn visit_expr_match(&mut self, expression: &syn::ExprMatch) {
        let is_catch_all = |arm: &syn::Arm| matches!(arm.pat, Pat::Wild(_)) && arm.guard.is_none();
        let has_catch_all = expression.arms.iter().any(is_catch_all);
        for arm in &expression.arms {
            match &arm.guard {
                Some((_, guard)) if !binds(guard) => {
                    for value in ["true", "false"] {
                        let what = format!("guard `{}` is {value}", self.quote(guard));
                        self.replace(&what, guard, value.into());
                    }
                }
                None if has_catch_all && !is_catch_all(arm) => {
                    let what = format!("delete arm `{}`", self.quote(&arm.pat));
                    self.add(&what, Change::DeleteArm { at: range(&arm.pat).end });
                }
                _ => {}
            }
        }
        visit::visit_expr_match(self, expression);
    }
}

fn range(node: &impl Spanned) -> Range<usize> {
    node.span().byte_range()
}

/// Such code serves a test, and is not in the product.
fn is_conditional(attribute: &Attribute) -> bool {
    attribute.path().is_ident("cfg")
}

/// Whether the condition has a `let`, which nothing but `&&` can join.
fn binds(condition: &Expr) -> bool {
    match condition {
        Expr::Let(_) => true,
        Expr::Binary(binary) => binds(&binary.left) || binds(&binary.right),
        _ => false,
    }
}

fn other_operators(operator: BinOp) -> &'static [&'static str] {
    match operator {
        BinOp::And(_) => &["||"],
        BinOp::Or(_) => &["&&"],
        BinOp::Eq(_) => &["!="],
        BinOp::Ne(_) => &["=="],
        BinOp::Lt(_) => &["==", ">", "<="],
        BinOp::Gt(_) => &["==", "<", ">="],
        BinOp::Le(_) => &[">"],
        BinOp::Ge(_) => &["<"],
        BinOp::Add(_) => &["-", "*"],
        BinOp::Sub(_) | BinOp::Mul(_) => &["+", "/"],
        BinOp::Div(_) => &["%", "*"],
        BinOp::Rem(_) => &["/", "+"],
        BinOp::Shl(_) => &[">>"],
        BinOp::Shr(_) => &["<<"],
        BinOp::BitAnd(_) => &["|", "^"],
        BinOp::BitOr(_) => &["&", "^"],
        BinOp::AddAssign(_) => &["-=", "*="],
        BinOp::SubAssign(_) => &["+=", "/="],
        BinOp::BitAndAssign(_) => &["|="],
        BinOp::BitOrAssign(_) => &["&="],
        _ => &[],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(source: &str) -> Vec<String> {
        mutants_of("a.rs", source).unwrap().into_iter().map(|it| it.name).collect()
    }

    #[test]
    fn a_name_outlasts_a_new_layout_and_tells_equal_changes_apart() {
        let expected = [
            "a.rs: f: do nothing",
            "a.rs: f: delete ! before `a.b()`",
            "a.rs: f: delete ! before `a.b()` (2)",
        ];
        assert_eq!(names("fn f() { g(!a.b(), !a.b()) }"), expected);
        assert_eq!(names("\n\nfn f() {\n g(!a\n.b(),\n !a.b())\n}"), expected);
    }

    #[test]
    fn tests_and_constants_are_left_alone() {
        let source = "const A: u8 = 1 + 2; const fn f() {} #[cfg(test)] mod tests { fn g() {} }";
        assert_eq!(names(source), [""; 0]);
    }
}
