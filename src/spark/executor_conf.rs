//! Writes a job's terms into Spark's own configuration. Its executors can then run just as Spark creates
//! them, even while Sparkyard is down or after it has been removed.

use std::collections::{BTreeMap, BTreeSet};

use java_properties::PropertiesWriter;
use serde_json::Value;

use super::conf::SparkConf;
use crate::policy::{Terms, from_yaml};

const IMAGE_KEYS: [&str; 2] =
    ["spark.kubernetes.container.image", "spark.kubernetes.executor.container.image"];
const PULL_SECRETS: &str = "spark.kubernetes.container.image.pullSecrets";
const NODE_SELECTOR: &str = "spark.kubernetes.executor.node.selector.";

/// This is longer than any image's name with its tag and digest.
const LONGEST_IMAGE_FIELD: usize = 512;

pub type SparkSettings = BTreeMap<String, String>;

fn resolved(terms: &Terms, image: &str) -> Option<String> {
    terms.image(image).ok().filter(|resolved| resolved != image)
}

/// The executors' images as the configuration names them.
pub fn images(conf: &SparkConf) -> impl Iterator<Item = &str> {
    IMAGE_KEYS.iter().filter_map(|key| conf.text(key))
}

/// The settings that have to change. An image key is replaced but never added, since it would override an
/// image that the job sets in its code.
pub fn settings(conf: &SparkConf, terms: &Terms) -> SparkSettings {
    let images =
        IMAGE_KEYS.iter().filter_map(|key| Some((key.to_string(), resolved(terms, conf.text(key)?)?)));
    let mut settings: SparkSettings = images.collect();
    let own = conf.text(PULL_SECRETS).into_iter().flat_map(|list| list.split(',')).map(str::trim);
    let (own, mut all): (BTreeSet<_>, BTreeSet<_>) = (own.clone().collect(), own.collect());
    all.extend(terms.images.pull_secrets.iter().map(String::as_str));
    if all != own {
        settings.insert(PULL_SECRETS.to_owned(), Vec::from_iter(all).join(","));
    }
    // Spark has no setting for tolerations. If the partition needs any, the selector alone would leave
    // the executor with no node that it can use.
    if terms.pool.tolerations.is_empty() {
        let selector =
            terms.pool.selector.iter().map(|(label, value)| (format!("{NODE_SELECTOR}{label}"), value));
        settings.extend(
            selector.filter(|(key, _)| conf.text(key).is_none()).map(|(key, value)| (key, value.clone())),
        );
    }
    settings
}

/// `spark.properties` with these settings in place of its own. Every other line stays as it is.
pub fn in_properties(properties: &str, settings: &SparkSettings) -> Option<String> {
    let is_replaced = |line: &str| {
        !line.ends_with('\\') && line.split_once('=').is_some_and(|(key, _)| settings.contains_key(key))
    };
    // If the last line ends in a backslash, the blank line keeps it from continuing into the new
    // settings.
    let kept = properties.lines().filter(|line| !is_replaced(line)).chain([""]);
    let mut text: Vec<u8> = kept.flat_map(|line| line.bytes().chain([b'\n'])).collect();
    let mut writer = PropertiesWriter::new_with_encoding(&mut text, encoding_rs::UTF_8);
    settings
        .iter()
        .try_for_each(|(key, value)| writer.write(key, value))
        .and_then(|()| writer.finish())
        .ok()?;
    String::from_utf8(text).ok()
}

/// A command line with its images resolved. A SparkConnect's server has its configuration there.
pub fn in_command(line: &str, terms: &Terms) -> String {
    let word = |word: &str| {
        let setting = word.split_once('=').filter(|(key, _)| IMAGE_KEYS.contains(key));
        let new = setting.and_then(|(key, image)| Some(format!("{key}={}", resolved(terms, image)?)));
        new.unwrap_or_else(|| word.to_owned())
    };
    line.split(' ').map(word).collect::<Vec<_>>().join(" ")
}

/// The executors' pod template with its images resolved, if any has to be.
///
/// The text is edited in place: written anew, a value such as `0644` would change its meaning.
pub fn in_template(template: &str, terms: &Terms) -> Option<String> {
    let mut wanted: Value = from_yaml(template).ok()?;
    let mut changes = BTreeMap::new();
    for list in ["/spec/initContainers", "/spec/containers"] {
        let containers = wanted.pointer_mut(list).and_then(Value::as_array_mut).into_iter().flatten();
        for image in containers.filter_map(|container| container.get_mut("image")) {
            if let Some((old, new)) =
                image.as_str().and_then(|old| Some((old.to_owned(), resolved(terms, old)?)))
            {
                *image = new.as_str().into();
                changes.insert(old, new);
            }
        }
    }
    if changes.is_empty() {
        return None;
    }
    let is_quote = |c: char| c == '"' || c == '\'' || c == ' ';
    let after_key = |rest: &str| {
        let value = rest.trim_start_matches(is_quote).strip_prefix(':')?.trim_start_matches(is_quote);
        let end = value
            .find(|c: char| is_quote(c) || c.is_whitespace() || c == ',' || c == '}')
            .unwrap_or(value.len());
        Some(format!("{}{}{}", &rest[..rest.len() - value.len()], changes.get(&value[..end])?, &value[end..]))
    };
    let mut edited = String::new();
    let mut rest = template;
    // An image's name can contain the word "image" too, so each search runs on the original text.
    while let Some((before, after)) = rest.split_once("image") {
        let near = &after[..after.floor_char_boundary(LONGEST_IMAGE_FIELD)];
        let line = near.split_inclusive(['\n', ',', '}']).next().unwrap_or_default();
        let new = after_key(line);
        edited.extend([before, "image", new.as_deref().unwrap_or_default()]);
        rest = &after[new.map_or(0, |_| line.len())..];
    }
    edited.push_str(rest);
    from_yaml::<Value>(&edited).is_ok_and(|read| read == wanted).then_some(edited)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::Role;
    use crate::testing::policy;

    fn terms() -> Terms {
        let text =
            "images: {default: 'r.io/spark:4', aliases: {my-image: 'r.io/logs:1'}, pullSecrets: [registry]}
partitions: {gpu: {nodeSelector: {pool: gpu}}}
queues: [{name: a}]";
        policy(text).terms("root.a", "gpu", Role::Executor, "4.3.0")
    }

    #[test]
    fn the_properties_get_the_real_image_the_pull_secrets_and_the_pool_once() {
        let before = "spark.app.name=caf\u{e9} \\: auto\nspark.kubernetes.container.image=auto\n\
                      spark.kubernetes.container.image.pullSecrets=own\nspark.last=a\\";
        let after = in_properties(before, &settings(&SparkConf::parse(before), &terms())).unwrap();
        let expected = "spark.app.name=caf\u{e9} \\: auto\nspark.last=a\\\n\n\
                        spark.kubernetes.container.image=r.io/spark\\:4\n\
                        spark.kubernetes.container.image.pullSecrets=own,registry\n\
                        spark.kubernetes.executor.node.selector.pool=gpu\n";
        assert_eq!(after, expected);
        assert_eq!(settings(&SparkConf::parse(&after), &terms()), SparkSettings::new());
    }

    #[test]
    fn a_template_changes_in_its_images_alone() {
        for template in [
            "spec:\n  containers:\n  - image: my-image # auto\n    imagePullPolicy: Always\n  volumes: [{mode: 0644}]",
            "{\"spec\":{\"initContainers\":[{\"image\":\"my-image\"},{\"image\":\"r.io/image:1\",\"name\":\"auto\"}]}}",
            "spec: {containers: [{image: 'my-image'}, {name: image}]}",
        ] {
            let edited = in_template(template, &terms()).unwrap();
            assert_eq!(edited, template.replace("my-image", "r.io/logs:1"));
            assert_eq!(in_template(&edited, &terms()), None);
        }
    }

    #[test]
    fn a_connect_servers_command_gets_the_real_image() {
        let line = "start.sh --conf spark.kubernetes.container.image=auto  --conf spark.mode=auto";
        assert_eq!(in_command(line, &terms()), line.replacen("=auto", "=r.io/spark:4", 1));
    }
}
