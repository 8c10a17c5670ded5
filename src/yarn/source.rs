//! The forms of Hadoop's files: a configuration as XML or as the `key=value` lines that Ambari shows, and
//! the FairScheduler's allocations.

use roxmltree::Node;

use super::notes::{ImportError, SourceFile, SourceLine};
use crate::policy::text::quoted;

const MAX_BYTES: usize = 4 << 20;
/// Room for the deepest tree of queues. The parser recurses, so this is checked before it runs.
const MAX_DEPTH: usize = crate::policy::MAX_DEPTH + 4;
/// The parser compares each attribute of an element with all the others.
const MAX_ATTRIBUTES: usize = 32;

pub struct RawProperty {
    pub name: String,
    /// Not trimmed, since spaces have a meaning in an ACL.
    pub value: String,
    pub is_final: bool,
    pub place: SourceLine,
}

pub struct Element {
    pub name: String,
    /// Not trimmed either.
    pub text: String,
    attributes: Vec<(String, String)>,
    pub children: Vec<Element>,
    pub place: SourceLine,
}

impl Element {
    fn of(node: Node<'_, '_>, place: &dyn Fn(usize) -> SourceLine) -> Self {
        Self {
            name: node.tag_name().name().to_owned(),
            text: text_of(node),
            attributes: node.attributes().map(|it| (it.name().to_owned(), it.value().to_owned())).collect(),
            children: node.children().filter(Node::is_element).map(|child| Self::of(child, place)).collect(),
            place: place(node.range().start),
        }
    }

    /// Trimmed, and empty if it is not there.
    pub fn attribute(&self, name: &str) -> &str {
        self.attributes.iter().find(|(own, _)| own == name).map_or("", |(_, value)| value.trim())
    }
}

pub enum Source {
    Properties(Vec<RawProperty>),
    Allocations(Element),
}

pub fn read(text: &str, file: SourceFile) -> Result<Source, ImportError> {
    let start = SourceLine { file, line: 1 };
    if text.len() > MAX_BYTES {
        return Err(start.error("the file is larger than 4 MiB; check that it is the right one"));
    }
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    let breaks: Vec<usize> = text.match_indices('\n').map(|(index, _)| index).collect();
    // XML allows nothing before its declaration, but a pasted file often has a blank line there.
    let body = text.trim_start();
    if body.is_empty() && file == SourceFile::Scheduler {
        return Err(start.error("the file is empty; give capacity-scheduler.xml or fair-scheduler.xml"));
    }
    let skipped = text.len() - body.len();
    let place =
        |index: usize| SourceLine { file, line: breaks.partition_point(|end| *end < index + skipped) + 1 };
    if body.starts_with('<') { xml(body, &place) } else { lines(&text, file).map(Source::Properties) }
}

fn lines(text: &str, file: SourceFile) -> Result<Vec<RawProperty>, ImportError> {
    let mut entries = Vec::new();
    for (line, place) in text.lines().zip((1..).map(|line| SourceLine { file, line })) {
        if line.trim().is_empty() || line.trim_start().starts_with(['#', '!']) {
            continue;
        }
        let pair = line.split_once('=').filter(|(name, _)| name.split_whitespace().count() == 1);
        let Some((name, value)) = pair else {
            let remedy = "give the XML file, or one property on each line";
            return Err(place.error(format!("{} is neither XML nor key=value; {remedy}", quoted(line))));
        };
        // In `key = value` the second space is layout, and not the start of an ACL's groups.
        let value =
            value.strip_prefix(' ').filter(|rest| name.ends_with(' ') && !rest.is_empty()).unwrap_or(value);
        entries.push(RawProperty {
            name: name.trim().to_owned(),
            value: value.to_owned(),
            is_final: false,
            place,
        });
    }
    Ok(entries)
}

fn xml(text: &str, place: &dyn Fn(usize) -> SourceLine) -> Result<Source, ImportError> {
    check_shape(text).map_err(|(index, message)| place(index).error(message))?;
    let document = roxmltree::Document::parse(text).map_err(|error| {
        let start = place(0);
        let row = match error {
            roxmltree::Error::UnclosedRootNode | roxmltree::Error::UnexpectedEndOfStream => {
                text.lines().count()
            }
            _ => error.pos().row as usize,
        };
        let cause = super::notes::printable(&error.to_string());
        SourceLine { line: start.line + row.max(1) - 1, ..start }
            .error(format!("the XML is malformed ({cause}); repair it"))
    })?;
    if let Some(include) = document.descendants().find(|node| node.tag_name().name() == "include") {
        return Err(
            place(include.range().start).error("included files are not read; paste their content here")
        );
    }
    if document.root_element().tag_name().name() == "allocations" {
        return Ok(Source::Allocations(Element::of(document.root_element(), place)));
    }
    let mut entries = Vec::new();
    let mut open = vec![document.root_element()];
    while let Some(node) = open.pop() {
        let place = place(node.range().start);
        match node.tag_name().name() {
            "configuration" => open.extend(node.children().filter(Node::is_element).rev()),
            "property" => {
                let name = field(node, "name").trim().to_owned();
                if name.is_empty() {
                    return Err(place.error("this property has no <name>; add one, or remove the property"));
                }
                let is_final = field(node, "final").trim() == "true";
                entries.push(RawProperty { name, value: field(node, "value"), is_final, place });
            }
            other => {
                let remedy = "a Hadoop file has <property> elements inside <configuration>, or queues inside <allocations>";
                return Err(
                    place.error(format!("the element {} does not belong here; {remedy}", quoted(other)))
                );
            }
        }
    }
    Ok(Source::Properties(entries))
}

fn text_of(element: Node<'_, '_>) -> String {
    element.children().filter(Node::is_text).filter_map(|text| text.text()).collect()
}

/// Hadoop takes a property's parts from elements or from attributes.
fn field(property: Node<'_, '_>, name: &str) -> String {
    match property.children().rfind(|child| child.tag_name().name() == name) {
        Some(element) => text_of(element),
        None => property.attribute(name).unwrap_or_default().to_owned(),
    }
}

/// Refuses what would make the parser slow or overflow its stack. Other faults are left to it.
fn check_shape(text: &str) -> Result<(), (usize, String)> {
    let (mut next, mut depth) = (0, 0_usize);
    while let Some(start) = text[next..].find('<').map(|offset| next + offset) {
        let rest = &text[start..];
        let opaque = [("<!--", "-->"), ("<![CDATA[", "]]>"), ("<?", "?>")];
        if let Some((open, close)) = opaque.into_iter().find(|(open, _)| rest.starts_with(open)) {
            let Some(length) = rest[open.len()..].find(close) else { break };
            next = start + open.len() + length;
            continue;
        }
        if rest.starts_with("<!") {
            return Err((
                start,
                "a DTD or entity is not read; remove it, and write the values out".to_owned(),
            ));
        }
        let (mut quote, mut attributes) = (None, 0);
        let end = rest.find(|c| {
            match quote {
                Some(open) if open == c => quote = None,
                None if c == '"' || c == '\'' => (quote, attributes) = (Some(c), attributes + 1),
                _ => {}
            }
            quote.is_none() && c == '>'
        });
        let tag = &rest[..end.unwrap_or(rest.len())];
        if tag.starts_with("</") {
            depth = depth.saturating_sub(1);
        } else if !tag.ends_with('/') {
            depth += 1;
        }
        if depth > MAX_DEPTH || attributes > MAX_ATTRIBUTES {
            let cause = format!("the XML passes {MAX_DEPTH} levels or {MAX_ATTRIBUTES} attributes here");
            return Err((start, format!("{cause}; look for an element that is not closed")));
        }
        next = start + tag.len();
    }
    Ok(())
}
