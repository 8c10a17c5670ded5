//! spark-submit's command line: options up to the first other word, which is the application.

use std::ffi::OsString;

const SWITCHES: [&str; 8] =
    ["--help", "-h", "--load-spark-defaults", "--supervise", "--usage-error", "--verbose", "-v", "--version"];
const WITH_VALUE: [&str; 32] = [
    "--archives",
    "--class",
    "--conf",
    "-c",
    "--deploy-mode",
    "--driver-class-path",
    "--driver-cores",
    "--driver-default-class-path",
    "--driver-java-options",
    "--driver-library-path",
    "--driver-memory",
    "--exclude-packages",
    "--executor-cores",
    "--executor-memory",
    "--extra-properties-file",
    "--files",
    "--jars",
    "--keytab",
    "--kill",
    "--master",
    "--name",
    "--num-executors",
    "--packages",
    "--principal",
    "--properties-file",
    "--proxy-user",
    "--py-files",
    "--queue",
    "--remote",
    "--repositories",
    "--status",
    "--total-executor-cores",
];
/// The options of `sparkyard submit` itself, which may stand among spark-submit's.
const OWN_SWITCHES: [&str; 3] = ["--dry-run", "--help", "-h"];
const OWN_WITH_VALUE: [&str; 8] = [
    "--context",
    "--kubeconfig",
    "--namespace",
    "-n",
    "--output",
    "-o",
    "--spark-submit",
    "--sparkyard-namespace",
];

#[derive(Default)]
pub struct CommandLine {
    pub own: Vec<OsString>,
    /// spark-submit's options as they were written.
    pub written: Vec<OsString>,
    /// spark-submit's options by name and value. A switch has an empty value.
    options: Vec<(String, String)>,
    /// The application and its arguments, which are passed on unread.
    pub application: Vec<OsString>,
    /// The first option that Spark 3.5 and 4 do not have, or that lacks its value.
    pub bad_option: Option<String>,
}

impl CommandLine {
    pub fn parse(mut words: &[OsString]) -> Self {
        let mut line = Self::default();
        while let Some(word) =
            words.first().map(|word| word.to_string_lossy()).filter(|word| word.starts_with('-'))
        {
            let attached = match word.split_at_checked(2) {
                Some((short @ ("-n" | "-o"), value)) if !value.is_empty() => Some((short, value)),
                _ => word.split_once('=').filter(|(name, value)| name.starts_with("--") && !value.is_empty()),
            };
            let name = attached.map_or(&*word, |(name, _)| name);
            let next = words.get(1).map(|next| next.to_string_lossy());
            let wants_value = WITH_VALUE.contains(&name) || OWN_WITH_VALUE.contains(&name);
            let is_known = wants_value || SWITCHES.contains(&name) || OWN_SWITCHES.contains(&name);
            // An unknown option is assumed to have a value, as one of a later Spark most likely does. If
            // it is a typing error, spark-submit says so.
            let next = next
                .filter(|next| attached.is_none() && (wants_value || !is_known && !next.starts_with('-')));
            let value = attached.map(|(_, value)| value).or(next.as_deref());
            if !is_known || wants_value && value.is_none() {
                line.bad_option.get_or_insert(name.split('=').next().unwrap_or(name).to_owned());
            }
            let (taken, rest) = words.split_at(1 + usize::from(next.is_some()));
            if OWN_SWITCHES.contains(&name) || OWN_WITH_VALUE.contains(&name) {
                line.own.extend_from_slice(taken);
            } else {
                line.written.extend_from_slice(taken);
                let name = if name == "-c" { "--conf" } else { name };
                line.options.push((name.to_owned(), value.unwrap_or_default().to_owned()));
            }
            words = rest;
        }
        Self { application: words.to_vec(), ..line }
    }

    pub fn all<'a>(&'a self, option: &'a str) -> impl Iterator<Item = &'a str> {
        self.options.iter().filter(move |(name, _)| name == option).map(|(_, value)| value.as_str())
    }

    /// As in spark-submit, the last one counts.
    pub fn get<'a>(&'a self, option: &'a str) -> Option<&'a str> {
        self.all(option).last()
    }
}
