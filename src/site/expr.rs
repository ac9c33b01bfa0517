//! Expressions in skills: the arithmetic and logic of CEL, over numbers.
//!
//! Lists, macros and strings are refused, so evaluation takes time in proportion to the text.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;
use std::sync::{Arc, LazyLock};

use cel::common::ast::{Expr as Node, IdedExpr, LiteralValue};
use cel::{Context, Value};
use serde::{Deserialize, Serialize};

const MAX_LENGTH: usize = 500;
const MAX_DEPTH: u16 = 24;
/// CEL's parser recurses with large frames before it notices that it is too deep.
const PARSER_STACK_BYTES: usize = 64 << 20;

static FUNCTIONS: LazyLock<Context<'static, 'static>> = LazyLock::new(|| {
    let mut context = Context::default();
    let added = [
        context.add_function("abs", |x: f64| x.abs()),
        context.add_function("round", |x: f64| x.round()),
        context.add_function("min", |a: f64, b: f64| a.min(b)),
        context.add_function("max", |a: f64, b: f64| a.max(b)),
    ];
    debug_assert!(added.iter().all(Result::is_ok), "CEL's own library has none of these names");
    context
});

#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Expr(Arc<Parsed>);

struct Parsed {
    text: String,
    tree: IdedExpr,
    names: BTreeSet<String>,
}

impl Expr {
    /// The parameters and channels that it mentions. Only a channel's name has a dot.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.names.iter().map(String::as_str)
    }

    pub fn channels(&self) -> impl Iterator<Item = &str> {
        self.names().filter(|name| name.contains('.'))
    }

    /// The name that it consists of, if that is all there is to it.
    pub fn as_name(&self) -> Option<&str> {
        self.names().find(|name| *name == self.0.text.trim())
    }

    pub fn number(&self, value_of: impl Fn(&str) -> Option<f64>) -> Result<f64, String> {
        match self.evaluate(value_of)? {
            Value::Float(number) if number.is_finite() => Ok(super::units::tidy(number)),
            _ => Err(format!("`{self}` doesn't give a finite number")),
        }
    }

    pub fn holds(&self, value_of: impl Fn(&str) -> Option<f64>) -> Result<bool, String> {
        match self.evaluate(value_of)? {
            Value::Bool(holds) => Ok(holds),
            _ => Err(format!("`{self}` isn't a condition; compare it with something")),
        }
    }

    fn evaluate(&self, value_of: impl Fn(&str) -> Option<f64>) -> Result<Value, String> {
        let mut scope = FUNCTIONS.new_inner_scope();
        for name in self.names() {
            scope.add_variable_from_value(name, value_of(name).ok_or_else(|| format!("`{name}` has no value"))?);
        }
        scope.resolve(&self.0.tree).map_err(|fault| format!("in `{self}`: {fault}"))
    }
}

/// Makes every number a float, since CEL won't mix them, and `a.b` one name. Collects the names.
fn simplify(tree: &mut IdedExpr, names: &mut BTreeSet<String>, depth: u16) -> Result<(), &'static str> {
    const ALLOWED: &str = "only numbers, names, operators, abs, round, min and max are allowed";
    match &mut tree.expr {
        _ if depth > MAX_DEPTH => return Err("it is nested too deeply; split the step"),
        Node::Literal(LiteralValue::Int(whole)) => {
            tree.expr = Node::Literal(LiteralValue::Double((**whole as f64).into()));
        }
        Node::Literal(LiteralValue::Double(_) | LiteralValue::Boolean(_)) => {}
        Node::Ident(name) => drop(names.insert(name.clone())),
        Node::Select(select) if !select.test => {
            let Node::Ident(instrument) = &select.operand.expr else { return Err(ALLOWED) };
            let name = format!("{instrument}.{}", select.field);
            names.insert(name.clone());
            tree.expr = Node::Ident(name);
        }
        Node::Call(call) if call.target.is_none() => {
            call.args.iter_mut().try_for_each(|arg| simplify(arg, names, depth + 1))?
        }
        _ => return Err(ALLOWED),
    }
    Ok(())
}

impl FromStr for Expr {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.len() > MAX_LENGTH {
            return Err(format!("an expression may have {MAX_LENGTH} characters; split the step"));
        }
        let parsed = std::thread::scope(|scope| {
            let parser = std::thread::Builder::new().stack_size(PARSER_STACK_BYTES).spawn_scoped(scope, || parse(text));
            parser.ok().and_then(|parser| parser.join().ok())
        });
        parsed
            .unwrap_or_else(|| Err(format!("`{text}` couldn't be parsed; simplify it")))
            .map(|parsed| Self(Arc::new(parsed)))
    }
}

fn parse(text: &str) -> Result<Parsed, String> {
    let mut tree = cel::parser::Parser::new().max_recursion_depth(MAX_DEPTH).parse(text).map_err(|faults| {
        let cause = faults.errors.first().map(|fault| fault.msg.as_str()).unwrap_or_default();
        format!("\"{text}\" is neither a quantity nor an expression: {cause:.120}")
    })?;
    let mut names = BTreeSet::new();
    simplify(&mut tree, &mut names, 0).map_err(|cause| format!("in `{text}`: {cause}"))?;
    Ok(Parsed { text: text.into(), tree, names })
}

impl fmt::Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.text)
    }
}

impl fmt::Debug for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.text.fmt(f)
    }
}

impl PartialEq for Expr {
    fn eq(&self, other: &Self) -> bool {
        self.0.text == other.0.text
    }
}

text_form!(Expr);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whole_numbers_mix_with_readings() {
        let expr: Expr = "abs(a.b - goal) / 2 + max(1, 7 / 2)".parse().unwrap();
        assert_eq!(expr.names().collect::<Vec<_>>(), ["a.b", "goal"]);
        assert_eq!(expr.number(|name| Some(if name == "goal" { 10.0 } else { 5.0 })), Ok(6.0));
    }

    #[test]
    fn a_missing_value_or_a_division_by_zero_is_an_error() {
        assert!("x > 1".parse::<Expr>().unwrap().holds(|_| None).is_err());
        assert!("1 / x".parse::<Expr>().unwrap().number(|_| Some(0.0)).is_err());
    }

    #[test]
    fn anything_unbounded_or_malformed_is_refused() {
        let deep = format!("{}1{}", "(".repeat(200), ")".repeat(200));
        for text in ["[1, 2].all(x, x > 0)", "'a' + 'b'", "1 +", "", "a.b.c", &deep, &["1"; 240].join("+")] {
            assert!(text.parse::<Expr>().is_err(), "{text}");
        }
    }
}
