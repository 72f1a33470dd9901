//! `why`: an answer for each pod that the user means, from its node or else from the API server.

use std::collections::{BTreeMap, BTreeSet};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use jiff::Timestamp;
use tracer_core::model::{Gap, Report, Verdict, text};
use tracer_core::node::api_objects::{Node, Pod};
use tracer_core::node::observation::NodeHealth;
use tracer_core::wording::Changes;
use tracer_core::wording::style::{FAINT, paint};

use crate::answer::{self, Answer};
use crate::claims::{self, Lead};
use crate::cli::{Cli, Format, WhyArgs};
use crate::explain;
use crate::fleet::{Fleet, Silent, side_by_side};
use crate::kubectl::{Kubectl, Scope};
use crate::output::{self, Exit};
use crate::select::{NoSuchPod, Nodes, Subject};

const FOLLOW_INTERVAL: Duration = Duration::from_secs(2);
/// In text. The JSON names them all.
const SILENT_NODES_NAMED: usize = 20;

#[derive(Default)]
struct Round {
    answers: Vec<Answer>,
    /// Of the pods that could not be explained, and the nodes that had to answer and did not.
    complaints: Vec<String>,
    silent: Silent,
    place: Option<String>,
}

/// What one node is asked.
#[derive(Default)]
struct Questions<'a> {
    pods: Vec<&'a Pod>,
    leads: Vec<&'a Lead>,
    wants_all: bool,
}

pub fn run(cli: &Cli, kubectl: &Kubectl, args: &WhyArgs) -> Result<Exit> {
    let round = Round::ask(cli, kubectl, args)?;
    if args.follow {
        return follow(cli, kubectl, args, round);
    }
    let is_unanswered = round.answers.is_empty() && !round.complaints.is_empty();
    let (answer, complaints, place) = round.merge();
    if !is_unanswered {
        output::result(cli.output, &answer.json(), words(&answer, place))?;
    }
    complaints
        .iter()
        .for_each(|complaint| output::complain(complaint));
    Ok(if complaints.is_empty() {
        Exit::blocked_if(answer.is_blocked)
    } else {
        Exit::Failed
    })
}

fn words(answer: &Answer, place: Option<String>) -> String {
    let report = &answer.report;
    let Some(place) = place.filter(|_| report.pods.is_empty() && report.node_findings.is_empty())
    else {
        return answer.text();
    };
    let notes = report.notes.iter().map(|note| format!("Note: {note}"));
    let limits = report.gaps.iter().map(Gap::sentence).chain(notes);
    let limits = String::from_iter(limits.map(|line| format!("{}\n", paint(FAINT, line))));
    format!(
        "No pod is being deleted {}.\n{limits}",
        text::printable(&place)
    )
}

fn follow(cli: &Cli, kubectl: &Kubectl, args: &WhyArgs, mut round: Round) -> Result<Exit> {
    let (mut changes, mut heard) = (Changes::default(), BTreeSet::new());
    loop {
        let (answer, complaints, _) = round.merge();
        // Whatever is missing from an answer with a complaint may well be there.
        let news = complaints
            .is_empty()
            .then(|| changes.tell(&answer.report, Timestamp::now()));
        match (news.flatten(), cli.output) {
            (Some(news), Format::Text) => output::write(news)?,
            (Some(_), Format::Json) => output::json_text(&answer.json().to_string())?,
            (None, _) => {}
        }
        if complaints.is_empty() && answer.report.is_clear() {
            return Ok(Exit::Clear);
        }
        for complaint in complaints.into_iter().filter(|it| heard.insert(it.clone())) {
            output::complain(&complaint);
        }
        thread::sleep(FOLLOW_INTERVAL);
        round = Round::ask(cli, kubectl, args).unwrap_or_else(|error| Round {
            complaints: Vec::from_iter((!error.is::<NoSuchPod>()).then(|| format!("{error:#}"))),
            ..Round::default()
        });
    }
}

impl Round {
    fn ask(cli: &Cli, kubectl: &Kubectl, args: &WhyArgs) -> Result<Self> {
        if let Some(node) = &args.node {
            return Self::of_node(node, cli, kubectl, args.pod.as_deref());
        }
        let subject = match &args.pod {
            Some(target) => Subject::named(kubectl, Scope::of(cli), target)?,
            None => Subject::in_scope(kubectl, Scope::of(cli), args.selector.as_deref())?,
        };
        let mut round = Self {
            place: Some(subject.place.clone()),
            ..Self::default()
        };
        let mut remarks = answer::empty();
        let leads = claims::follow(kubectl, &subject, &mut remarks.gaps);
        remarks.notes.extend(leads.iter().map(Lead::note));

        let mut questions: BTreeMap<&str, Questions> = BTreeMap::new();
        for pod in &subject.pods {
            match &pod.spec.node_name {
                Some(node) => questions.entry(node).or_default().pods.push(pod),
                None => round.add(explain::unscheduled(pod)),
            }
        }
        leads
            .iter()
            .for_each(|lead| questions.entry(&lead.node).or_default().leads.push(lead));
        if !questions.is_empty() || subject.nodes != Nodes::None {
            round.ask_nodes(cli, kubectl, questions, &subject.nodes, &mut remarks);
        }
        if !remarks.gaps.is_empty() || !remarks.notes.is_empty() {
            round.add(Answer::of(remarks));
        }
        Ok(round)
    }

    fn of_node(node: &str, cli: &Cli, kubectl: &Kubectl, pod: Option<&str>) -> Result<Self> {
        let pod = pod.map(|pod| {
            pod.strip_prefix("pod/")
                .or(pod.strip_prefix("pods/"))
                .unwrap_or(pod)
        });
        let pod = pod.map(|pod| match &cli.namespace {
            Some(namespace) if !pod.contains('/') => format!("{namespace}/{pod}"),
            _ => pod.to_owned(),
        });
        let answer = Fleet::find(kubectl, cli)
            .connect(node)
            .and_then(|it| it.why(pod.as_deref()));
        let answer = answer.with_context(|| format!("cannot ask the node {node}"))?;
        Ok(Self {
            answers: vec![answer.said_by(node)],
            ..Self::default()
        })
    }

    fn ask_nodes(
        &mut self,
        cli: &Cli,
        kubectl: &Kubectl,
        questions: BTreeMap<&str, Questions>,
        whole: &Nodes,
        remarks: &mut Report<Verdict>,
    ) {
        let fleet = Fleet::find(kubectl, cli);
        let nodes = match Vec::from_iter(questions.keys())[..] {
            [only] if *whole == Nodes::None => kubectl
                .get::<Node>(Scope::Current, "node", only)
                .map(Vec::from_iter),
            _ => kubectl.list::<Node>(Scope::Current, "nodes", &[]),
        };
        let nodes = nodes.ok().map(|nodes| {
            BTreeMap::from_iter(nodes.into_iter().map(|it| (it.metadata.name.clone(), it)))
        });
        let mut questions: BTreeMap<&str, Questions> = questions;
        let whole = match whole {
            Nodes::None => Vec::new(),
            Nodes::One(node) => vec![node.as_str()],
            Nodes::All => {
                let mut all = claims::or_gap(
                    fleet.nodes(),
                    "what force-deleted pods left behind",
                    &mut remarks.gaps,
                );
                let others = nodes
                    .iter()
                    .flat_map(BTreeMap::keys)
                    .filter(|_| fleet.nodes().is_ok());
                all.extend(others.map(String::as_str));
                all
            }
        };
        whole
            .into_iter()
            .for_each(|node| questions.entry(node).or_default().wants_all = true);
        // The nodes that have a pod to explain come first, in case the time runs out.
        let mut questions = Vec::from_iter(questions);
        questions.sort_by_key(|(_, questions)| questions.pods.is_empty());
        let replies = side_by_side(&questions, fleet.parallel, |(node, questions)| {
            let health = nodes.as_ref().map_or(NodeHealth::Fine, |nodes| {
                explain::health_of(nodes.get(*node))
            });
            questions.ask(node, &health, &fleet)
        });
        for ((node, _), (answers, silence)) in questions.iter().zip(replies) {
            answers.into_iter().for_each(|answer| self.add(answer));
            silence
                .iter()
                .for_each(|reason| self.silent.note(node, reason));
        }
    }

    fn add(&mut self, answer: Result<Answer>) {
        match answer {
            Ok(answer) => self.answers.push(answer),
            Err(error) => self.complaints.push(format!("{error:#}")),
        }
    }

    fn merge(self) -> (Answer, Vec<String>, Option<String>) {
        let mut answer = Answer::merged(self.answers);
        let gap = |nodes| Gap::Other(format!("what is left on {nodes}"));
        answer
            .report
            .gaps
            .extend(self.silent.lines(SILENT_NODES_NAMED).map(gap));
        answer
            .document
            .gaps
            .extend(self.silent.lines(usize::MAX).map(gap));
        (answer, self.complaints, self.place)
    }
}

impl Questions<'_> {
    /// The answers, and why the node gave none on all that it knows.
    fn ask(
        &self,
        node: &str,
        health: &NodeHealth,
        fleet: &Fleet,
    ) -> (Vec<Result<Answer>>, Option<String>) {
        let in_words = |error: anyhow::Error| format!("{error:#}");
        let daemon = if health.may_answer() {
            fleet.connect(node).map_err(in_words)
        } else {
            Err("it cannot be reached".to_owned())
        };
        let why = |pod| {
            let answer = daemon
                .as_ref()
                .map_err(String::clone)?
                .why(pod)
                .map_err(in_words);
            answer.map(|answer| answer.said_by(node))
        };
        let needs_all = self.wants_all || !self.leads.is_empty();
        let mut all = (needs_all || self.pods.len() > 1).then(|| why(None));
        if let Some(Ok(all)) = all.as_mut().filter(|_| !self.wants_all) {
            let is_asked = |verdict: &Verdict| {
                self.pods
                    .iter()
                    .any(|pod| pod.metadata.uid == verdict.status.pod.uid.as_str())
                    || self.leads.iter().any(|lead| lead.concerns_pod(verdict))
            };
            all.narrow(is_asked, |finding| {
                self.leads.iter().any(|lead| lead.concerns(finding))
            });
        }
        let (all, silence) = match all.transpose() {
            Ok(all) => (all, None),
            Err(silence) => (None, Some(silence)),
        };
        let listed = || all.iter().flat_map(|all| &all.report.pods);
        let others = self
            .pods
            .iter()
            .filter(|pod| !listed().any(|it| it.status.pod.uid.as_str() == pod.metadata.uid));
        let mut answers = Vec::from_iter(others.map(|pod| {
            // Any pod can claim to be a mirror, and the daemon knows which ones are.
            let asked = silence
                .clone()
                .map_or_else(|| why(Some(&pod.metadata.uid)), Err);
            asked.or_else(|silence| explain(pod, node, health, &silence))
        }));
        answers.extend(all.map(Ok));
        (answers, silence.filter(|_| needs_all))
    }
}

fn explain(pod: &Pod, node: &str, health: &NodeHealth, silence: &str) -> Result<Answer> {
    explain::without_node(pod, node, health, silence)?.ok_or_else(|| {
        anyhow!(
            "only the node {node} can explain {}, but: {silence}\n\
             To look there without a daemon, with podhold's image as IMAGE:\n  \
             kubectl debug node/{node} -it --profile=sysadmin --image=IMAGE -- podhold why {}",
            pod.title(),
            pod.uid_on_node()
        )
    })
}
