// Runs the cart-pole policy on its own buffers: balance assets/cartpole.onnx

#include <stdio.h>
#include <stdlib.h>

#include "nervure.h"

static void check(NervureStatus status) {
    if (status != NERVURE_OK) {
        fprintf(stderr, "error: %s\n", nervure_error_message());
        exit(EXIT_FAILURE);
    }
}

int main(int argc, char **argv) {
    NervureModel model;
    NervureSession session;
    check(nervure_model_load(argc > 1 ? argv[1] : "assets/cartpole.onnx", NULL, 0, &model));
    check(nervure_session_create(model, &session));
    check(nervure_session_reserve(session, 2));

    // One pole leans right, and the other left.
    const float observations[2][4] = {{0, 0, 0.1f, 0.5f}, {0, 0, -0.1f, -0.5f}};
    const size_t shape[] = {2, 4};
    int64_t actions[2];
    NervureTensor input = {"observation", NERVURE_F32, 2, shape, observations, sizeof observations};
    NervureBuffer output = {"action", NERVURE_I64, actions, sizeof actions};
    check(nervure_session_run_into(session, &input, 1, &output, 1));
    printf("push %s, and %s\n", actions[0] ? "right" : "left", actions[1] ? "right" : "left");

    check(nervure_session_destroy(session));
    check(nervure_model_destroy(model));
    return actions[0] == 1 && actions[1] == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
