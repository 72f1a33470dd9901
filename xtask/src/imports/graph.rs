//! Finds the imports that go round in a circle, or up the layers.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::modules::Import;

/// How many of the imports of one module by another a message shows.
const MOST_SHOWN: usize = 4;

type Module<'a> = &'a [String];
/// For each module, the siblings that it imports, and where.
type Graph<'a> = BTreeMap<Module<'a>, BTreeMap<Module<'a>, Vec<&'a Import>>>;

pub fn later_layers(imports: &[Import], layers: &[&str]) -> Vec<String> {
    let layer = |path: &[String]| {
        let top = path.first()?;
        layers.iter().position(|layer| layer == top)
    };
    let faults = imports.iter().filter_map(|import| {
        let (from, to) = (layer(&import.from)?, layer(&import.to)?);
        (to > from).then(|| {
            let (from, to, place) = (layers[from], layers[to], place(import));
            format!("{from} imports the later layer {to}: {place}")
        })
    });
    faults.collect::<BTreeSet<_>>().into_iter().collect()
}

/// The shortest cycle through each module that is in one.
pub fn cycles(imports: &[Import]) -> Vec<String> {
    let mut graph = Graph::new();
    for import in imports {
        let mut pairs = import.from.iter().zip(&import.to);
        if let Some(level) = pairs.position(|(from, to)| from != to) {
            let siblings = graph.entry(&import.from[..=level]).or_default();
            let imports = siblings.entry(&import.to[..=level]).or_default();
            imports.push(import);
        }
    }
    let mut reported = BTreeSet::new();
    let cycles = graph
        .keys()
        .filter_map(|start| shortest_cycle(&graph, start));
    cycles
        .filter(|cycle| reported.insert(BTreeSet::from_iter(cycle.clone())))
        .map(|cycle| describe(&graph, &cycle))
        .collect()
}

/// It begins and ends with `start`.
fn shortest_cycle<'a>(graph: &Graph<'a>, start: Module<'a>) -> Option<Vec<Module<'a>>> {
    let (mut routes, mut seen) = (VecDeque::from([vec![start]]), BTreeSet::new());
    while let Some(route) = routes.pop_front() {
        for next in graph
            .get(route.last()?)
            .into_iter()
            .flat_map(BTreeMap::keys)
        {
            let longer = [&route[..], &[next]].concat();
            if *next == start {
                return Some(longer);
            }
            if seen.insert(next) {
                routes.push_back(longer);
            }
        }
    }
    None
}

fn describe(graph: &Graph, cycle: &[Module]) -> String {
    let names: Vec<_> = cycle.iter().map(|module| module.join("::")).collect();
    let mut text = format!("import cycle: {}", names.join(" -> "));
    for step in cycle.windows(2) {
        let imports = graph[step[0]][step[1]].iter();
        let places: BTreeSet<_> = imports.map(|import| place(import)).collect();
        for place in places.iter().take(MOST_SHOWN) {
            text += &format!("\n    {place}");
        }
        if places.len() > MOST_SHOWN {
            text += &format!("\n    and {} more", places.len() - MOST_SHOWN);
        }
    }
    text
}

fn place(import: &Import) -> String {
    format!("{} uses {}", import.file.display(), import.written)
}
