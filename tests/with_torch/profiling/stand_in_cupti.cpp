// Takes the place of CUPTI, so that the real Kineto of a CUDA build runs with no GPU.
#include <cupti.h>
#include <pthread.h>
#include <unistd.h>

#include <chrono>
#include <cstring>
#include <vector>

namespace {

union Record {
  CUpti_ActivityAPI call;
  CUpti_ActivityKernel9 kernel;
};

std::vector<Record> records;
uint32_t last_id = 0;
CUpti_BuffersCallbackRequestFunc request_buffer;
CUpti_BuffersCallbackCompleteFunc complete_buffer;
CUpti_TimestampCallbackFunc now = [] {
  return static_cast<uint64_t>(std::chrono::system_clock::now().time_since_epoch().count());
};

Record& add_record() {
  return *static_cast<Record*>(std::memset(&records.emplace_back(), 0, sizeof(Record)));
}

}  // namespace

extern "C" {

// While another thread is in a call to CUDA, only a forced flush hands the buffer over.
int is_another_thread_in_a_call = 0;
int is_taken = 0;  // By another tool.

// The kernel takes as long as this call does.
void launch(int microseconds, bool is_replay) {
  CUpti_ActivityAPI call = {};
  call.kind = is_replay ? CUPTI_ACTIVITY_KIND_RUNTIME : CUPTI_ACTIVITY_KIND_DRIVER;
  call.cbid = is_replay ? +CUPTI_RUNTIME_TRACE_CBID_cudaGraphLaunch_v10000
                        : +CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel;
  call.processId = getpid();
  call.threadId = static_cast<uint32_t>(pthread_self());
  call.correlationId = ++last_id;
  call.start = now();
  usleep(microseconds);
  call.end = now();
  add_record().call = call;

  CUpti_ActivityKernel9& kernel = add_record().kernel;
  kernel.kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL;
  kernel.name = "kernel";
  kernel.correlationId = call.correlationId;
  kernel.streamId = 7;
  kernel.gridX = kernel.gridY = kernel.gridZ = kernel.blockX = kernel.blockY = kernel.blockZ = 1;
  kernel.start = call.start;
  kernel.end = call.end;
}

CUptiResult cuptiActivityFlushAll(uint32_t flags) {
  const bool is_held = is_another_thread_in_a_call && !(flags & CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
  if (records.empty() || is_held || !request_buffer) return CUPTI_SUCCESS;
  uint8_t* buffer;
  size_t size, most_records;
  request_buffer(&buffer, &size, &most_records);
  const size_t used = records.size() * sizeof(Record);
  std::memcpy(buffer, records.data(), used);
  records.clear();
  complete_buffer(nullptr, 0, buffer, size, used);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNextRecord(uint8_t* buffer, size_t used, CUpti_Activity** record) {
  uint8_t* next = *record ? reinterpret_cast<uint8_t*>(*record) + sizeof(Record) : buffer;
  if (next >= buffer + used) return CUPTI_ERROR_MAX_LIMIT_REACHED;
  *record = reinterpret_cast<CUpti_Activity*>(next);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc request,
                                           CUpti_BuffersCallbackCompleteFunc complete) {
  if (is_taken) return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
  request_buffer = request;
  complete_buffer = complete;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterTimestampCallback(CUpti_TimestampCallbackFunc clock) {
  now = clock;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext, uint32_t, size_t* dropped) {
  *dropped = 0;
  return CUPTI_SUCCESS;
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = 1;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  *device = 0;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int) { return cudaSuccess; }
CUptiResult cuptiSubscribe(CUpti_SubscriberHandle*, CUpti_CallbackFunc, void*) {
  return is_taken ? CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED : CUPTI_SUCCESS;
}

CUptiResult cuptiEnableCallback(uint32_t, CUpti_SubscriberHandle, CUpti_CallbackDomain,
                                CUpti_CallbackId) {
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetVersion(uint32_t* version) {
  *version = CUPTI_API_VERSION;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetResultString(CUptiResult, const char** text) {
  *text = "an error of the stand-in";
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t, const char** name) {
  *name = domain == CUPTI_CB_DOMAIN_DRIVER_API ? "cuLaunchKernel" : "cudaGraphLaunch_v10000";
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityPushExternalCorrelationId(CUpti_ExternalCorrelationKind, uint64_t) {
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityPopExternalCorrelationId(CUpti_ExternalCorrelationKind, uint64_t*) {
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnableRuntimeApi(CUpti_CallbackId, uint8_t) { return CUPTI_SUCCESS; }
CUptiResult cuptiActivityEnableDriverApi(CUpti_CallbackId, uint8_t) { return CUPTI_SUCCESS; }
CUptiResult cuptiActivityEnable(CUpti_ActivityKind) { return CUPTI_SUCCESS; }
CUptiResult cuptiActivityDisable(CUpti_ActivityKind) { return CUPTI_SUCCESS; }
}
