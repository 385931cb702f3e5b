//! From C text to expressions, with constants folded and fields resolved.

use std::sync::OnceLock;

use super::Type;
use super::expr::{Expr, Operator, Table};
use super::lex::{self, Token};
use crate::Abi;
use crate::event::EventFormat;
use crate::event::format::Storage;

/// Bounds the parser's recursion and the depth of what it builds.
const MAX_NESTING: usize = 128;

/// Loosest first.
const OPERATORS: [&[(&str, Operator)]; 10] = [
    &[("||", Operator::Either)],
    &[("&&", Operator::Both)],
    &[("|", Operator::Or)],
    &[("^", Operator::Xor)],
    &[("&", Operator::And)],
    &[("==", Operator::Equal), ("!=", Operator::Unequal)],
    &[
        ("<", Operator::Less),
        ("<=", Operator::AtMost),
        (">", Operator::Greater),
        (">=", Operator::AtLeast),
    ],
    &[("<<", Operator::ShiftLeft), (">>", Operator::ShiftRight)],
    &[("+", Operator::Add), ("-", Operator::Subtract)],
    &[("*", Operator::Multiply), ("/", Operator::Divide), ("%", Operator::Remainder)],
];

/// An expression, its type (an array's is that of its elements), and its depth.
struct Typed(Expr, Type, usize);

struct Parser<'a> {
    tokens: &'a [Token<'a>],
    format: &'a EventFormat,
    abi: Abi,
    nesting: usize,
}

/// Expressions between commas.
pub fn list(source: &[u8], format: &EventFormat, abi: Abi) -> Option<Vec<Expr>> {
    let tokens = lex::tokens(source, abi)?;
    let mut parser = Parser { tokens: &tokens, format, abi, nesting: 0 };
    let mut list = vec![parser.choice()?.0];
    while parser.eat(",") {
        list.push(parser.choice()?.0);
    }
    parser.tokens.is_empty().then_some(list)
}

fn node<const N: usize>(
    parts: [Typed; N],
    of: Type,
    build: impl FnOnce([Expr; N]) -> Expr,
) -> Option<Typed> {
    let depth = 1 + parts.iter().map(|part| part.2).max().unwrap_or(0);
    (depth <= MAX_NESTING).then(|| Typed(build(parts.map(|part| part.0)), of, depth))
}

fn constant(value: i64, of: Type) -> Typed {
    Typed(Expr::Constant(of.wrap(value)), of, 0)
}

fn cast(value: Typed, to: Type) -> Option<Typed> {
    match &value.0 {
        Expr::Constant(value) => Some(constant(*value, to)),
        Expr::Field(field) if field.storage != Storage::Number => Some(value),
        _ => node([value], to, |[value]| Expr::Cast(value.into(), to)),
    }
}

fn binary(operator: Operator, left: Typed, right: Typed) -> Option<Typed> {
    use Operator::*;
    let within = match operator {
        ShiftLeft | ShiftRight => left.1.promoted(),
        _ => left.1.common(right.1),
    };
    let of = match operator {
        Less | AtMost | Greater | AtLeast | Equal | Unequal | Both | Either => Type::INT,
        _ => within,
    };
    if let (Expr::Constant(a), Expr::Constant(b)) = (&left.0, &right.0)
        && let Some(value) = operator.apply(*a, *b, within)
    {
        return Some(constant(value, of));
    }
    node([left, right], of, |sides| Expr::Binary(operator, sides.into(), within))
}

impl<'a> Parser<'a> {
    fn eat(&mut self, mark: &'static str) -> bool {
        self.expect(mark).is_some()
    }

    fn expect(&mut self, mark: &'static str) -> Option<()> {
        self.tokens = self.tokens.strip_prefix(&[Token::Mark(mark.as_bytes())])?;
        Some(())
    }

    fn next(&mut self) -> Option<&'a Token<'a>> {
        self.tokens.split_off_first()
    }

    fn nested(&mut self, parse: impl FnOnce(&mut Self) -> Option<Typed>) -> Option<Typed> {
        self.nesting += 1;
        let parsed = if self.nesting <= 2 * MAX_NESTING { parse(self) } else { None };
        self.nesting -= 1;
        parsed
    }

    fn choice(&mut self) -> Option<Typed> {
        let test = self.operation(0)?;
        if !self.eat("?") {
            return Some(test);
        }
        let yes = self.nested(Self::choice)?;
        self.expect(":")?;
        let no = self.nested(Self::choice)?;
        let of = yes.1.common(no.1);
        match test.0 {
            Expr::Constant(0) => Some(no),
            Expr::Constant(_) => Some(yes),
            _ => node([test, yes, no], of, |parts| Expr::Choice(parts.into())),
        }
    }

    /// Operators that bind at least as tightly as `loosest`.
    fn operation(&mut self, loosest: usize) -> Option<Typed> {
        let mut left = self.nested(Self::unary)?;
        while let Some(Token::Mark(mark)) = self.tokens.first()
            && let Some((level, operator)) = (loosest..OPERATORS.len()).find_map(|level| {
                let known = OPERATORS[level].iter().find(|known| known.0.as_bytes() == *mark)?;
                Some((level, known.1))
            })
        {
            self.next();
            left = binary(operator, left, self.nested(|parser| parser.operation(level + 1))?)?;
        }
        Some(left)
    }

    fn unary(&mut self) -> Option<Typed> {
        let prefixes =
            [("-", Operator::Subtract, 0), ("~", Operator::Xor, -1), ("!", Operator::Equal, 0)];
        for (mark, operator, left) in prefixes {
            if self.eat(mark) {
                return binary(operator, constant(left, Type::INT), self.nested(Self::unary)?);
            }
        }
        // A field's address is only ever taken to print its bytes.
        if self.eat("+") || self.eat("&") {
            return self.nested(Self::unary);
        }
        if let Some(to) = self.type_in_parentheses() {
            let value = self.nested(Self::unary)?;
            return if let Some(to) = to { cast(value, to) } else { Some(value) };
        }
        let mut value = self.primary()?;
        while self.eat("[") {
            let (index, element) = (self.choice()?, value.1);
            self.expect("]")?;
            value = node([value, index], element, |parts| match &parts {
                [Expr::Field(array), Expr::Constant(index)]
                    if let Some(one) = array.element_at(*index) =>
                {
                    Expr::Field(one)
                }
                _ => Expr::Element(parts.into(), element),
            })?;
        }
        Some(value)
    }

    /// `(unsigned long)`. The inner `None` is a type of unknown size, which changes no value.
    fn type_in_parentheses(&mut self) -> Option<Option<Type>> {
        let inside = self.tokens.strip_prefix(&[Token::Mark(b"(")])?;
        let word =
            |token: &Token<'a>| if let Token::Word(word) = token { Some(*word) } else { None };
        let words: Vec<_> = inside.iter().map_while(word).collect();
        let stars = inside[words.len()..].iter().take_while(|&token| *token == Token::Mark(b"*"));
        let stars = stars.count();
        let rest = inside[words.len() + stars..].strip_prefix(&[Token::Mark(b")")])?;
        let known =
            if stars > 0 { Some(Type::pointer(self.abi)) } else { Type::named(&words, self.abi) };
        let operand_follows = matches!(
            rest.first(),
            Some(Token::Word(_) | Token::Number(..) | Token::Mark(b"(" | b"~"))
        );
        (!words.is_empty() && (known.is_some() || operand_follows)).then(|| {
            self.tokens = rest;
            known
        })
    }

    fn primary(&mut self) -> Option<Typed> {
        let pointer = Type::pointer(self.abi);
        if let [Token::Word(b"REC"), Token::Mark(b"->"), rest @ ..]
        | [
            Token::Mark(b"("),
            Token::Word(b"REC"),
            Token::Mark(b")"),
            Token::Mark(b"->"),
            rest @ ..,
        ] = self.tokens
        {
            self.tokens = rest;
            return self.field();
        }
        match self.next()? {
            Token::Number(value, of) => Some(constant(*value, *of)),
            Token::Text(text) => Some(Typed(Expr::Literal(text.clone()), pointer, 0)),
            Token::Mark(b"(") => self.choice().filter(|_| self.eat(")")),
            Token::Mark(_) => None,
            Token::Word(b"sizeof") => {
                Some(constant(self.type_in_parentheses()??.size as i64, pointer))
            }
            Token::Word(name) if self.eat("(") => self.helper(name).filter(|_| self.eat(")")),
            Token::Word(name) => Some(match super::enums::value(name) {
                Some(value) => constant(value, Type::INT),
                None if matches!(*name, b"_stext" | b"_text") => {
                    let name = String::from_utf8_lossy(name).into_owned();
                    Typed(Expr::Symbol(name, OnceLock::new()), pointer, 0)
                }
                None => return None,
            }),
        }
    }

    fn field(&mut self) -> Option<Typed> {
        let Token::Word(name) = self.next()? else { return None };
        let field = self.format.field(str::from_utf8(name).ok()?)?;
        Some(Typed(Expr::Field(field.clone()), field.element, 0))
    }

    fn argument(&mut self) -> Option<Typed> {
        self.expect(",")?;
        self.choice()
    }

    /// The arguments of one of the tracing macros.
    fn helper(&mut self, name: &[u8]) -> Option<Typed> {
        let pointer = Type::pointer(self.abi);
        let name = str::from_utf8(name).ok()?.replace("__get_rel_", "__get_");
        let wide = if name.ends_with("_u64") { Type { size: 8, signed: false } } else { pointer };
        match name.trim_end_matches("_u64") {
            "__get_str" | "__get_dynamic_array" | "__get_sockaddr" => self.field(),
            "__get_dynamic_array_len" => {
                node([self.field()?], Type::INT, |[array]| Expr::Length(array.into()))
            }
            "__get_bitmask" | "__get_cpumask" => {
                node([self.field()?], pointer, |[mask]| Expr::Bitmask(mask.into()))
            }
            "__builtin_expect" => self.choice().filter(|_| self.argument().is_some()),
            "__builtin_constant_p" => self.choice().map(|_| constant(0, Type::INT)),
            "__fswab16" | "__fswab32" | "__fswab64" | "__builtin_bswap16" | "__builtin_bswap32"
            | "__builtin_bswap64" => {
                let bits: usize = name[name.len() - 2..].parse().ok()?;
                let to = Type { size: bits / 8, signed: false };
                node([self.choice()?], to, |[value]| Expr::SwapBytes(value.into(), to))
            }
            "__print_hex" | "__print_hex_str" => {
                let spaced = name == "__print_hex";
                node([self.choice()?, self.argument()?], pointer, |of| Expr::Hex {
                    of: of.into(),
                    spaced,
                })
            }
            "__print_array" => {
                let parts = [self.choice()?, self.argument()?, self.argument()?];
                node(parts, pointer, |parts| Expr::Array(parts.into()))
            }
            "__print_flags" => {
                let value = cast(self.choice()?, wide)?;
                let Expr::Literal(separator) = self.argument()?.0 else { return None };
                let names = self.table(wide)?;
                node([value], pointer, |[value]| Expr::Flags {
                    value: value.into(),
                    separator,
                    names,
                })
            }
            "__print_symbolic" => {
                let (value, names) = (cast(self.choice()?, wide)?, self.table(wide)?);
                node([value], pointer, |[value]| Expr::Symbolic { value: value.into(), names })
            }
            _ => None,
        }
    }

    /// `, { 1, "A" }, { 2, "B" }`. A value that only the kernel knows is left out, and so prints
    /// as its number.
    fn table(&mut self, of: Type) -> Option<Table> {
        let mut table = Table::new();
        while self.eat(",") && self.eat("{") {
            let close = self.tokens.iter().position(|token| *token == Token::Mark(b"}"))?;
            let after = &self.tokens[close + 1..];
            self.tokens = &self.tokens[..close];
            if let Some(Typed(Expr::Constant(value), ..)) = self.choice()
                && let Some(Typed(Expr::Literal(name), ..)) = self.argument()
            {
                table.push((of.wrap(value), name));
            }
            self.tokens = after;
        }
        Some(table)
    }
}
