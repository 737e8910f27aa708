// What the samples share: error checks, and a line protocol with which a test steps them.
#pragma once

#include <hip/hip_runtime.h>

#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <iostream>
#include <map>
#include <string>

#define CHECK(call) check((call), #call, __FILE__, __LINE__)

inline void check(int error, const char* call, const char* file, int line) {
  if (error == 0) return;
  fprintf(stderr, "%s:%d: %s returned %d\n", file, line, call, error);
  exit(1);
}

inline hipStream_t new_stream(unsigned flags = hipStreamNonBlocking) {
  hipStream_t stream;
  CHECK(hipStreamCreateWithFlags(&stream, flags));
  return stream;
}

inline hipEvent_t new_event() {
  hipEvent_t event;
  CHECK(hipEventCreate(&event));
  return event;
}

// Records what work submits to the stream as a graph.
inline hipGraph_t capture(hipStream_t stream, const std::function<void()>& work,
                          hipStreamCaptureMode mode = hipStreamCaptureModeGlobal) {
  hipGraph_t graph;
  CHECK(hipStreamBeginCapture(stream, mode));
  work();
  CHECK(hipStreamEndCapture(stream, &graph));
  return graph;
}

inline hipGraphExec_t instantiate(hipGraph_t graph) {
  hipGraphExec_t executable;
  CHECK(hipGraphInstantiate(&executable, graph, nullptr, nullptr, 0));
  return executable;
}

// Loads libraries/module.hip, which is built beside the program.
inline hipModule_t load_module(const char* file = "module.hsaco") {
  hipModule_t module;
  CHECK(hipModuleLoad(&module, std::filesystem::canonical("/proc/self/exe").replace_filename(file).c_str()));
  return module;
}

inline hipFunction_t function_of(hipModule_t module, const char* name) {
  hipFunction_t function;
  CHECK(hipModuleGetFunction(&function, module, name));
  return function;
}

using Steps = std::map<std::string, std::function<void(long count)>>;

// Runs the steps that the arguments name, each as NAME or NAME=COUNT. With no arguments, prints "ready",
// then runs a step for each line of stdin and answers "done".
inline int run_steps(int argc, char** argv, const Steps& steps) {
  const auto run = [&](const std::string& word) {
    const size_t equals = word.find('=');
    const auto step = steps.find(word.substr(0, equals));
    if (step == steps.end()) {
      fprintf(stderr, "There is no step %s. Choose from:", word.c_str());
      for (const auto& known : steps) fprintf(stderr, " %s", known.first.c_str());
      fputc('\n', stderr);
      exit(2);
    }
    step->second(equals == std::string::npos ? 1 : atol(word.c_str() + equals + 1));
  };
  setlinebuf(stdout);
  for (int index = 1; index < argc; index++) run(argv[index]);
  if (argc > 1) return 0;
  puts("ready");
  for (std::string line; std::getline(std::cin, line); puts("done")) run(line);
  return 0;
}
