// The C API of Nervure. It is made from the source: UPDATE_DOCS=1 cargo test -p nervure-c header
//
// - A function that can fail returns a status, and writes its results only if that is NERVURE_OK.
// - Text is UTF-8 and ends with a zero. A pointer may be null where its count is 0, or where it says so.
// - No pointer of yours is kept once a call returns, except a job system's.
// - A handle is a plain value. Once destroyed it is stale, which is an error. All zeros is no handle.
// - NervurePort, NervureReport and NervureWiring may gain fields at their ends, so zero a wiring before
//   you fill it in. The macros at the end of this file pass their sizes. No other struct will change.
// - Any number of threads can use a model at once. A session or a crowd takes one at a time.

#ifndef NERVURE_H
#define NERVURE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// On Windows, define NERVURE_SHARED if you link to the DLL, to call it with no stub in between. You may
// define NERVURE_API yourself instead.
#ifndef NERVURE_API
#if defined(_WIN32) && defined(NERVURE_SHARED)
#define NERVURE_API __declspec(dllimport)
#elif !defined(_WIN32) && defined(__GNUC__)
#define NERVURE_API __attribute__((visibility("default")))
#else
#define NERVURE_API
#endif
#endif

// How a call went. Later releases may add failures.
typedef int32_t NervureStatus;

// A model that decides for many agents, in batches and within a budget.
typedef struct NervureCrowd {
  // Opaque.
  uint64_t id;
} NervureCrowd;

// A member of a crowd. Using it counts as using the crowd.
typedef struct NervureAgent {
  // Opaque.
  uint64_t crowd;
  // Opaque.
  uint64_t id;
} NervureAgent;

// One row's or agent's place in the random numbers. Equal streams draw equal numbers.
typedef struct NervureStream {
  // Which stream it is.
  uint64_t id;
  // How many runs it has been through.
  uint64_t step;
} NervureStream;

// A model's weights and plans.
typedef struct NervureModel {
  // Opaque.
  uint64_t id;
} NervureModel;

// A field of each agent's record, which holds the agent's row of one port, byte for byte.
typedef struct NervureField {
  // The name of the input or the output.
  const char *port;
  // Where it starts in a record.
  size_t offset;
  // Its size.
  size_t bytes;
} NervureField;

// An output that becomes each agent's next input, starting from zeros.
typedef struct NervureFeedback {
  // The name of the output.
  const char *output;
  // The name of the input.
  const char *input;
} NervureFeedback;

// The type of a tensor's elements. The numbers are ONNX's.
typedef int32_t NervureType;

// A tensor that is borrowed: by Nervure from you, or the other way round.
typedef struct NervureTensor {
  // The name of its port. If it is null, the tensor's position in its list chooses the port.
  const char *name;
  // The type of its elements.
  NervureType dtype;
  // How many axes it has.
  size_t rank;
  // The size of each.
  const size_t *shape;
  // Its elements in row-major order, aligned as their type is.
  const void *data;
  // The size of all of them.
  size_t bytes;
} NervureTensor;

// How a model connects to agents, each of which has a record in an array of yours.
typedef struct NervureWiring {
  // The size of a record.
  size_t record_bytes;
  // The fields that the model reads.
  const struct NervureField *inputs;
  // How many there are.
  size_t input_count;
  // The fields that it writes. Other outputs aren't computed.
  const struct NervureField *outputs;
  // How many there are.
  size_t output_count;
  // The states that the crowd keeps for each agent.
  const struct NervureFeedback *states;
  // How many there are.
  size_t state_count;
  // Named inputs that are the same for every agent, in the shape that one agent would give.
  const struct NervureTensor *constants;
  // How many there are.
  size_t constant_count;
  // Chooses the random numbers that the model draws.
  uint64_t seed;
} NervureWiring;

// What a budget is counted in.
typedef int32_t NervureUnit;

// How much one call may do. It always does a little, so runs finish.
typedef struct NervureBudget {
  // What it is counted in.
  NervureUnit unit;
  // How many of that unit.
  uint64_t amount;
} NervureBudget;

// What a crowd did in one frame.
typedef struct NervureReport {
  // The agents that got a decision.
  size_t served;
  // The agents that got an error instead, and whose records and states are as they were.
  size_t failed;
  // The first agent that failed, or all zeros.
  struct NervureAgent first_failure;
  // The most frames by which a decision was late, counting the first agent that is still waiting.
  uint64_t longest_wait;
} NervureReport;

// A share of a run's work. It goes on until none is left, and never waits for a call that hasn't begun.
typedef void (*NervureTask)(void *argument);

// Calls `task(argument)` up to `count` times, on as many threads at once as are free, the calling one
// included. It returns, on the calling thread, when every call that began has ended, and begins none after
// that. Fewer calls are right too, or none: the calling thread then does what is left.
//
// Sessions on several threads may call it at once. It mustn't throw.
typedef void (*NervureShare)(void *context, size_t count, NervureTask task, void *argument);

// Says that nothing will use `context` again.
typedef void (*NervureRelease)(void *context);

// A job system that you have lent. The option NERVURE_JOBS gives it to any number of models.
typedef struct NervureJobs {
  // The number to give with NERVURE_JOBS.
  uint64_t id;
} NervureJobs;

// What an option sets.
typedef int32_t NervureOptionKey;

// One choice about how to load a model.
typedef struct NervureOption {
  // What it sets.
  NervureOptionKey key;
  // The value, if the key takes a number.
  uint64_t number;
  // The value, if the key takes a text.
  const char *text;
} NervureOption;

// A file of external weights, for a host that reads files for itself.
typedef struct NervureFile {
  // Its path from the model's folder.
  const char *name;
  // Its contents.
  const void *data;
  // Their size.
  size_t bytes;
} NervureFile;

// Which of a model's ports are meant.
typedef int32_t NervureSide;

// An input, an output or a variable. Its pointers last until the model's handle is destroyed.
typedef struct NervurePort {
  // Its name in the file, or an empty text.
  const char *name;
  // The type of its elements.
  NervureType dtype;
  // How many axes it has, or -1 if that depends on the run.
  int32_t rank;
  // The size of each, or -1 for one that is open, such as the batch.
  const int64_t *shape;
  // How many scales its integers have: none, one, or one for each position along `scale_axis`.
  size_t scale_count;
  // The axis along which the scales differ.
  size_t scale_axis;
  // A quantised value `q` stands for `scale * (q - zero_point)`.
  const float *scales;
  // One for each scale.
  const int64_t *zero_points;
  // The model's name for the size of each axis, such as "batch", which a NervureBound can use. It is
  // an empty text for a fixed size, and for an open one that has no name.
  const char *const *axis_names;
} NervurePort;

// The memory, the outputs and the state of one run at a time.
typedef struct NervureSession {
  // Opaque.
  uint64_t id;
} NervureSession;

// Your memory for an output.
typedef struct NervureBuffer {
  // The name of its output. If it is null, the buffer's position in its list chooses the output.
  const char *name;
  // The type of the output's elements.
  NervureType dtype;
  // Room for them, aligned as their type is.
  void *data;
  // The size of all of them, exactly.
  size_t bytes;
} NervureBuffer;

// The largest size that an open axis will have.
typedef struct NervureBound {
  // The model's name for the axis, or with `is_of_input` the input's name.
  const char *name;
  // Whether the bound is for one axis of an input, rather than for every axis with a name.
  bool is_of_input;
  // With `is_of_input`, the position of that axis.
  size_t axis;
  // The bound.
  size_t most;
} NervureBound;

// No limit: all work runs to its end.
#define NERVURE_UNLIMITED 0

// Time.
#define NERVURE_NANOSECONDS 1

// Work, which runs out at the same point on any machine. A core does some 30 million in a millisecond.
#define NERVURE_MULTIPLY_ADDS 2

// A number: how many threads a run may use, the caller's included. The default is 1.
#define NERVURE_THREADS 1

// A text: "avx512", "avx2", "neon", "simd128" or "scalar". The default is the fastest.
#define NERVURE_SIMD 2

// A number: unless it is 0, weights are rounded to 16 bits, which is faster and less exact.
#define NERVURE_HALF_WEIGHTS 3

// A text: the signature to enter a TFLite model by.
#define NERVURE_ENTRY_POINT 4

// A number: the most bytes of weights, working memory or outputs.
#define NERVURE_MEMORY_LIMIT 5

// A number: how deep subgraphs and functions may nest.
#define NERVURE_NESTING_LIMIT 6

// A number: the most nodes that inlining may make.
#define NERVURE_INLINING_LIMIT 7

// A number: the most iterations of all loops in one run.
#define NERVURE_LOOP_LIMIT 8

// A number: how many signatures' plans are kept.
#define NERVURE_MAX_SIGNATURES 9

// A number: unless it is 0, a model that was exported for a batch of 1 takes any number of rows.
#define NERVURE_ANY_BATCH 10

// A number: unless it is 0, large dense layers are computed in 8 bits, which is faster and less exact.
#define NERVURE_INT8_WEIGHTS 11

// A number: the `id` of a job system, whose threads a run uses. It and NERVURE_THREADS replace each other.
#define NERVURE_JOBS 12

// What a run takes.
#define NERVURE_INPUTS 0

// What a run gives.
#define NERVURE_OUTPUTS 1

// What a TFLite model keeps from one run to the next.
#define NERVURE_VARIABLES 2

// It worked.
#define NERVURE_OK 0

// A file couldn't be read.
#define NERVURE_IO 1

// The model is damaged or contradicts itself.
#define NERVURE_INVALID_MODEL 2

// The model may be valid, but needs something that Nervure or this CPU lacks.
#define NERVURE_UNSUPPORTED 3

// An argument doesn't fit.
#define NERVURE_INVALID_INPUT 4

// No input or output has that name or position.
#define NERVURE_UNKNOWN_KEY 5

// The model is frozen and has no plan for these inputs.
#define NERVURE_UNPLANNED 6

// A stated limit was passed, or memory ran out.
#define NERVURE_LIMIT 7

// The handle was destroyed, or never made.
#define NERVURE_STALE 8

// Another thread is using the handle.
#define NERVURE_BUSY 9

// A bug in Nervure. A session or a crowd that met it can only be destroyed.
#define NERVURE_INTERNAL 10

// A type that only a run decides, or that this API lacks, such as a sequence.
#define NERVURE_OTHER 0

// `float`.
#define NERVURE_F32 1

// `uint8_t`.
#define NERVURE_U8 2

// `int8_t`.
#define NERVURE_I8 3

// `uint16_t`.
#define NERVURE_U16 4

// `int16_t`.
#define NERVURE_I16 5

// `int32_t`.
#define NERVURE_I32 6

// `int64_t`.
#define NERVURE_I64 7

// 256 bytes: UTF-8, padded with zeros, and last its length.
#define NERVURE_TEXT 8

// A byte that is 0 or 1.
#define NERVURE_BOOL 9

// An IEEE float of 16 bits.
#define NERVURE_F16 10

// `double`.
#define NERVURE_F64 11

// `uint32_t`.
#define NERVURE_U32 12

// `uint64_t`.
#define NERVURE_U64 13

// The high 16 bits of a `float`.
#define NERVURE_BF16 16

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Adds an agent that decides every frame, and whose record is at this position in your array.
//
// The `id` chooses its random stream. Give each agent its own, and the same one on every machine.
NERVURE_API
NervureStatus nervure_agent_create(struct NervureCrowd crowd,
                                   uint64_t id,
                                   size_t record,
                                   struct NervureAgent *agent);

// Says that the agent's record has moved, as when the last record of an array fills a gap.
NERVURE_API NervureStatus nervure_agent_set_record(struct NervureAgent agent, size_t record);

// Makes the agent decide once every `frames` frames, or only on request if that is 0.
NERVURE_API NervureStatus nervure_agent_set_cadence(struct NervureAgent agent, uint32_t frames);

// Makes the agent decide once in `frames` frames: whenever the frame's number and its id are equal
// modulo `frames`. Consecutive ids are therefore spread evenly over the frames.
NERVURE_API NervureStatus nervure_agent_set_staggered(struct NervureAgent agent, uint32_t frames);

// Gives it a head start of that many frames in the queue.
NERVURE_API NervureStatus nervure_agent_set_priority(struct NervureAgent agent, uint16_t frames);

// Asks for a decision as soon as the budget allows.
NERVURE_API NervureStatus nervure_agent_request(struct NervureAgent agent);

// Returns the error of the agent's last turn, if that gave no decision.
NERVURE_API NervureStatus nervure_agent_check(struct NervureAgent agent);

// Gives its random stream, whose step counts its decisions.
NERVURE_API
NervureStatus nervure_agent_stream(struct NervureAgent agent,
                                   struct NervureStream *stream);

// Moves it to another random stream, or to another step of the same stream.
NERVURE_API
NervureStatus nervure_agent_set_stream(struct NervureAgent agent,
                                       struct NervureStream stream);

// Gives the size of its states, and copies them to `data` unless that is null. They are in the order
// that they were wired, and then come the model's variables. A new agent has no bytes.
NERVURE_API
NervureStatus nervure_agent_state(struct NervureAgent agent,
                                  void *data,
                                  size_t capacity,
                                  size_t *bytes);

// Sets its states, as from a saved game. A size of 0 resets them. With the wrong size, its turns fail.
NERVURE_API
NervureStatus nervure_agent_set_state(struct NervureAgent agent,
                                      const void *data,
                                      size_t bytes);

// Gives the size of a snapshot of it, and copies that to `data` unless it is null. The size may change
// with each frame.
//
// A snapshot holds all but the record: the id, cadence, priority, states, place in the queue, and any run
// that a budget of multiply-adds has paused. It is the same on every target, and every later release
// loads it.
NERVURE_API
NervureStatus nervure_agent_save(struct NervureAgent agent,
                                 void *data,
                                 size_t capacity,
                                 size_t *bytes);

// Restores the agent from a snapshot, made in this process or another. It keeps its record.
// Damaged bytes, or those of another model, are an error and change nothing.
NERVURE_API
NervureStatus nervure_agent_load(struct NervureAgent agent,
                                 const void *data,
                                 size_t bytes);

// Removes an agent, even in the middle of its decision.
NERVURE_API NervureStatus nervure_agent_destroy(struct NervureAgent agent);

// Checks a wiring against a model, and compiles for any number of agents. It reads the fields up to `seed`.
// In C and C++, a macro makes this a call of `nervure_crowd_create_sized`, with all of them.
NERVURE_API
NervureStatus nervure_crowd_create(struct NervureModel model,
                                   const struct NervureWiring *wiring,
                                   struct NervureCrowd *crowd);

// As `nervure_crowd_create`, for a struct of `wiring_bytes` bytes. Fields that this library lacks must be zero.
NERVURE_API
NervureStatus nervure_crowd_create_sized(struct NervureModel model,
                                         const struct NervureWiring *wiring,
                                         struct NervureCrowd *crowd,
                                         size_t wiring_bytes);

// Does one frame's work: serves the agents that have waited longest, until the budget is spent.
//
// It touches only the records of those that it serves. `report` may be null, and gets the fields up to
// `longest_wait`. In C and C++, a macro makes this a call of `nervure_crowd_run_sized`, with all of them.
NERVURE_API
NervureStatus nervure_crowd_run(struct NervureCrowd crowd,
                                void *records,
                                size_t record_count,
                                struct NervureBudget budget,
                                struct NervureReport *report);

// As `nervure_crowd_run`, for a struct of `report_bytes` bytes. Fields that this library lacks become zero.
NERVURE_API
NervureStatus nervure_crowd_run_sized(struct NervureCrowd crowd,
                                      void *records,
                                      size_t record_count,
                                      struct NervureBudget budget,
                                      struct NervureReport *report,
                                      size_t report_bytes);

// Gives the number of its next frame, which counts up from 0. Save it with the agents.
NERVURE_API NervureStatus nervure_crowd_frame(struct NervureCrowd crowd, uint64_t *frame);

// Sets the number of its next frame, as when its agents are loaded.
NERVURE_API NervureStatus nervure_crowd_set_frame(struct NervureCrowd crowd, uint64_t frame);

// Frees the memory that the crowd keeps for its largest population so far. Some of it is freed
// only in the next frame, which allocates again for the agents that remain.
NERVURE_API NervureStatus nervure_crowd_shrink(struct NervureCrowd crowd);

// Swaps in another model, wired in the same way. Agents keep each state that has the same name and
// size there. If it fails, the old model stays.
NERVURE_API
NervureStatus nervure_crowd_set_model(struct NervureCrowd crowd,
                                      struct NervureModel model);

// Frees a crowd and its agents.
NERVURE_API NervureStatus nervure_crowd_destroy(struct NervureCrowd crowd);

// Lends your job system, in which `threads` threads can work at once, the calling one included. Models
// that use it start no threads, and their results have the same bits.
//
// `context` is kept. `release` may be null. If it isn't, it is called once this handle, and each model, session
// and crowd that uses it, have been destroyed, within the call that destroys the last.
NERVURE_API
NervureStatus nervure_jobs_create(size_t threads,
                                  NervureShare share,
                                  NervureRelease release,
                                  void *context,
                                  struct NervureJobs *jobs);

// Releases a job system's handle. The models that have it go on using it.
NERVURE_API NervureStatus nervure_jobs_destroy(struct NervureJobs jobs);

// Loads an ONNX or a TFLite file, and any external weights beside it.
NERVURE_API
NervureStatus nervure_model_load(const char *path,
                                 const struct NervureOption *options,
                                 size_t option_count,
                                 struct NervureModel *model);

// Loads a model from its file's bytes, and those of any files of external weights. It copies them.
NERVURE_API
NervureStatus nervure_model_load_bytes(const void *data,
                                       size_t bytes,
                                       const struct NervureFile *files,
                                       size_t file_count,
                                       const struct NervureOption *options,
                                       size_t option_count,
                                       struct NervureModel *model);

// Compiles now every plan for inputs like these, so that no session's run on such inputs does. Any thread
// may call it, also while others run the model.
//
// The plans serve every size of an open axis, unless a node pins it. An example with null `data` and 0
// `bytes` stands for zeros. If shapes or branches depend on data, it compiles for where the example leads.
NERVURE_API
NervureStatus nervure_model_compile(struct NervureModel model,
                                    const struct NervureTensor *examples,
                                    size_t example_count);

// Gives how many plans a model has compiled so far. A rise during play shows a hitch.
NERVURE_API NervureStatus nervure_model_plans_compiled(struct NervureModel model, size_t *count);

// Completes a model's plans, and has it compile no more: other shapes then fail as unplanned.
NERVURE_API NervureStatus nervure_model_freeze(struct NervureModel model);

// Releases a model's handle. Its sessions and crowds go on working, and the last of them frees it.
NERVURE_API NervureStatus nervure_model_destroy(struct NervureModel model);

// Counts a model's inputs, outputs or variables.
NERVURE_API
NervureStatus nervure_model_port_count(struct NervureModel model,
                                       NervureSide side,
                                       size_t *count);

// Describes one of a model's inputs, outputs or variables, in the fields before `axis_names`. In C and C++,
// a macro makes this a call of `nervure_model_port_sized`, with all of them.
NERVURE_API
NervureStatus nervure_model_port(struct NervureModel model,
                                 NervureSide side,
                                 size_t position,
                                 struct NervurePort *port);

// As `nervure_model_port`, for a struct of `port_bytes` bytes. Fields that this library lacks become zero.
NERVURE_API
NervureStatus nervure_model_port_sized(struct NervureModel model,
                                       NervureSide side,
                                       size_t position,
                                       struct NervurePort *port,
                                       size_t port_bytes);

// Runs a model, and points each of `outputs` at the result that it names. Set only the name of
// each, and zero the rest. The results belong to the session, and last until it next runs,
// reserves or has its state set.
NERVURE_API
NervureStatus nervure_session_run(struct NervureSession session,
                                  const struct NervureTensor *inputs,
                                  size_t input_count,
                                  struct NervureTensor *outputs,
                                  size_t output_count);

// Runs a model, and writes the outputs that you want straight into your own buffers.
NERVURE_API
NervureStatus nervure_session_run_into(struct NervureSession session,
                                       const struct NervureTensor *inputs,
                                       size_t input_count,
                                       const struct NervureBuffer *outputs,
                                       size_t output_count);

// Copies some inputs for a run that can outlast a frame. Any call that changes the session drops it.
NERVURE_API
NervureStatus nervure_session_submit(struct NervureSession session,
                                     const struct NervureTensor *inputs,
                                     size_t input_count);

// Goes on with the run that was submitted. Once it is finished, `outputs` are as for a plain run.
NERVURE_API
NervureStatus nervure_session_advance(struct NervureSession session,
                                      struct NervureBudget budget,
                                      struct NervureTensor *outputs,
                                      size_t output_count,
                                      bool *is_finished);

// Starts a session. Make one for each thread.
NERVURE_API
NervureStatus nervure_session_create(struct NervureModel model,
                                     struct NervureSession *session);

// Compiles and allocates now, so that no run of up to `max_rows` rows does.
NERVURE_API NervureStatus nervure_session_reserve(struct NervureSession session, size_t max_rows);

// Compiles and allocates now, so that no run within some bounds does. It is an error, which names the
// node, if a node pins one of those axes or data decides a size.
NERVURE_API
NervureStatus nervure_session_reserve_sizes(struct NervureSession session,
                                            const struct NervureBound *bounds,
                                            size_t bound_count);

// Frees a session.
NERVURE_API NervureStatus nervure_session_destroy(struct NervureSession session);

// Feeds each run's `output` back as the next run's `input`, which starts as zeros, or empty if its
// length is open. Runs then leave that input out.
NERVURE_API
NervureStatus nervure_session_feed_back(struct NervureSession session,
                                        const char *output,
                                        const char *input);

// Points `state` at what the next run will feed the input or the variable that it names. It lasts as
// an output does. Before the first run and after a reset, it gets the type NERVURE_OTHER and no data.
NERVURE_API
NervureStatus nervure_session_state(struct NervureSession session,
                                    struct NervureTensor *state);

// Copies what the next run is to feed the input or the variable that `state` names.
NERVURE_API
NervureStatus nervure_session_set_state(struct NervureSession session,
                                        const struct NervureTensor *state);

// Resets every state to zeros, and every variable to its initial value.
NERVURE_API NervureStatus nervure_session_reset_state(struct NervureSession session);

// Chooses the random numbers that the model draws, and the step to go on from. Both start as 0.
NERVURE_API
NervureStatus nervure_session_set_seed(struct NervureSession session,
                                       uint64_t seed,
                                       uint64_t step);

// Gives the step, which rises by one with each run that finishes.
NERVURE_API NervureStatus nervure_session_step(struct NervureSession session, uint64_t *step);

// Gives each row a random stream. By default a row's stream is its index, at the session's step.
NERVURE_API
NervureStatus nervure_session_set_streams(struct NervureSession session,
                                          const struct NervureStream *streams,
                                          size_t count);

// Why this thread's last failed call failed. The text lasts until another call fails.
NERVURE_API const char *nervure_error_message(void);

// The library's version, such as "0.1.0".
NERVURE_API const char *nervure_version(void);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

// A call from C or C++ has every field that this header declares.
#define nervure_model_port(...) nervure_model_port_sized(__VA_ARGS__, sizeof(NervurePort))
#define nervure_crowd_create(...) nervure_crowd_create_sized(__VA_ARGS__, sizeof(NervureWiring))
#define nervure_crowd_run(...) nervure_crowd_run_sized(__VA_ARGS__, sizeof(NervureReport))

#endif  // NERVURE_H
