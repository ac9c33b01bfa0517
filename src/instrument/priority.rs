//! Real-time priority, for the threads between a reading and its safe command.

use thread_priority::{RealtimeThreadSchedulePolicy, ThreadPriority, ThreadSchedulePolicy};

/// Asks for real-time scheduling, and says whether it was granted. Without it a busy box only responds later.
pub fn prefer_this_thread() -> bool {
    let policy = ThreadSchedulePolicy::Realtime(RealtimeThreadSchedulePolicy::Fifo);
    thread_priority::set_thread_priority_and_policy(thread_priority::thread_native_id(), ThreadPriority::Min, policy)
        .is_ok()
}

/// Tries on a thread that ends at once.
pub fn can_have_priority() -> bool {
    std::thread::Builder::new().spawn(prefer_this_thread).is_ok_and(|thread| thread.join().unwrap_or(false))
}
