//! The daemon's end of the model's process: starts it when needed, and never waits past a deadline.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Instant;

use super::protocol::{Answer, Choice, Question};
use super::{Cache, launch};

const MAX_ANSWER_BYTES: u64 = 64 << 10;

/// Why a question got no answer.
#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("there is no model in {}; run `labharness model pull --model {name}`, or send explicit steps", folder.display())]
    Missing { name: String, folder: PathBuf },
    #[error("can't start the model's process: {0}; check that the box has memory free and /proc mounted")]
    Spawn(io::Error),
    #[error("the model didn't answer in time and was stopped; try again when the box is less busy")]
    Hung,
    #[error("the model's process ended ({0}); check that the box has 2 GB of memory free, and try again")]
    Died(String),
    #[error("the model {0}")]
    Failed(String),
    #[error("the prompt takes {tokens} tokens and the model holds {limit}")]
    TooLong { tokens: usize, limit: usize },
}

/// A blocking client. Dropping it kills the process.
pub struct Client {
    cache: Cache,
    process: Option<Process>,
}

impl Client {
    /// Starts nothing: the first question pays for loading the model.
    pub fn new(cache: Cache) -> Self {
        Self { cache, process: None }
    }

    /// Blocks until the model answers, or kills its process at `deadline`.
    pub fn choose(&mut self, question: &Question, deadline: Instant) -> Result<Choice, ClientError> {
        self.process.take_if(|process| process.has_ended());
        let mut process = self.process.take().map_or_else(|| self.start(), Ok)?;
        let outcome = process.ask(question, deadline);
        // After any other outcome its state is unknown, so it is dropped and the next question starts afresh.
        if matches!(outcome, Ok(_) | Err(ClientError::TooLong { .. })) {
            self.process = Some(process);
        }
        outcome
    }

    pub fn is_installed(&self) -> bool {
        self.cache.is_ready()
    }

    fn start(&self) -> Result<Process, ClientError> {
        if !self.cache.is_ready() {
            return Err(ClientError::Missing { name: self.cache.model_name().into(), folder: self.cache.model() });
        }
        Process::spawn(launch::command(&self.cache)).map_err(ClientError::Spawn)
    }
}

/// A child, and a thread that does the reading and writing, either of which blocks if the child is stopped.
struct Process {
    child: Child,
    questions: Sender<String>,
    answers: Receiver<String>,
}

impl Process {
    fn spawn(mut command: Command) -> io::Result<Self> {
        let (questions, asked) = mpsc::channel();
        let (answered, answers) = mpsc::channel();
        let (started, child) = mpsc::channel();
        launch::die_with_parent(&mut command);
        // The child dies with the thread that spawned it, so that must be this one and not the caller's.
        std::thread::Builder::new().name("model".into()).spawn(move || {
            let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
            let pipes = child.as_mut().ok().and_then(|child| child.stdin.take().zip(child.stdout.take()));
            if let (Ok(()), Some((stdin, stdout))) = (started.send(child), pipes) {
                relay(asked, stdin, stdout, answered);
            }
        })?;
        Ok(Self { child: child.recv().map_err(io::Error::other)??, questions, answers })
    }

    fn has_ended(&mut self) -> bool {
        !matches!(self.child.try_wait(), Ok(None))
    }

    fn ask(&mut self, question: &Question, deadline: Instant) -> Result<Choice, ClientError> {
        // If the relay has ended, the receiver says so.
        let _ = self.questions.send(serde_json::to_string(question).expect("a question is plain text") + "\n");
        let patience = deadline.saturating_duration_since(Instant::now());
        let line = self.answers.recv_timeout(patience).map_err(|error| match error {
            RecvTimeoutError::Timeout => ClientError::Hung,
            RecvTimeoutError::Disconnected => ClientError::Died(self.stop()),
        })?;
        match serde_json::from_str(&line) {
            Ok(Answer::Chose(choice)) if choice.index < question.options.len() => Ok(choice),
            Ok(Answer::TooLong { tokens, limit }) => Err(ClientError::TooLong { tokens, limit }),
            Ok(Answer::Failed(reason)) => Err(ClientError::Failed(reason)),
            _ => Err(ClientError::Failed("gave a garbled answer and was stopped; try again".into())),
        }
    }

    /// Kills and reaps the child, and says how it ended.
    fn stop(&mut self) -> String {
        let status = self.child.kill().and_then(|()| self.child.wait());
        status.map_or_else(|error| error.to_string(), |status| status.to_string())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.stop();
    }
}

/// Trades a line for a line until either side goes away.
fn relay(questions: Receiver<String>, mut stdin: ChildStdin, stdout: ChildStdout, answers: Sender<String>) {
    let mut stdout = BufReader::new(stdout);
    for question in questions {
        let mut answer = String::new();
        let sent = stdin.write_all(question.as_bytes());
        let read = sent.and_then(|()| stdout.by_ref().take(MAX_ANSWER_BYTES).read_line(&mut answer));
        if !matches!(read, Ok(1..)) || answers.send(answer).is_err() {
            return;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
    use nix::unistd::Pid;

    use super::*;

    fn distant() -> Instant {
        Instant::now() + Duration::from_secs(600)
    }

    /// A client whose process is a shell script, and whose cache is empty.
    fn client(script: &str) -> Client {
        let mut command = Command::new("sh");
        command.args(["-c", script]);
        Client { cache: Cache::at("/nonexistent".into()), process: Some(Process::spawn(command).unwrap()) }
    }

    fn answering(answer: &str) -> Client {
        client(&format!("while read -r question; do echo '{answer}'; done"))
    }

    fn question(reply_bytes: usize) -> Question {
        Question {
            chat: Vec::new(),
            reply: "x".repeat(reply_bytes),
            options: vec!["a".into(), "b".into()],
            guess: String::new(),
        }
    }

    #[test]
    fn one_process_answers_many_questions() {
        let mut client = answering(r#"{"chose": {"index": 1, "confidence": 0.5}}"#);
        for _ in 0..3 {
            assert_eq!(
                client.choose(&question(1), distant()).unwrap(),
                Choice { index: 1, confidence: 0.5, tokens: 0 }
            );
        }
    }

    #[test]
    fn the_process_outlives_the_thread_that_first_asked() {
        let first_caller = std::thread::spawn(|| answering(r#"{"chose": {"index": 0, "confidence": 1}}"#));
        first_caller.join().unwrap().choose(&question(1), distant()).unwrap();
    }

    #[test]
    fn a_stopped_process_is_killed_even_when_the_question_overfills_the_pipe() {
        let mut client = client("kill -STOP $$");
        let pid = Pid::from_raw(client.process.as_ref().unwrap().child.id().cast_signed());
        assert!(matches!(waitpid(pid, Some(WaitPidFlag::WUNTRACED)), Ok(WaitStatus::Stopped(..))));
        assert!(matches!(client.choose(&question(1 << 20), Instant::now()), Err(ClientError::Hung)));
        assert!(!PathBuf::from(format!("/proc/{pid}")).exists());
    }

    #[test]
    fn after_a_death_the_next_question_starts_afresh() {
        let mut client = client("read -r question; exit 3");
        assert!(matches!(client.choose(&question(1), distant()), Err(ClientError::Died(_))));
        let remedy = format!("`labharness model pull --model {}`", client.cache.model_name());
        assert!(client.choose(&question(1), distant()).unwrap_err().to_string().contains(&remedy));
    }

    #[test]
    fn a_choice_that_was_not_offered_is_rejected() {
        let mut client = answering(r#"{"chose": {"index": 2, "confidence": 1}}"#);
        assert!(matches!(client.choose(&question(1), distant()), Err(ClientError::Failed(_))));
    }
}
