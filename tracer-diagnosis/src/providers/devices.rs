//! A block device waits for those who have it open, and for what is mounted from it or built on it.

use tracer_core::node::mount::Device;

use super::prelude::*;

pub const PROVIDER: Provider = Provider::new(edges).needs(needs);

/// Finding a device's users takes a look at every descriptor on the node.
fn needs(pod: &PodFacts, Request { plan, .. }: &mut Request) {
    for (staged, _, error) in failing_stagings(pod) {
        plan.devices.extend(device_of(pod, staged));
        let named = error.subject.path.iter();
        let named = named.filter(|it| it.is_within(&NodePath::new("/dev")));
        plan.device_files.extend(named.cloned());
    }
}

fn edges<'a>(pod: &PodFacts<'a>, from: &Node<'a>) -> Vec<Edge<'a>> {
    match from {
        Node::Gate(Gate::Cleanup) => {
            let stagings = failing_stagings(pod);
            let edge = |(staged, place, error): (&StagedVolume, Place, _)| {
                let edge = mounted_elsewhere(pod, staged, error);
                let mut edge = edge.or_else(|| in_use(pod, staged, error))?;
                let label = pod.paths.label(&place);
                edge.summary = format!("{label} cannot be unstaged: {}", edge.summary);
                Some(edge.through(&place).at(&staged.path))
            };
            stagings.filter_map(edge).collect()
        }
        Node::Device(device) => Vec::from_iter(on_top(pod, device)),
        _ => Vec::new(),
    }
}

fn failing_stagings<'a>(
    pod: &PodFacts<'a>,
) -> impl Iterator<Item = (&'a StagedVolume, Place, &'a LoggedError)> {
    let stagings = pod.paths.abandoned_stagings();
    stagings.filter_map(|(staged, place)| {
        let error = pod.log.error_at(&pod.paths, &place)?;
        Some((staged, place, error))
    })
}

/// The device that is or was mounted at a staging path.
fn device_of(pod: &PodFacts, staged: &StagedVolume) -> Option<Device> {
    let (mut mounts, mut past) = (pod.paths.mounts.iter(), pod.history.devices.iter());
    let mounted = mounts.find(|it| it.mount.point.is_within(&staged.path));
    let remembered = || Some(*past.find(|(_, (_, point))| *point == staged.path)?.0);
    mounted.map(|it| it.mount.device).or_else(remembered)
}

/// kubelet does not unstage a volume that is mounted anywhere else in its namespace ([source]).
///
/// [source]: https://github.com/kubernetes/kubernetes/blob/v1.32.0/pkg/volume/util/operationexecutor/operation_generator.go
fn mounted_elsewhere<'a>(
    pod: &PodFacts<'a>,
    staged: &StagedVolume,
    error: &'a LoggedError,
) -> Option<Edge<'a>> {
    let own = pod.paths.own_mount(&staged.path)?.mount;
    let table = &pod.node.survey.mounts;
    let is_other = |it: &&Mount| {
        (it.device, &it.root) == (own.device, &own.root) && table.site(it) != table.site(own)
    };
    let others = Vec::from_iter(table.iter().filter(is_other));
    let first = *others.first()?;
    let points = some_of(others.iter().map(|other| &other.point));
    let holders = others.iter().map(|it| mount_as_holder(it, Via::OtherMount));
    let summary = "it is also mounted at another path";
    let edge = Edge::new(Wait::MountedElsewhere(first), Pace::Fails(error), summary)
        .to(Culprit::at(CulpritKind::Mount, &first.point))
        .holders(holders.collect());
    Some(edge.evidence([format!("{} is also mounted at {points}", own.source)]))
}

fn in_use<'a>(
    pod: &PodFacts<'a>,
    staged: &StagedVolume,
    error: &'a LoggedError,
) -> Option<Edge<'a>> {
    let device = device_of(pod, staged);
    let mut holders = Holders(pod).device_users(|user| {
        Some(user.device) == device || Some(&user.path) == error.subject.path.as_ref()
    });
    // A driver opens its own devices as it works.
    let csi = staged.csi.as_ref();
    let driver = csi.and_then(|csi| pod.node.driver_process(&csi.driver));
    holders.retain(|holder| holder.pid.is_none() || holder.pid != driver.map(|it| it.actor.pid));
    let first = holders.first()?;
    let (path, mut users) = (&first.path, pod.node.inspection.device_users.iter());
    let is_certain = users.any(|user| user.path == *path && Some(user.device) == device);
    let summary = format!("its device {path} is in use");
    let evidence = format!("the driver cannot close or detach {path} while it is open");
    let edge = Edge::new(Wait::DeviceUser { is_certain }, Pace::Fails(error), summary);
    let edge = edge.held_by(pod.node, first).evidence([evidence]);
    Some(edge.holders(holders))
}

/// `losetup -d` succeeds on a device that is still in use, and frees nothing.
fn on_top<'a>(pod: &PodFacts<'a>, device: &NodePath) -> Option<Edge<'a>> {
    let stack = pod.node.inspection.device_stacks.get(device);
    let stack = stack.and_then(|stack| stack.first());
    let top = stack.map(|name| NodePath::new("/dev/mapper").join(name));
    let source = top.as_ref().unwrap_or(device);
    let mut mounts = pod.node.survey.mounts.iter();
    let mount = mounts.find(|it| it.is_on_block_device() && NodePath::new(&it.source) == *source);
    let user = match mount {
        Some(mount) => Culprit::at(CulpritKind::Mount, &mount.point),
        None => Culprit::at(CulpritKind::Device, &top?),
    };
    let wait = mount.map_or(Wait::DeviceOnDevice(device.clone()), Wait::MountOnDevice);
    Some(Edge::new(wait, Pace::Fault, format!("it is itself in use by {user}")).to(user))
}
