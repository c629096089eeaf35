//! What a function can return in place of its result.

use syn::{GenericArgument, PathArguments, PathSegment, Type};

const DEFAULT: &str = "Default::default()";

/// These are guesses from the type's name. The compiler rejects the wrong ones.
pub(crate) fn values_of(output: &Type) -> Vec<String> {
    match output {
        Type::Path(path) => path.path.segments.last().map(values_of_named).unwrap_or_default(),
        Type::Tuple(tuple) if tuple.elems.is_empty() => vec!["()".into()],
        Type::Reference(reference) => match &*reference.elem {
            Type::Slice(_) => vec!["&[]".into()],
            Type::Path(path) if path.path.is_ident("str") => vec![r#""""#.into()],
            other => wrapped(other, "Box::leak(Box::new(", "))"),
        },
        _ => vec![DEFAULT.into()],
    }
}

fn values_of_named(segment: &PathSegment) -> Vec<String> {
    let inner = match &segment.arguments {
        PathArguments::AngleBracketed(list) => list.args.iter().find_map(|it| match it {
            GenericArgument::Type(inner) => Some(inner),
            _ => None,
        }),
        _ => None,
    };
    match (segment.ident.to_string().as_str(), inner) {
        ("bool", _) => vec!["true".into(), "false".into()],
        ("u8" | "u32" | "u64" | "usize" | "i32" | "i64", _) => vec!["0".into(), "1".into()],
        ("Option", Some(inner)) => [vec!["None".into()], wrapped(inner, "Some(", ")")].concat(),
        ("Result", Some(inner)) => wrapped(inner, "Ok(", ")"),
        ("Result", None) => vec!["Ok(())".into()],
        _ => vec![DEFAULT.into()],
    }
}

fn wrapped(inner: &Type, before: &str, after: &str) -> Vec<String> {
    values_of(inner).iter().map(|value| format!("{before}{value}{after}")).collect()
}
