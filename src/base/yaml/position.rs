//! Finds the source position of a YAML node, which serde does not expose. It runs only when an
//! error is reported, so reading a valid file does not compute positions.

use std::collections::HashMap;
use std::ops::Range;

use granit_parser::{Event, Parser, ScalarStyle, Span};

/// A sequence or mapping whose end event has not been read yet.
struct OpenCollection {
    anchor_id: usize,
    node_index: usize,
    is_mapping: bool,
}

/// The byte offset in `text` of the first token of the node with pre-order index `node_index`.
/// Aliases are expanded, so a node inside one has the offset of its definition.
pub(super) fn find_node_offset(text: &str, node_index: usize) -> Option<usize> {
    // The first two options match libyaml, which built the tree.
    let options = granit_parser::options! {
        bom_inside_document_as_content: true,
        block_scalar_indent_at_least_one: true,
        emit_anchor_events: true,
        emit_comments: false,
    };
    let mut offsets: Vec<usize> = Vec::new();
    let mut anchored_nodes: HashMap<usize, Range<usize>> = HashMap::new();
    let mut parents: Vec<OpenCollection> = Vec::new();
    let mut previous_scalar_end = 0;
    for (event, span) in Parser::new_from_str_with_options(text, options).map_while(Result::ok) {
        let next_index = offsets.len();
        let start = get_start_offset(&span)?;
        match event {
            // This event follows the event of its node.
            Event::Anchor { .. } => {
                let offset = offsets.last_mut()?;
                *offset = start.min(*offset);
            }
            _ if next_index > node_index => break,
            Event::Scalar {
                value,
                style,
                anchor_id,
                ..
            } => {
                let is_omitted = span.tag_start().is_none()
                    && (value.is_empty() || value == "~" && !text[start..].starts_with('~'));
                anchored_nodes.insert(anchor_id, next_index..next_index + 1);
                offsets.push(match style {
                    ScalarStyle::Literal { .. } | ScalarStyle::Folded { .. } => {
                        find_block_header(text, previous_scalar_end..start).unwrap_or(start)
                    }
                    ScalarStyle::Plain { .. } if is_omitted => find_omitted_value(text, start),
                    _ => start,
                });
                previous_scalar_end = span.end.byte_offset()?;
            }
            Event::SequenceStart { anchor_id, .. } | Event::MappingStart { anchor_id, .. } => {
                let is_mapping = matches!(event, Event::MappingStart { .. });
                let may_be_unindented =
                    !is_mapping && parents.last().is_some_and(|parent| parent.is_mapping);
                // The span of a sequence at the indentation of its key starts after its first `-`.
                let prefix = may_be_unindented.then(|| get_line_prefix(text, start).trim_start());
                offsets.push(
                    start
                        - prefix
                            .filter(|prefix| strip_comment(prefix) == "-")
                            .map_or(0, str::len),
                );
                parents.push(OpenCollection {
                    anchor_id,
                    node_index: next_index,
                    is_mapping,
                });
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                let collection = parents.pop()?;
                anchored_nodes.insert(collection.anchor_id, collection.node_index..next_index);
            }
            Event::Alias { anchor_id, .. } => {
                offsets.extend_from_within(anchored_nodes.get(&anchor_id)?.clone());
            }
            // A text without a document is a null value at its end.
            Event::StreamEnd { .. } if offsets.is_empty() => offsets.push(text.len()),
            _ => {}
        }
    }
    offsets.get(node_index).copied()
}

/// The offset of a node's tag or, without one, of its content.
fn get_start_offset(span: &Span) -> Option<usize> {
    span.tag_start().unwrap_or(span.start).byte_offset()
}

/// The offset of the `|` or `>` in `gap`, the range between a block scalar's content and the
/// previous scalar.
fn find_block_header(text: &str, gap: Range<usize>) -> Option<usize> {
    let mut line_start = gap.start;
    for line in text.get(gap)?.split_inclusive('\n') {
        if let Some(column) = strip_comment(line).find(['|', '>']) {
            return Some(line_start + column);
        }
        line_start += line.len();
    }
    None
}

/// The offset after the `:` or `-` whose value is omitted. `start` is on the same line.
fn find_omitted_value(text: &str, start: usize) -> usize {
    if text[start..].starts_with(':') {
        return start + 1;
    }
    let prefix = get_line_prefix(text, start);
    start - prefix.len() + strip_comment(prefix).len()
}

/// The text before `offset` on its line. Its length is limited, so that a document on a single
/// line does not take quadratic time.
fn get_line_prefix(text: &str, offset: usize) -> &str {
    const MAX_PREFIX_BYTES: usize = 256;
    let start = text.floor_char_boundary(offset.saturating_sub(MAX_PREFIX_BYTES));
    text[start..offset].rsplit('\n').next().unwrap_or_default()
}

fn strip_comment(line: &str) -> &str {
    line.split('#').next().unwrap_or_default().trim_end()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn node_offset_is_at_first_token() {
        for (text, node_index, expected) in [
            ("主: a\nb: 'c'", 4, "'c'"),
            ("a: | # b > c\n  d", 2, "| # b > c\n  d"),
            ("a:\n- b\n", 2, "- b\n"),
            ("- a: [b]", 3, "[b]"),
            ("a:\nb: c", 2, "\nb: c"),
            ("- a\n- # b\n", 2, " # b\n"),
            ("a: &x !!str b", 2, "&x !!str b"),
            ("- &x [a]\n- *x\n- b", 4, "a]\n- *x\n- b"),
            ("- &x [a]\n- *x\n- b", 5, "b"),
            ("# a\n", 0, ""),
        ] {
            let offset = find_node_offset(text, node_index).unwrap();
            assert_eq!(&text[offset..], expected, "{text:?}");
        }
    }
}
