//! Turns the FairScheduler's placement rules into a policy's, and notes where they create queues.

use super::allocations::{Declared, property};
use crate::policy::MAX_DEPTH;
use crate::policy::names::full_path;
use crate::policy::text::quoted;
use crate::yarn::notes::{ImportError, NoteKind};
use crate::yarn::properties::{Properties, Property};
use crate::yarn::queue::policy_name;
use crate::yarn::source::Element;
use crate::yarn::yaml::{Keys, Yaml};

const MAX_RULES: usize = 100;

/// One name in the path that a rule gives, and whether the rule may create that queue.
#[derive(Clone)]
struct Step {
    name: StepName,
    create: bool,
}

#[derive(Clone)]
enum StepName {
    Fixed(String),
    Variable(&'static str),
}

enum Rule {
    Specified {
        create: bool,
    },
    /// The steps below root.
    Path(Vec<Step>),
    /// A queue below the one that the job asks for.
    BelowSpecified,
    Reject,
}

impl Rule {
    fn variable(name: &'static str, create: bool) -> Self {
        Self::Path(vec![Step { name: StepName::Variable(name), create }])
    }

    fn fixed(path: &str, create: bool) -> Self {
        let step = |name: &str| Step { name: StepName::Fixed(name.to_owned()), create };
        Self::Path(full_path(path).split('.').skip(1).map(step).collect())
    }

    /// Whether no job gets past it.
    fn is_final(&self) -> bool {
        match self {
            Self::Path(steps) => steps.iter().all(|step| step.create),
            Self::Reject => true,
            Self::Specified { .. } | Self::BelowSpecified => false,
        }
    }

    fn read(element: &Element, properties: &Properties) -> Result<Self, ImportError> {
        let (name, flag) = (element.attribute("name"), element.attribute("create"));
        let (own, create) = (property(element, None), flag.is_empty() || flag.eq_ignore_ascii_case("true"));
        if !create && !flag.eq_ignore_ascii_case("false") {
            properties.note_on(
                NoteKind::Changed,
                &own,
                "in create, any text but true counts as false, here as in YARN",
            );
        }
        let rule = match (name, element.attribute("queue")) {
            ("specified", _) => Self::Specified { create },
            ("user" | "nestedUserQueue", _) => Self::variable("$user", create),
            ("primaryGroup", _) => Self::variable("$primaryGroup", create),
            ("secondaryGroupExistingQueue", _) => Self::variable("$secondaryGroup", false),
            ("default", path) if path.matches('.').count() > MAX_DEPTH || path.len() > 1024 => {
                return Err(
                    own.error(&format!("its queue passes {MAX_DEPTH} levels or 1024 bytes; shorten it"))
                );
            }
            ("default", path) if path.split('.').any(str::is_empty) => Self::fixed("default", create),
            ("default", path) => Self::fixed(path, create),
            ("reject", _) => Self::Reject,
            _ => {
                let names = "specified, user, primaryGroup, secondaryGroupExistingQueue, nestedUserQueue, default or reject";
                return Err(own.error(&format!("{} is no rule's name; write {names}", quoted(name))));
            }
        };
        let Some(inner) = element.children.iter().rfind(|child| child.name == "rule") else {
            return match name {
                "nestedUserQueue" => {
                    Err(own.error("nestedUserQueue needs a rule inside it; add one for the parent"))
                }
                _ => Ok(rule),
            };
        };
        let inner_name = inner.attribute("name");
        let may_nest = name != "default"
            && inner_name != "nestedUserQueue"
            && inner_name != name.replace("nestedUserQueue", "user");
        match (Self::read(inner, properties)?, rule) {
            (Self::Path(parent), Self::Path(steps)) if may_nest => Ok(Self::Path([parent, steps].concat())),
            (Self::Specified { .. } | Self::BelowSpecified, Self::Path(_)) if may_nest => {
                Ok(Self::BelowSpecified)
            }
            _ => Err(own.error(&format!("{name} cannot hold the rule {inner_name}; remove that one"))),
        }
    }
}

/// The policy's `placement`. It sets the `created_levels` of the queues.
pub fn rules(
    file: Option<&Element>,
    root: &mut Declared,
    properties: &Properties,
) -> Result<Yaml, ImportError> {
    let rules = file.map_or_else(|| from_site(properties), |file| from_file(file, properties))?;
    let mut written = Vec::new();
    for (rule, source) in rules {
        let left_out = |reason: &str| source.iter().for_each(|source| properties.skip(source, reason));
        match rule {
            Rule::Reject => written.push(vec![("refuse", Yaml::plain(true))]),
            Rule::BelowSpecified => left_out("a policy cannot place a job below the queue that it names"),
            Rule::Specified { create } => written.push(specified(create, root, properties)),
            Rule::Path(steps) if reaches_leaf(root, &steps) => written.push(path(&steps, root)),
            Rule::Path(_) => {
                left_out("it can find no leaf queue, as its queue is not declared or is of the wrong kind")
            }
        }
    }
    if written.is_empty() {
        written.push(vec![("refuse", Yaml::plain(true))]);
    }
    Ok(Yaml::List(written.into_iter().map(Yaml::map).collect()))
}

type Rules = Vec<(Rule, Option<Property>)>;

fn from_file(file: &Element, properties: &Properties) -> Result<Rules, ImportError> {
    if file.children.len() > MAX_RULES {
        return Err(file.place.error(format!("there are more than {MAX_RULES} rules; remove some")));
    }
    let (mut rules, mut last) = (Rules::new(), None);
    for element in &file.children {
        let (rule, own) = (Rule::read(element, properties)?, property(element, None));
        match last.filter(|_| rules.last().is_some_and(|(last, _)| last.is_final())) {
            // Hadoop 2 allows this, and Cloudera Manager writes it.
            Some("nestedUserQueue") => properties.skip(&own, "the rule before it places every job"),
            Some(_) => {
                return Err(own.error(
                    "the rule before it places every job; remove one, or give that create=\"false\"",
                ));
            }
            None => {
                last = Some(element.attribute("name"));
                rules.push((rule, Some(own)));
            }
        }
    }
    if !rules.last().is_some_and(|(last, _)| last.is_final()) {
        return Err(file
            .place
            .error("a job could get past the last rule; end with the rule default or reject"));
    }
    Ok(rules)
}

fn from_site(properties: &Properties) -> Result<Rules, ImportError> {
    let is_on = |key: &str| {
        let name = format!("yarn.scheduler.fair.{key}");
        if !properties.has_site {
            properties.assume(&name, "it was true; pass --yarn-site to read it");
        }
        properties.site(&name).map_or(Ok(true), Property::flag)
    };
    let (create, by_user) = (is_on("allow-undeclared-pools")?, is_on("user-as-default-queue")?);
    let mut rules = vec![Rule::Specified { create }];
    rules.extend(by_user.then(|| Rule::variable("$user", create)));
    rules.extend((!create || !by_user).then(|| Rule::fixed("default", true)));
    Ok(rules.into_iter().map(|rule| (rule, None)).collect())
}

fn specified(create: bool, root: &mut Declared, properties: &Properties) -> Keys {
    fn open_every_parent(queue: &mut Declared) {
        queue.created_levels = queue.created_levels.max(usize::from(queue.is_parent));
        queue.children.iter_mut().for_each(open_every_parent);
    }
    if create {
        open_every_parent(root);
        let reason = "a job creates the queue that it names only just below a declared parent; nest a childTemplate for each further level";
        properties.note(NoteKind::Changed, None, "the rule specified", reason);
    }
    let reason =
        "a job that names root.default counts as naming no queue, as one that names default did in YARN";
    properties.note(NoteKind::Changed, None, "the rule specified", reason);
    let missing = if create { ("create", Yaml::plain(true)) } else { ("ifMissing", Yaml::plain("skip")) };
    vec![("queue", Yaml::plain("$requested")), missing, ("ignore", Yaml::texts(&["default"]))]
}

impl Step {
    fn matches(&self, queue: &Declared) -> bool {
        !matches!(&self.name, StepName::Fixed(name) if *name != queue.name)
    }

    /// Whether it can name a queue below `parent` that is not declared, and may create that.
    fn creates_below(&self, parent: &Declared) -> bool {
        let is_declared = matches!(self.name, StepName::Fixed(_))
            && parent.children.iter().any(|child| self.matches(child));
        self.create && parent.is_parent && !is_declared
    }
}

fn reaches_leaf(queue: &Declared, steps: &[Step]) -> bool {
    let Some((step, rest)) = steps.split_first() else { return !queue.is_parent };
    step.creates_below(queue) && rest.iter().all(|step| step.create)
        || queue.children.iter().any(|child| step.matches(child) && reaches_leaf(child, rest))
}

/// Notes where the steps create queues, and returns whether they do anywhere.
fn open(queue: &mut Declared, steps: &[Step]) -> bool {
    let Some((step, rest)) = steps.split_first() else { return false };
    let mut creates = step.creates_below(queue) && rest.iter().all(|step| step.create);
    if creates {
        queue.created_levels = queue.created_levels.max(steps.len());
    }
    for child in queue.children.iter_mut().filter(|child| step.matches(child)) {
        creates |= open(child, rest);
    }
    creates
}

fn path(steps: &[Step], root: &mut Declared) -> Keys {
    let names = steps.iter().map(|step| match &step.name {
        StepName::Fixed(name) => policy_name(name),
        StepName::Variable(name) => (*name).to_owned(),
    });
    let mut keys = vec![("queue", Yaml::text(&format!("root.{}", names.collect::<Vec<_>>().join("."))))];
    keys.extend(open(root, steps).then(|| ("create", Yaml::plain(true))));
    keys
}
