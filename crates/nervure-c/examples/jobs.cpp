// Lends a job system, and compiles on a loading thread, so that no frame does: jobs assets/cartpole.onnx

#include <condition_variable>
#include <future>
#include <iostream>
#include <mutex>
#include <stdexcept>
#include <thread>
#include <vector>

#include "nervure.h"

namespace {

void check(NervureStatus status) {
    if (status != NERVURE_OK) throw std::runtime_error(nervure_error_message());
}

// Stands in for an engine's job system. Any "parallel for" that waits for its jobs will do.
class JobSystem {
  public:
    explicit JobSystem(size_t threads) {
        for (size_t number = 1; number < threads; number++) workers.emplace_back([this] { serve(); });
    }

    ~JobSystem() {
        std::unique_lock lock(mutex);
        is_closed = true;
        lock.unlock();
        changed.notify_all();
        for (std::thread &worker : workers) worker.join();
    }

    size_t threads() const { return workers.size() + 1; }

    void share(size_t count, NervureTask task, void *argument) {
        std::unique_lock lock(mutex);
        // If another run has the workers, this one does its work alone.
        if (job) return;
        Job posted{task, argument, count - 1, 0};
        job = &posted;
        jobs_posted++;
        lock.unlock();
        changed.notify_all();
        task(argument);

        // Nothing is left for a worker that hasn't begun.
        lock.lock();
        job = nullptr;
        changed.wait(lock, [&] { return posted.running == 0; });
    }

    size_t jobs_posted = 0;

  private:
    struct Job {
        NervureTask task;
        void *argument;
        size_t wanted, running;
    };

    void serve() {
        std::unique_lock lock(mutex);
        while (changed.wait(lock, [&] { return is_closed || (job && job->wanted > 0); }), !is_closed) {
            Job &taken = *job;
            taken.wanted--;
            taken.running++;
            lock.unlock();
            taken.task(taken.argument);
            lock.lock();
            taken.running--;
            changed.notify_all();
        }
    }

    std::mutex mutex;
    std::condition_variable changed;
    Job *job = nullptr;
    bool is_closed = false;
    std::vector<std::thread> workers;
};

// The policy is so small that only a large batch is worth sharing out.
constexpr size_t most_rows = 16384;

// Loads and compiles. The session can then be handed to any thread.
NervureSession prepare(const char *path, NervureJobs jobs, NervureModel &model) {
    const NervureOption lent{NERVURE_JOBS, jobs.id, nullptr};
    check(nervure_model_load(path, &lent, 1, &model));

    // An example needs no data, only a shape.
    const size_t shape[] = {most_rows, 4};
    const NervureTensor example{"observation", NERVURE_F32, 2, shape, nullptr, 0};
    check(nervure_model_compile(model, &example, 1));

    NervurePort input;
    check(nervure_model_port(model, NERVURE_INPUTS, 0, &input));
    std::cout << input.name << " is open along `" << input.axis_names[0] << "`\n";
    NervureSession session;
    const NervureBound bound{input.axis_names[0], false, 0, most_rows};
    check(nervure_session_create(model, &session));
    check(nervure_session_reserve_sizes(session, &bound, 1));
    return session;
}

bool play(const char *path) {
    JobSystem system(2);
    const NervureShare share = [](void *context, size_t count, NervureTask task, void *argument) {
        static_cast<JobSystem *>(context)->share(count, task, argument);
    };
    NervureJobs jobs;
    NervureModel model;
    check(nervure_jobs_create(system.threads(), share, nullptr, &system, &jobs));
    const NervureSession session = std::async(std::launch::async, prepare, path, jobs, std::ref(model)).get();

    size_t plans_before, plans_after, wrong = 0;
    check(nervure_model_plans_compiled(model, &plans_before));
    for (size_t rows = 1; rows <= most_rows; rows *= 4) {
        // Even poles lean left, and odd ones right.
        std::vector<float> observations(rows * 4);
        for (size_t row = 0; row < rows; row++) observations[row * 4 + 3] = row % 2 ? 1.0f : -1.0f;
        std::vector<int64_t> actions(rows);
        const size_t shape[] = {rows, 4};
        const NervureTensor input{"observation", NERVURE_F32, 2, shape, observations.data(), rows * 4 * sizeof(float)};
        const NervureBuffer output{"action", NERVURE_I64, actions.data(), rows * sizeof(int64_t)};
        check(nervure_session_run_into(session, &input, 1, &output, 1));
        for (size_t row = 0; row < rows; row++) wrong += actions[row] != int64_t(row % 2);
    }
    check(nervure_model_plans_compiled(model, &plans_after));
    std::cout << system.jobs_posted << " jobs posted, " << plans_after - plans_before << " plans compiled in play\n";

    check(nervure_session_destroy(session));
    check(nervure_model_destroy(model));
    check(nervure_jobs_destroy(jobs));
    return wrong == 0 && system.jobs_posted > 0 && plans_after == plans_before;
}

} // namespace

int main(int argc, char **argv) try {
    return play(argc > 1 ? argv[1] : "assets/cartpole.onnx") ? 0 : 1;
} catch (const std::exception &error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
}
