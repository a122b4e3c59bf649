#include "actors/runtime/executor.hpp"

#include <pthread.h>

#include <atomic>
#include <deque>
#include <thread>

#include "actors/runtime/caf.hpp"
#include "actors/runtime/hand_off.hpp"

namespace troupe {
namespace {

// Waking a sleeping core takes tens of microseconds, about as long as a cheap generation. So a
// thread whose jobs have been arriving quickly polls this long before it sleeps.
constexpr Duration poll_time = 200us;

// A yield is a system call, which slows the other thread of a core and notices a job late.
constexpr int spins_per_yield = 256;

thread_local caf::execution_unit* this_threads_unit = nullptr;

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

class JobQueue {
public:
  void push(std::function<void()> job) {
    {
      const std::scoped_lock lock(mutex_);
      jobs_.push_back(std::move(job));
      has_jobs_ = true;
    }
    arrived_.notify_one();
  }

  std::function<void()> pop() {
    const Instant start = Clock::now();
    while (polling_ && !has_jobs_ && Clock::now() - start < poll_time) {
      for (int spin = 0; spin < spins_per_yield && !has_jobs_; ++spin) {
        relax();
      }
      if (!has_jobs_) {
        std::this_thread::yield();
      }
    }
    std::unique_lock lock(mutex_);
    arrived_.wait(lock, [this] { return !jobs_.empty(); });
    polling_ = Clock::now() - start < poll_time;
    std::function<void()> job = std::move(jobs_.front());
    jobs_.pop_front();
    has_jobs_ = !jobs_.empty();
    return job;
  }

private:
  std::mutex mutex_;
  std::condition_variable arrived_;
  std::deque<std::function<void()>> jobs_;
  std::atomic<bool> has_jobs_ = false;
  bool polling_ = false;
};

/// An empty job ends the thread.
class ThreadExecutor final : public Executor {
public:
  explicit ThreadExecutor(std::shared_ptr<JobQueue> queue) : queue_(std::move(queue)) {}
  ThreadExecutor(const ThreadExecutor&) = delete;
  ThreadExecutor& operator=(const ThreadExecutor&) = delete;
  ~ThreadExecutor() override { queue_->push(nullptr); }

  void post(std::function<void()> job) override { queue_->push(std::move(job)); }

private:
  std::shared_ptr<JobQueue> queue_;
};

void run_jobs(caf::actor_system& system, JobQueue& queue) {
  HandOff hand_off(system);
  this_threads_unit = &hand_off;
  while (auto job = queue.pop()) {
    job();
    job = nullptr;
    hand_off.run_woken_actors();
  }
  this_threads_unit = nullptr;
}

}  // namespace

std::unique_ptr<Executor> Threads::make(caf::actor_system& system, const std::string& name) {
  auto queue = std::make_shared<JobQueue>();
  const std::scoped_lock lock(census_->mutex);
  std::thread([&system, name, queue, census = census_] {
    ::pthread_setname_np(::pthread_self(), name.substr(0, 15).c_str());
    run_jobs(system, *queue);
    const std::scoped_lock ending(census->mutex);
    --census->running;
    census->changed.notify_all();
  }).detach();
  ++census_->running;
  return std::make_unique<ThreadExecutor>(std::move(queue));
}

bool Threads::wait_for_all(Duration limit) {
  std::unique_lock lock(census_->mutex);
  return census_->changed.wait_for(lock, limit, [this] { return census_->running == 0; });
}

caf::execution_unit* current_execution_unit() { return this_threads_unit; }

}  // namespace troupe
