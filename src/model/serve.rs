//! The body of the model's process: confine, load, then answer questions until stdin ends.

use std::io::{self, Write};
use std::os::unix::process::CommandExt;

use super::choose::choose;
use super::engine::{self, Engine};
use super::manifest::{Manifest, TOKENIZER};
use super::protocol::{Answer, Choice, Question, Turn};
use super::vocabulary::Vocabulary;
use super::{Cache, launch, memory, sandbox};

#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error("can't confine its process ({0}); it needs a kernel with seccomp filters, and permission to install one")]
    Sandbox(io::Error),
    #[error("can't load ONNX Runtime ({0}); it needs glibc 2.28 and libstdc++")]
    Runtime(#[from] ort::LoadDynamicError),
    #[error("can't load its files ({0}); delete its folder in the cache and run `labharness model pull`")]
    Load(tokenizers::Error),
    #[error("can't run ({0}); check that the box has 2 GB of memory free")]
    Run(#[from] engine::Error),
    #[error("can't read the question ({0})")]
    Question(tokenizers::Error),
}

/// Serves the parent on stdin and stdout.
///
/// Call it before the process opens a file or starts a thread, since it closes every other descriptor.
pub fn serve(cache: Cache) -> io::Result<()> {
    if !launch::telemetry_is_off() {
        // Someone ran the command by hand. Start again as the client would have started it.
        return Err(launch::command(&cache).exec());
    }
    // A failure to start is reported as the answer, which carries its reason to whoever asked.
    let mut server = Server::start(&cache);
    for line in io::stdin().lines() {
        let line = line?;
        let answer = match &mut server {
            Ok(server) => server.answer(&line).unwrap_or_else(|fault| Answer::Failed(fault.to_string())),
            Err(fault) => Answer::Failed(fault.to_string()),
        };
        writeln!(io::stdout(), "{}", serde_json::to_string(&answer)?)?;
    }
    Ok(())
}

struct Server {
    vocabulary: Vocabulary,
    engine: Engine,
    context: usize,
    /// The last chat and its tokens. A plan asks many questions about one chat.
    chat: (Vec<Turn>, Vec<u32>),
}

impl Server {
    fn start(cache: &Cache) -> Result<Self, Fault> {
        sandbox::enter().map_err(Fault::Sandbox)?;
        let folder = cache.model();
        let shape = Manifest::read(&folder).map_err(|cause| Fault::Load(cause.into()))?.shape;
        let vocabulary = Vocabulary::load(&folder.join(TOKENIZER)).map_err(Fault::Load)?;
        memory::release_freed();
        let environment =
            ort::init_from(cache.library())?.with_telemetry(false).build().map_err(engine::Error::from)?;
        let engine = Engine::load(&environment, &folder, shape).map_err(|cause| Fault::Load(cause.into()))?;
        memory::release_freed();
        sandbox::seal().map_err(Fault::Sandbox)?;
        Ok(Self { vocabulary, engine, context: shape.context, chat: Default::default() })
    }

    fn answer(&mut self, line: &str) -> Result<Answer, Fault> {
        let Question { chat, reply, options, guess } =
            serde_json::from_str(line).map_err(|e| Fault::Question(e.into()))?;
        if chat != self.chat.0 {
            let tokens = self.vocabulary.chat(&chat).map_err(Fault::Question)?;
            self.chat = (chat, tokens);
        }
        // Each option is encoded with the reply, so that tokens break where they would in ordinary text.
        let options = options.iter().map(|option| self.vocabulary.text(&format!("{reply}{option}")));
        let options = options.collect::<Result<Vec<_>, _>>().map_err(Fault::Question)?;
        let prompt = self.chat.1.as_slice();
        let tokens = prompt.len() + options.iter().map(Vec::len).max().unwrap_or(0);
        if tokens > self.context {
            return Ok(Answer::TooLong { tokens, limit: self.context });
        }
        let before = self.engine.computed;
        let guess = self.vocabulary.text(&(reply + &guess)).map_err(Fault::Question)?;
        let choice = choose(&options, |prefix, candidates| {
            self.engine.logits(&[prompt, prefix].concat(), candidates, guess.strip_prefix(prefix).unwrap_or_default())
        })?;
        let choice = choice.map(|choice| Choice { tokens: self.engine.computed - before, ..choice });
        choice.map(Answer::Chose).ok_or_else(|| Fault::Question("it has no options".into()))
    }
}
