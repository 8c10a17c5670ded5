//! Finds the elements of an allocation file that Hadoop reads, and says what becomes of the others.

use std::collections::BTreeMap;

use crate::policy::names::ROOT;
use crate::policy::text::{quoted, suggestion};
use crate::policy::{MAX_DEPTH, MAX_QUEUES};
use crate::yarn::notes::{ImportError, NoteKind};
use crate::yarn::properties::{Properties, Property};
use crate::yarn::queue::note_renaming;
use crate::yarn::source::Element;

const OF_A_QUEUE: [&str; 14] = [
    "weight",
    "minResources",
    "maxResources",
    "maxChildResources",
    "maxContainerAllocation",
    "maxRunningApps",
    "maxAMShare",
    "schedulingPolicy",
    "aclSubmitApps",
    "aclAdministerApps",
    "minSharePreemptionTimeout",
    "fairSharePreemptionTimeout",
    "fairSharePreemptionThreshold",
    "allowPreemptionFrom",
];
const AT_THE_TOP: [&str; 9] = [
    "userMaxAppsDefault",
    "queueMaxAppsDefault",
    "queueMaxResourcesDefault",
    "queueMaxAMShareDefault",
    "defaultQueueSchedulingPolicy",
    "defaultMinSharePreemptionTimeout",
    "defaultFairSharePreemptionTimeout",
    "fairSharePreemptionTimeout",
    "defaultFairSharePreemptionThreshold",
];

/// The elements that hold a value, by their names.
pub type Fields = BTreeMap<&'static str, Property>;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Scheduling {
    Fifo,
    Fair,
    Drf,
}

impl Scheduling {
    fn read(property: &Property, properties: &Properties) -> Result<Self, ImportError> {
        match property.text().rsplit('.').next().unwrap_or_default().to_lowercase().as_str() {
            "fifo" | "fifopolicy" => Ok(Self::Fifo),
            "fair" | "fairsharepolicy" => Ok(Self::Fair),
            "drf" | "dominantresourcefairnesspolicy" => Ok(Self::Drf),
            _ if property.text().contains('.') => {
                properties.note_on(
                    NoteKind::Changed,
                    property,
                    "a class of your own cannot run here, and becomes drf",
                );
                Ok(Self::Drf)
            }
            _ => Err(property.invalid("fair, drf or fifo")),
        }
    }

    /// Whether Hadoop makes a queue with this policy below one with `parent`.
    pub fn fits_below(self, parent: Self) -> bool {
        (self, parent) != (Self::Drf, Self::Fair)
    }
}

/// A queue that the file declares.
pub struct Declared {
    pub name: String,
    pub path: String,
    pub is_parent: bool,
    pub scheduling: Scheduling,
    pub fields: Fields,
    pub children: Vec<Declared>,
    /// How many levels of queues the placement rules create below it.
    pub created_levels: usize,
}

impl Declared {
    /// Whether it or a queue below it passes the test.
    pub fn any(&self, test: &dyn Fn(&Self) -> bool) -> bool {
        test(self) || self.children.iter().any(|child| child.any(test))
    }
}

pub struct Allocations<'a> {
    pub root: Declared,
    pub defaults: Fields,
    pub default_scheduling: Scheduling,
    /// Each user's `maxRunningApps`.
    pub users: BTreeMap<&'a str, Property>,
    pub placement: Option<&'a Element>,
}

fn is_queue(element: &Element) -> bool {
    ["queue", "pool"].contains(&element.name.as_str())
}

/// An element as notes and errors name it. `owner` is its queue or user.
pub fn property(element: &Element, owner: Option<&str>) -> Property {
    let name = owner.map_or_else(|| element.name.clone(), |owner| format!("{} of {owner}", element.name));
    Property::new(name, element.text.clone(), element.place)
}

/// A number that Hadoop forces into the range from 0 to `most`.
pub fn clamped(own: &Property, most: f64, properties: &Properties) -> Result<f64, ImportError> {
    let value = own.number()?.clamp(0.0, most);
    if value != own.number()? {
        properties.note_on(NoteKind::Changed, own, &format!("it counts as {value}, here as in YARN"));
    }
    Ok(value)
}

/// Adds an element if it is one of the `known`. Of two with the same name, the last counts.
fn add_field(
    fields: &mut Fields,
    known: &[&'static str],
    (element, owner): (&Element, Option<&str>),
    properties: &Properties,
) -> Result<(), ImportError> {
    let (own, name) = (property(element, owner), element.name.replace("chedulingMode", "chedulingPolicy"));
    let Some(name) = known.iter().find(|known| **known == name) else {
        let close = suggestion(&name, known.iter().copied()).map(|close| format!("; did you mean {close}?"));
        let reason = match name.to_lowercase().contains("reservation") {
            true => "Sparkyard has no reservation system".to_owned(),
            false => format!("the FairScheduler does not read it here either{}", close.unwrap_or_default()),
        };
        properties.skip(&own, &reason);
        return Ok(());
    };
    if own.raw.is_empty() {
        let value = if name.starts_with("acl") { "a space for nobody" } else { "a value" };
        return Err(own.error(&format!("it is empty, which Hadoop refuses; write {value}, or remove it")));
    }
    let reason = format!("it is set more than once, and the value on line {} counts", own.place.line);
    fields.insert(name, own).inspect(|earlier| properties.skip(earlier, &reason));
    Ok(())
}

impl<'a> Allocations<'a> {
    pub fn read(file: &'a Element, properties: &Properties) -> Result<Self, ImportError> {
        let (mut defaults, mut of_users, mut placement) = (Fields::new(), BTreeMap::<_, Fields>::new(), None);
        for element in file.children.iter().filter(|element| !is_queue(element)) {
            match (element.name.as_str(), element.attribute("name")) {
                ("user", "") => properties.skip(&property(element, None), "it names no user"),
                ("user", name) => {
                    for child in &element.children {
                        let (fields, owner) = (of_users.entry(name).or_default(), format!("user {name}"));
                        add_field(fields, &["maxRunningApps"], (child, Some(&owner)), properties)?;
                    }
                }
                ("queuePlacementPolicy", _) => {
                    let earlier = placement.replace(element).map(|earlier| property(earlier, None));
                    earlier.inspect(|earlier| properties.skip(earlier, "a later one replaces it"));
                }
                _ => add_field(&mut defaults, &AT_THE_TOP, (element, None), properties)?,
            }
        }
        let default_scheduling = match defaults.get("defaultQueueSchedulingPolicy") {
            Some(own) => match Scheduling::read(own, properties)? {
                Scheduling::Fifo => return Err(own.invalid("fair or drf, as fifo is only for single leaves")),
                scheduling => scheduling,
            },
            None => Scheduling::Fair,
        };
        let root = QueueReader { properties, default_scheduling, count: 0 }.root(file)?;
        let users = of_users.into_iter().filter_map(|(name, own)| Some((name, own.into_values().next()?)));
        Ok(Self { root, defaults, default_scheduling, users: users.collect(), placement })
    }
}

struct QueueReader<'a> {
    properties: &'a Properties,
    default_scheduling: Scheduling,
    count: usize,
}

impl QueueReader<'_> {
    fn root(&mut self, file: &Element) -> Result<Declared, ImportError> {
        let queues: Vec<_> = file.children.iter().filter(|element| is_queue(element)).collect();
        let content = match queues.iter().find(|queue| queue.attribute("name").eq_ignore_ascii_case(ROOT)) {
            Some(root) if queues.len() > 1 => {
                return Err(root.place.error("other queues stand beside root; move them inside it"));
            }
            Some(root) => root.children.iter().collect(),
            None => queues,
        };
        let root = self.queue(ROOT, ROOT.to_owned(), true, &content)?;
        match root.fields.get("schedulingPolicy").filter(|_| root.scheduling == Scheduling::Fifo) {
            Some(own) => Err(own.invalid("fair or drf, as fifo is only for single leaves")),
            None => Ok(root),
        }
    }

    fn queue(
        &mut self,
        name: &str,
        path: String,
        is_parent: bool,
        content: &[&Element],
    ) -> Result<Declared, ImportError> {
        let mut fields = Fields::new();
        for element in content.iter().filter(|element| !is_queue(element)) {
            add_field(&mut fields, &OF_A_QUEUE, (element, Some(&path)), self.properties)?;
        }
        let is_parent = is_parent || content.iter().any(|element| is_queue(element));
        let reservation = content.iter().find(|element| element.name == "reservation");
        if let Some(own) = reservation.map(|element| property(element, Some(&path))) {
            if is_parent {
                return Err(own.error("a parent queue cannot have it; remove it"));
            }
            let reason = "the queue stays a leaf, and takes the jobs that had no reservation";
            self.properties.note_on(NoteKind::Changed, &own, reason);
        }
        let scheduling = fields.get("schedulingPolicy").map(|own| Scheduling::read(own, self.properties));
        let scheduling = scheduling.transpose()?.unwrap_or(self.default_scheduling);
        let children = self.children(&path, scheduling, content)?;
        Ok(Declared {
            name: name.to_owned(),
            path,
            is_parent,
            scheduling,
            fields,
            children,
            created_levels: 0,
        })
    }

    fn children(
        &mut self,
        parent: &str,
        scheduling: Scheduling,
        content: &[&Element],
    ) -> Result<Vec<Declared>, ImportError> {
        // Two elements with the same name are one queue.
        let mut by_name = BTreeMap::<_, Vec<&Element>>::new();
        for element in content.iter().filter(|element| is_queue(element)) {
            by_name.entry(element.attribute("name")).or_default().push(element);
        }
        let mut children = Vec::new();
        for element in content.iter().filter(|element| is_queue(element)) {
            let name = element.attribute("name");
            let Some(elements) = by_name.remove(name) else { continue };
            self.count += 1;
            if self.count > MAX_QUEUES || parent.matches('.').count() >= MAX_DEPTH {
                let cause = format!("the tree passes {MAX_DEPTH} levels or {MAX_QUEUES} queues");
                return Err(element.place.error(format!("{cause}; make it smaller")));
            }
            if name.is_empty() || name.contains('.') || name.len() > 1024 {
                let remedy = "give it a name attribute with no dot, and nest the elements";
                return Err(element.place.error(format!("{} cannot name a queue; {remedy}", quoted(name))));
            }
            let path = format!("{parent}.{name}");
            let own = Property::new(format!("queue {path}"), String::new(), element.place);
            note_renaming(name, &own, self.properties);
            if elements.len() > 1 {
                self.properties.note_on(
                    NoteKind::Warning,
                    &own,
                    "it is declared more than once, and all of them count",
                );
            }
            let is_parent = elements.iter().any(|element| element.attribute("type") == "parent");
            let content: Vec<_> = elements.iter().flat_map(|element| &element.children).collect();
            let child = self.queue(name, path, is_parent, &content)?;
            if child.is_parent && child.scheduling == Scheduling::Fifo {
                self.properties
                    .skip(&own, "Hadoop does not make a parent with fifo; give it fair or drf to keep it");
            } else if !child.scheduling.fits_below(scheduling) {
                self.properties.skip(&own, "Hadoop does not make a queue with drf below one with fair; give both the same to keep it");
            } else {
                children.push(child);
            }
        }
        Ok(children)
    }
}
