// The native half of Kernels.java.
#include <hip/hiprtc.h>
#include <jni.h>

#include "../sample.h"

static hipFunction_t function;

static std::string text_of(JNIEnv* jvm, jstring string) {
  std::string text(jvm->GetStringUTFLength(string), '\0');
  jvm->GetStringUTFRegion(string, 0, jvm->GetStringLength(string), text.data());
  return text;
}

extern "C" JNIEXPORT void Java_Kernels_compile(JNIEnv* jvm, jclass, jstring source, jstring kernel) {
  hiprtcProgram program;
  CHECK(hiprtcCreateProgram(&program, text_of(jvm, source).c_str(), "kernels.hip", 0, nullptr, nullptr));
  CHECK(hiprtcCompileProgram(program, 0, nullptr));
  size_t bytes;
  CHECK(hiprtcGetCodeSize(program, &bytes));
  static std::string code(bytes, '\0');
  CHECK(hiprtcGetCode(program, code.data()));
  hipModule_t module;
  CHECK(hipModuleLoadData(&module, code.data()));
  function = function_of(module, text_of(jvm, kernel).c_str());
}

extern "C" JNIEXPORT void Java_Kernels_launchOnOwnStream(JNIEnv*, jclass, jint count) {
  const hipStream_t stream = new_stream();
  while (count--) CHECK(hipModuleLaunchKernel(function, 6, 1, 1, 64, 1, 1, 0, stream, nullptr, nullptr));
  CHECK(hipStreamSynchronize(stream));
}
