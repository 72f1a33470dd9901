//! Takes the words out of command lines, which can hold secrets.
//!
//! The diagnosis only compares such words and prints a program's name. So one word always gets the same
//! placeholder, and the names of programs and the ids of containers stay.

use std::collections::{HashMap, HashSet};

use tracer_core::model::{ContainerId, Name};
use tracer_core::node::observation::{ApiEvent, Hook, Observation, Runtime};

use super::Input;

pub fn redact(inputs: &mut [Input], is_container: impl Fn(&ContainerId) -> bool) {
    let lines: Vec<&mut Vec<Name>> = inputs.iter_mut().flat_map(command_lines).collect();
    let programs = lines.iter().filter_map(|line| program(line));
    let programs: HashSet<String> = programs.map(str::to_owned).collect();
    let mut numbers: HashMap<String, usize> = HashMap::new();
    let mut replace = |word: &str| {
        if programs.contains(word) || ContainerId::parse(word).is_some_and(|id| is_container(&id)) {
            return word.to_owned();
        }
        let next = numbers.len() + 1;
        format!("<{}>", numbers.entry(word.to_owned()).or_insert(next))
    };
    for argument in lines.into_iter().flatten() {
        // A shell's script is one argument of the hook, and several of the process that it starts.
        let words: Vec<String> = argument
            .as_str()
            .split_whitespace()
            .map(&mut replace)
            .collect();
        *argument = Name::new(words.join(" "));
    }
}

/// A process can write anything over its own name, so only what could be a path counts.
fn program(line: &[Name]) -> Option<&str> {
    let word = line.first()?.as_str().split_whitespace().next()?;
    Some(word).filter(|word| !word.contains(['=', '@']))
}

fn command_lines(input: &mut Input) -> Vec<&mut Vec<Name>> {
    let hooks = match input {
        Input::Inspection(found, _) => return found.arguments.values_mut().collect(),
        Input::Observation(observation) => hooks(observation),
        _ => Vec::new(),
    };
    let commands = hooks.into_iter().filter_map(|hook| match hook {
        Hook::Exec(command) => Some(command),
        _ => None,
    });
    commands.collect()
}

fn hooks(observation: &mut Observation) -> Vec<&mut Hook> {
    let pods = match observation {
        Observation::Api { event, .. } => match event {
            ApiEvent::Listed(pods) => pods,
            ApiEvent::Changed(pod) | ApiEvent::Removed(pod) => std::slice::from_mut(pod),
            _ => &mut [],
        },
        Observation::Runtime(Runtime::Answered(containers)) => {
            return containers
                .iter_mut()
                .flat_map(|it| &mut it.pre_stop)
                .collect();
        }
        _ => &mut [],
    };
    let containers = pods.iter_mut().flat_map(|pod| &mut pod.containers);
    containers
        .flat_map(|it| it.pre_stop.iter_mut().chain(&mut it.post_start))
        .collect()
}
