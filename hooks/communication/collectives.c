#include "collectives.h"

#include "../core/names.h"
#include "../core/session.h"

static uint32_t arguments_id(uint16_t epoch, const Collective *collective) {
  Fact fact = {FACT_COLLECTIVE, .numbers = {0, collective->communicator, collective->data_type, collective->peer,
                                            (int64_t)collective->count, (int64_t)collective->buffer_count,
                                            collective->captured_stack, collective->kernel}};
  uint64_t key = mix(hash_text((const char *)fact.numbers, sizeof fact.numbers), FACT_COLLECTIVE);
  return names_cached_id(epoch, key) ?: names_announce(epoch, key, fact, NULL, 0);
}

Event collective_next_event(const Call *call, const Collective *collective) {
  Event event = {.kind = KIND_COLLECTIVE};
  event.sequence = communicator_count(call, collective->communicator, collective->series, collective->peer);
  if (call->is_recorded) {
    event.name = text_id(call->epoch, collective->name);
    event.collective = arguments_id(call->epoch, collective);
  }
  return event;
}
