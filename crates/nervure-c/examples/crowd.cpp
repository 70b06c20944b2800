// Balances a thousand poles within a budget for each frame, and replays some frames: crowd assets/cartpole.onnx

#include <algorithm>
#include <cmath>
#include <iostream>
#include <stdexcept>
#include <utility>
#include <vector>

#include "nervure.h"

namespace {

void check(NervureStatus status) {
    if (status != NERVURE_OK) throw std::runtime_error(nervure_error_message());
}

// Destroys a handle at the end of its scope.
template <typename Handle, NervureStatus (*destroy)(Handle)>
struct Owned {
    Handle handle{};
    Owned() = default;
    Owned(const Owned &) = delete;
    Owned &operator=(const Owned &) = delete;
    ~Owned() { destroy(handle); }
};

struct Cart {
    struct {
        float position, speed, angle, spin;
    } senses;
    int64_t pushes_right;

    void step() {
        const float seconds = 0.02f, push = pushes_right ? 9.1f : -9.1f;
        const float turn = 15.8f * std::sin(senses.angle) - 1.6f * push * std::cos(senses.angle);
        senses.position += seconds * senses.speed;
        senses.speed += seconds * (push - 0.045f * turn);
        senses.angle += seconds * senses.spin;
        senses.spin += seconds * turn;
    }
};

// All that it takes to roll back, or to go on in another process.
struct Snapshot {
    uint64_t frame;
    std::vector<Cart> carts;
    std::vector<std::vector<char>> agents;

    Snapshot(NervureCrowd crowd, const std::vector<NervureAgent> &members, std::vector<Cart> records)
        : carts(std::move(records)) {
        check(nervure_crowd_frame(crowd, &frame));
        for (NervureAgent member : members) {
            size_t bytes;
            check(nervure_agent_save(member, nullptr, 0, &bytes));
            agents.emplace_back(bytes);
            check(nervure_agent_save(member, agents.back().data(), bytes, &bytes));
        }
    }

    std::vector<Cart> restore(NervureCrowd crowd, const std::vector<NervureAgent> &members) const {
        check(nervure_crowd_set_frame(crowd, frame));
        for (size_t number = 0; number < members.size(); number++)
            check(nervure_agent_load(members[number], agents[number].data(), agents[number].size()));
        return carts;
    }
};

bool balance(const char *path) {
    Owned<NervureModel, nervure_model_destroy> model;
    const NervureOption threads{NERVURE_THREADS, 2, nullptr};
    check(nervure_model_load(path, &threads, 1, &model.handle));

    const NervureField input{"observation", offsetof(Cart, senses), sizeof(Cart::senses)};
    const NervureField output{"action", offsetof(Cart, pushes_right), sizeof(int64_t)};
    const NervureWiring wiring{sizeof(Cart), &input, 1, &output, 1, nullptr, 0, nullptr, 0, 0};
    Owned<NervureCrowd, nervure_crowd_destroy> crowd;
    check(nervure_crowd_create(model.handle, &wiring, &crowd.handle));

    std::vector<Cart> carts(1000);
    std::vector<NervureAgent> agents(carts.size());
    for (size_t number = 0; number < carts.size(); number++) {
        check(nervure_agent_create(crowd.handle, number, number, &agents[number]));
        carts[number].senses.angle = 1e-4f * number - 0.05f;
    }

    // Counted in work, a budget gives every machine the same schedule.
    const NervureBudget budget{NERVURE_MULTIPLY_ADDS, 10'000'000};
    size_t decisions = 0;
    const auto play = [&](int frames) {
        for (int frame = 0; frame < frames; frame++) {
            NervureReport report;
            check(nervure_crowd_run(crowd.handle, carts.data(), carts.size(), budget, &report));
            decisions += report.served;
            for (Cart &cart : carts) cart.step();
        }
    };
    play(90);
    const Snapshot snapshot(crowd.handle, agents, carts);
    play(10);
    const std::vector<Cart> predicted = std::exchange(carts, snapshot.restore(crowd.handle, agents));
    play(10);
    const auto is_alike = [](const Cart &a, const Cart &b) { return a.senses.angle == b.senses.angle; };
    if (!std::equal(carts.begin(), carts.end(), predicted.begin(), is_alike))
        throw std::runtime_error("the replay went another way");

    const auto is_up = [](const Cart &cart) { return std::abs(cart.senses.angle) < 0.2f; };
    const size_t standing = std::count_if(carts.begin(), carts.end(), is_up);
    std::cout << standing << " poles stand after " << decisions << " decisions\n";
    return standing == carts.size();
}

} // namespace

int main(int argc, char **argv) try {
    return balance(argc > 1 ? argv[1] : "assets/cartpole.onnx") ? 0 : 1;
} catch (const std::exception &error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
}
