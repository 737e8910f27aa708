// Annotates through NVIDIA's own header: tests/recording/test_nvtx.py builds it.
#include <nvtx3/nvToolsExt.h>
#include <stdio.h>

static nvtxEventAttributes_t saying(int type, nvtxMessageValue_t message) {
  return (nvtxEventAttributes_t){.version = NVTX_VERSION, .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE, .messageType = type,
                                 .message = message};
}

void annotate(void (*launch)(int)) {
  nvtxDomainHandle_t domain = nvtxDomainCreateA("domain");
  nvtxStringHandle_t text = nvtxDomainRegisterStringA(domain, "registered");
  nvtxEventAttributes_t registered = saying(NVTX_MESSAGE_TYPE_REGISTERED, (nvtxMessageValue_t){.registered = text});
  nvtxEventAttributes_t plain = saying(NVTX_MESSAGE_TYPE_ASCII, (nvtxMessageValue_t){.ascii = "attributes"});
  int depth = nvtxRangePushA("outer");
  nvtxRangeId_t started = nvtxRangeStartEx(&plain);
  nvtxRangePushW(L"wide é漢\U0001f600");
  launch(1);
  nvtxRangePop();
  nvtxMarkA("a mark");
  nvtxDomainRangePushEx(domain, &registered);
  launch(2);
  nvtxDomainRangePop(domain);
  printf("%d %d\n", depth, nvtxRangePop());
  launch(3);
  nvtxRangeEnd(started);
  nvtxNameCategoryA(1, "a function that hiptrace does not have");
  fflush(stdout);
}
