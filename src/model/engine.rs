//! Runs the graph in ONNX Runtime, remembering the keys and values of the tokens that it saw last.

use std::path::Path;

use nix::libc;
use ort::environment::Environment;
use ort::logging::LogLevel;
use ort::memory::Allocator;
use ort::session::{IoBinding, Session};
use ort::value::Tensor;

use super::choose::shared_prefix;
use super::convert::{LAST_POSITION, LENGTH, LOGITS, TOKENS, kv_names};
use super::manifest::Shape;

/// Tokens per run. Working memory grows with it, and speed hardly does beyond it.
const BATCH: usize = 64;

pub struct Engine {
    binding: IoBinding,
    session: Session,
    /// The tokens whose keys and values are in the bound buffers.
    seen: Vec<u32>,
    /// How many tokens it has run.
    pub computed: usize,
}

impl Engine {
    pub fn load(environment: &Environment, graph: &Path, shape: Shape) -> ort::Result<Self> {
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        let session = Session::builder(environment)?
            .with_log_level(LogLevel::Error)?
            // An explicit count also stops the runtime from pinning its threads to cores.
            .with_intra_threads(threads)?
            // A pattern is kept for each length of input, and lengths rarely repeat.
            .with_memory_pattern(false)?
            .commit_from_file(graph)?;
        let mut binding = session.create_binding()?;
        let allocator = Allocator::default();
        // With one buffer as both past and present, attention appends in place and copies nothing.
        for (past, present) in (0..shape.layers).flat_map(kv_names) {
            let mut buffer = Tensor::<f32>::new(&allocator, [1, shape.kv_heads, shape.context, shape.head_size])?;
            release_zeroed(buffer.extract_tensor_mut().1);
            binding.bind_input(past, &buffer)?;
            binding.bind_output(present, buffer)?;
        }
        binding.bind_output(LOGITS, Tensor::<f32>::new(&allocator, [1, shape.vocabulary])?)?;
        Ok(Self { binding, session, seen: Vec::new(), computed: 0 })
    }

    /// Scores the token after `tokens`, computing only what they don't share with the previous call.
    pub fn logits(&mut self, tokens: &[u32]) -> ort::Result<Vec<f32>> {
        // The last token is always run, since its logits aren't kept.
        self.seen.truncate(shared_prefix(&self.seen, tokens).min(tokens.len().saturating_sub(1)));
        let mut logits = Vec::new();
        for batch in tokens[self.seen.len()..].chunks(BATCH) {
            logits = self.append(batch)?;
        }
        Ok(logits)
    }

    fn append(&mut self, batch: &[u32]) -> ort::Result<Vec<f32>> {
        let length = (self.seen.len() + batch.len()) as i32;
        let tokens: Vec<i64> = batch.iter().map(|&token| token.into()).collect();
        self.binding.bind_input(TOKENS, &Tensor::from_array(([1, batch.len()], tokens))?)?;
        self.binding.bind_input(LENGTH, &Tensor::from_array(([1], vec![length]))?)?;
        self.binding.bind_input(LAST_POSITION, &Tensor::from_array(([1], vec![length - 1]))?)?;
        let outputs = self.session.run_binding(&self.binding)?;
        let logits = outputs[LOGITS].try_extract_tensor::<f32>()?.1.to_vec();
        self.seen.extend(batch);
        self.computed += batch.len();
        Ok(logits)
    }
}

/// Hands a buffer of zeros back to the kernel, so that memory grows with the tokens in use.
/// `ort` writes to every page of a new tensor, which would make the whole context resident at once.
fn release_zeroed(buffer: &mut [f32]) {
    /// A whole number of pages, on every page size that Linux uses for these processors.
    #[repr(C, align(65536))]
    struct Pages([u8; 65536]);
    // SAFETY: any bytes are valid as `Pages` and as `f32`, and the range is borrowed exclusively.
    // Released heap pages read as zero, which is what they held.
    unsafe {
        let (_, pages, _) = buffer.align_to_mut::<Pages>();
        libc::madvise(pages.as_mut_ptr().cast(), size_of_val(pages), libc::MADV_DONTNEED);
    }
}
