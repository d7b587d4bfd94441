//! Reports to the manager, and follows its orders. Work goes on while the manager is away.

use std::{
    sync::mpsc::{self, Receiver, RecvTimeoutError},
    thread::{self, sleep},
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use corten_agent_protocol::{Order, REPORT_PATH, Report, State, Task, Ticket};

use crate::{inventory::Server, network, progress::Progress, say, work};

const BETWEEN_REPORTS: Duration = Duration::from_secs(10);
/// Work that is over by then needs no report of its start.
const BEFORE_FIRST_REPORT: Duration = Duration::from_millis(500);
const BETWEEN_DESCRIPTIONS: Duration = Duration::from_secs(60);
const WHILE_CROWDED: Duration = Duration::from_secs(4);
const BETWEEN_TRIES: Duration = Duration::from_millis(500);

struct Job {
    progress: Progress,
    outcome: Receiver<State>,
}

impl Job {
    fn start(task: Task, server: &Server) -> Self {
        let (progress, server, (sender, outcome)) = (Progress::default(), server.clone(), mpsc::channel());
        let job = Self { progress: progress.clone(), outcome };
        thread::spawn(move || {
            let state = work::carry_out(&task, &server, &progress).unwrap_or_else(|error| {
                say(format!("failed: {error:#}"));
                State::Failed(format!("{error:#}"))
            });
            sender.send(state)
        });
        job
    }

    fn state(&self, patience: Duration) -> State {
        match self.outcome.recv_timeout(patience) {
            Ok(state) => state,
            Err(RecvTimeoutError::Timeout) => State::Working(self.progress.describe()),
            Err(RecvTimeoutError::Disconnected) => State::Failed("the agent met a bug; see the console".into()),
        }
    }
}

/// Two tasks must never have the disk at once.
impl Drop for Job {
    fn drop(&mut self) {
        self.progress.cancel();
        let _ = self.outcome.recv();
    }
}

enum Answer {
    Order(Order),
    Nothing,
    /// The manager has no room for it now.
    Later,
    /// The manager no longer knows this boot, or this agent.
    Dismissed(String),
}

pub fn run(ticket: &Ticket, server: &Server) -> Result<()> {
    let manager = corten_download::http_client(corten_download::certificates(&ticket.authority)?, None);
    let agent = hex::encode(rand::random::<[u8; 16]>());
    let mut report = Report { agent, identity: server.identity(), order: 0, state: State::Idle };
    let (mut job, mut complaint) = (None, String::new());
    let mut described = Instant::now();
    let mut complain = |text: String| {
        if !text.is_empty() && text != complaint {
            say(&text);
        }
        complaint = text;
    };
    say(format!("server with {}; reporting to {}", report.identity, ticket.manager));
    loop {
        let mut patience = BETWEEN_TRIES;
        match post(&manager, ticket, &report) {
            Ok(Answer::Order(order)) if order.number > report.order => {
                drop(job.take());
                (job, patience) = (Some(Job::start(order.task, server)), BEFORE_FIRST_REPORT);
                (report.order, report.state) = (order.number, State::Working(String::new()));
            }
            Ok(Answer::Order(_) | Answer::Nothing) => {
                complain(String::new());
                patience = BETWEEN_REPORTS;
            }
            Ok(Answer::Later) => sleep(WHILE_CROWDED.mul_f64(rand::random_range(0.5..1.5))),
            Ok(Answer::Dismissed(why)) => {
                complain(format!("the manager says: {why}"));
                job.iter().for_each(|job| job.progress.cancel());
                sleep(BETWEEN_REPORTS);
            }
            Err(error) => {
                complain(format!("cannot reach the manager, and keeps trying: {error:#}"));
                if described.elapsed() > BETWEEN_DESCRIPTIONS {
                    say(format!("its network is:{}", network::describe()));
                    described = Instant::now();
                }
                sleep(BETWEEN_TRIES);
            }
        }
        // Otherwise it is the manager that waits, until it has an order.
        if let (State::Working(_), Some(job)) = (&report.state, &job) {
            report.state = job.state(patience);
            if let (State::Working(progress), BETWEEN_REPORTS) = (&report.state, patience) {
                say(progress);
            }
        }
    }
}

fn post(manager: &ureq::Agent, ticket: &Ticket, report: &Report) -> Result<Answer> {
    let request = manager.post(format!("{}{REPORT_PATH}", ticket.manager)).content_type("application/json");
    let request = request.header("authorization", format!("Bearer {}", ticket.token));
    let mut response = request.send(serde_json::to_vec(report)?)?;
    let body = response.body_mut().read_to_string()?;
    Ok(match response.status().as_u16() {
        // The error would quote the order.
        200 => Answer::Order(
            serde_json::from_str(&body).or_else(|_| bail!("its order is for another version of the agent"))?,
        ),
        204 => Answer::Nothing,
        429 => Answer::Later,
        403 => Answer::Dismissed(body),
        status => bail!("it answered {status} {body}"),
    })
}
