//! Builds the YAML tree through serde, and enforces the limits on depth and alias expansion.
//!
//! Nodes are indexed in pre-order. Serde does not expose the source text of a number or a boolean,
//! so a first pass records the indices of those scalars and a second pass reads them as strings.

use std::fmt;

use serde::de::{self, DeserializeSeed, Deserializer, EnumAccess, MapAccess, SeqAccess, Visitor};

use super::{MAX_DEPTH, Value, YamlNode};
use crate::base::source_file::MAX_BYTES;

const MAX_VALUES: usize = 1_000_000;
const MAX_TEXT_BYTES: usize = 2 * MAX_BYTES;

pub(super) struct WalkError {
    pub error: serde_yaml::Error,
    /// Set when the YAML is well formed but violates a limit.
    pub violation: Option<LimitViolation>,
}

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(super) enum LimitViolation {
    #[error("the YAML is nested deeper than the limit of {MAX_DEPTH} levels")]
    Depth,
    #[error(
        "with its aliases expanded, the YAML is over the limit of {MAX_VALUES} values or {} MiB",
        MAX_TEXT_BYTES >> 20
    )]
    Expansion,
    #[error("YAML reads a leading `!` as a tag; put this text in quotes")]
    Tag,
}

pub(super) fn build_tree(text: &str) -> Result<YamlNode, WalkError> {
    let mut first_pass = Walk::default();
    let root = first_pass.walk_document(text)?;
    if first_pass.typed_indices.is_empty() {
        return Ok(root);
    }
    drop(root);
    let string_indices = first_pass.typed_indices;
    Walk {
        string_indices,
        ..Walk::default()
    }
    .walk_document(text)
}

/// Checks that `text` is well-formed YAML within the limits. Tags are allowed.
pub(super) fn check_limits(text: &str) -> Result<(), WalkError> {
    let mut walk = Walk {
        allows_tags: true,
        ..Walk::default()
    };
    walk.walk_document(text).map(drop)
}

#[derive(Default)]
struct Walk {
    string_indices: Vec<usize>,
    allows_tags: bool,
    typed_indices: Vec<usize>,
    visited_count: usize,
    text_bytes: usize,
    depth: usize,
    violation: Option<LimitViolation>,
}

impl Walk {
    fn walk_document(&mut self, text: &str) -> Result<YamlNode, WalkError> {
        let result = self.deserialize(serde_yaml::Deserializer::from_str(text));
        let violation = self.violation;
        result.map_err(|error| WalkError { error, violation })
    }

    /// Checks the limits and returns the index of the current node.
    fn enter_node<E: de::Error>(&mut self) -> Result<usize, E> {
        if self.depth > MAX_DEPTH {
            Err(self.record_violation(LimitViolation::Depth))
        } else if self.visited_count >= MAX_VALUES || self.text_bytes > MAX_TEXT_BYTES {
            Err(self.record_violation(LimitViolation::Expansion))
        } else {
            self.visited_count += 1;
            Ok(self.visited_count - 1)
        }
    }

    fn record_violation<E: de::Error>(&mut self, violation: LimitViolation) -> E {
        self.violation = Some(violation);
        E::custom(violation)
    }

    fn create_leaf<E: de::Error>(&mut self, value: Value) -> Result<YamlNode, E> {
        self.enter_node().map(|index| YamlNode { index, value })
    }
}

impl<'de> DeserializeSeed<'de> for &mut Walk {
    type Value = YamlNode;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<YamlNode, D::Error> {
        match self.string_indices.binary_search(&self.visited_count) {
            Ok(_) => parser.deserialize_str(self),
            Err(_) => parser.deserialize_any(self),
        }
    }
}

macro_rules! typed_scalars {
    ($($method:ident($scalar:ty)),*) => {$(
        fn $method<E: de::Error>(self, _: $scalar) -> Result<YamlNode, E> {
            self.typed_indices.push(self.visited_count);
            self.create_leaf(Value::Null)
        }
    )*};
}

impl<'de> Visitor<'de> for &mut Walk {
    type Value = YamlNode;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("text, a list or a mapping")
    }

    typed_scalars!(
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_i128(i128),
        visit_u128(u128),
        visit_f64(f64)
    );

    fn visit_str<E: de::Error>(self, text: &str) -> Result<YamlNode, E> {
        self.text_bytes += text.len();
        self.create_leaf(Value::Text(text.to_owned()))
    }

    fn visit_unit<E: de::Error>(self) -> Result<YamlNode, E> {
        self.create_leaf(Value::Null)
    }

    fn visit_none<E: de::Error>(self) -> Result<YamlNode, E> {
        self.create_leaf(Value::Null)
    }

    /// Rejects a tag unless `allows_tags` is set: ignoring it would invert the check `! grep x`.
    fn visit_enum<A: EnumAccess<'de>>(self, tagged: A) -> Result<YamlNode, A::Error> {
        if self.allows_tags {
            let (_, value) = tagged.variant::<de::IgnoredAny>()?;
            return de::VariantAccess::newtype_variant_seed(value, self);
        }
        Err(self.record_violation(LimitViolation::Tag))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<YamlNode, A::Error> {
        let index = self.enter_node()?;
        let mut entries = Vec::new();
        self.depth += 1;
        while let Some(entry) = list.next_element_seed(&mut *self)? {
            entries.push(entry);
        }
        self.depth -= 1;
        let value = Value::List(entries);
        Ok(YamlNode { index, value })
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<YamlNode, A::Error> {
        let index = self.enter_node()?;
        let mut pairs = Vec::new();
        self.depth += 1;
        while let Some(key) = map.next_key_seed(&mut *self)? {
            pairs.push((key, map.next_value_seed(&mut *self)?));
        }
        self.depth -= 1;
        let value = Value::Map(pairs);
        Ok(YamlNode { index, value })
    }
}
