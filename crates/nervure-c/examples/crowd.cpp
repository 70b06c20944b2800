// Balances a thousand poles within a budget for each frame: crowd assets/cartpole.onnx

#include <algorithm>
#include <cmath>
#include <iostream>
#include <stdexcept>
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
    for (size_t number = 0; number < carts.size(); number++) {
        NervureAgent agent;
        check(nervure_agent_create(crowd.handle, number, number, &agent));
        carts[number].senses.angle = 1e-4f * number - 0.05f;
    }

    // Counted in work, a budget gives every machine the same schedule.
    const NervureBudget budget{NERVURE_MULTIPLY_ADDS, 10'000'000};
    size_t decisions = 0;
    for (int frame = 0; frame < 100; frame++) {
        NervureReport report;
        check(nervure_crowd_run(crowd.handle, carts.data(), carts.size(), budget, &report));
        decisions += report.served;
        for (Cart &cart : carts) cart.step();
    }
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
