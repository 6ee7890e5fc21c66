#include "engine/engine.h"

#include <atomic>
#include <chrono>
#include <exception>
#include <thread>
#include <utility>

#include "engine/scheduler/scheduler.h"

namespace reprise {

// The engine thread, and all that it owns.
class Engine::Loop {
public:
    Loop(std::unique_ptr<Backend> backend, const EngineOptions& options)
        : backend_(std::move(backend)),
          inbox_(std::make_shared<Inbox>(options.slots + options.queue)),
          scheduler_(*backend_, options, *inbox_, std::chrono::steady_clock::now),
          thread_([this] { run(); }) {}

    ~Loop() {
        stopping_ = true;
        inbox_->wake();
        thread_.join();
    }

    [[nodiscard]] int context() const { return scheduler_.limits().context; }
    [[nodiscard]] Inbox& inbox() const { return *inbox_; }

private:
    void run() {
        while (!stopping_) {
            try {
                if (!scheduler_.step()) inbox_->sleep();
            } catch (const std::exception& error) {
                scheduler_.fail_all(error.what());
            }
        }
        scheduler_.shut_down();
    }

    std::unique_ptr<Backend> backend_;
    std::shared_ptr<Inbox> inbox_;
    Scheduler scheduler_;
    std::atomic<bool> stopping_ = false;
    std::thread thread_;
};

Engine::Engine(std::unique_ptr<Backend> backend, const EngineOptions& options)
    : loop_(std::make_unique<Loop>(std::move(backend), options)) {}

Engine::~Engine() = default;

int Engine::context() const {
    return loop_->context();
}

std::unique_ptr<Generation> Engine::submit(GenerationRequest request) {
    if (request.prompt.empty()) throw std::invalid_argument("The prompt is empty.");
    if (std::ssize(request.prompt) >= context()) {
        throw ContextLengthExceeded(context(), std::to_string(request.prompt.size()));
    }
    return loop_->inbox().submit(std::move(request), std::chrono::steady_clock::now());
}

}  // namespace reprise
