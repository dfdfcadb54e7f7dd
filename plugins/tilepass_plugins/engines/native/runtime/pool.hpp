// A persistent pool of threads that share out the indices of a loop.
#pragma once
#include <pthread.h>
#include <sched.h>

#include <atomic>
#include <cstdint>

namespace pto::host {

// The caller works too, and never waits for a worker to wake. So a loop is no slower than a serial one on a
// busy machine, and still finishes in a forked process, where the workers are gone.
class Pool {
 public:
  using Body = void (*)(void* context, int64_t index);

  void run(int threads, int64_t count, Body body, void* context) {
    // If another thread has the pool, this one does its own work.
    const bool is_shared = threads > 1 && count > 1 && !taken_.exchange(true);
    Loop loop{body, context, count, threads - 1};
    if (is_shared) publish(&loop, threads - 1);
    loop.work();
    if (!is_shared) return;
    loop_ = nullptr;
    while (visitors_ > 0) sched_yield();
    taken_ = false;
  }

 private:
  struct Loop {
    Body body;
    void* context;
    int64_t count;
    std::atomic<int> seats;
    std::atomic<int64_t> next{0};

    void work() {
      for (int64_t index; (index = next++) < count;) body(context, index);
    }
  };

  // About a tenth of a millisecond: long enough to catch a model's next launch without sleeping.
  static constexpr int kPolls = 500;

  void publish(Loop* loop, int workers) {
    for (pthread_t thread; workers_ < workers && pthread_create(&thread, nullptr, serve, this) == 0; ++workers_)
      pthread_detach(thread);
    loop_ = loop;
    pthread_mutex_lock(&mutex_);
    ++round_;
    pthread_mutex_unlock(&mutex_);
    pthread_cond_broadcast(&wake_);
  }

  static void* serve(void* self) {
    Pool& pool = *static_cast<Pool*>(self);
    for (uint64_t seen = 0;;) {
      seen = pool.await_round(seen);
      ++pool.visitors_;
      if (Loop* loop = pool.loop_; loop && loop->seats-- > 0) loop->work();
      --pool.visitors_;
    }
  }

  uint64_t await_round(uint64_t seen) {
    for (int i = 0; i < kPolls && round_ == seen; ++i) sched_yield();
    pthread_mutex_lock(&mutex_);
    while (round_ == seen) pthread_cond_wait(&wake_, &mutex_);
    pthread_mutex_unlock(&mutex_);
    return round_;
  }

  pthread_mutex_t mutex_ = PTHREAD_MUTEX_INITIALIZER;
  pthread_cond_t wake_ = PTHREAD_COND_INITIALIZER;
  std::atomic<Loop*> loop_{nullptr};
  std::atomic<uint64_t> round_{0};
  std::atomic<int> visitors_{0};  // workers that may be looking at the loop
  std::atomic<bool> taken_{false};
  int workers_ = 0;
};

}  // namespace pto::host
