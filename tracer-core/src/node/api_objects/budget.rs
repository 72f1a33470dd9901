//! How much is kept of one pod's containers.

use crate::node::api_json::bounded::size_of_name;
use crate::node::observation::{ApiContainer, Hook, Outcome};

/// In bytes.
pub struct Budget(usize);

impl Budget {
    /// kubelet limits the pods that run, but not those that it has refused or that have finished.
    pub fn for_pod(outcome: Option<Outcome>) -> Self {
        Self(if outcome.is_some() { 4 << 10 } else { 24 << 10 })
    }

    /// The containers that fit, and whether those are all. The hooks' arguments are the first to go.
    pub fn keep(self, all: impl Iterator<Item = ApiContainer>) -> (Vec<ApiContainer>, bool) {
        let mut containers: Vec<_> = all.collect();
        if containers.iter().map(size).sum::<usize>() > self.0 {
            containers.iter_mut().for_each(drop_arguments);
        }
        let (count, mut total) = (containers.len(), 0);
        containers.retain(|container| {
            total += size(container);
            total <= self.0
        });
        containers.shrink_to_fit();
        let has_all = containers.len() == count;
        (containers, has_all)
    }
}

fn size(container: &ApiContainer) -> usize {
    let hooks = container.pre_stop.iter().chain(&container.post_start);
    let words = hooks.flat_map(|hook| match hook {
        Hook::Exec(command) => &command[..],
        Hook::Sleep(_) | Hook::Http => &[],
    });
    let names = words.chain([&container.name, &container.image]);
    size_of::<ApiContainer>() + names.map(size_of_name).sum::<usize>()
}

fn drop_arguments(container: &mut ApiContainer) {
    for hook in container
        .pre_stop
        .iter_mut()
        .chain(&mut container.post_start)
    {
        if let Hook::Exec(command) = hook {
            command.truncate(1);
            command.shrink_to_fit();
        }
    }
}
