#include "call_frames.h"

#include <string.h>

#include "../core/names.h"

#define CACHED_RULES (1 << 14)
#define MAX_REMEMBERED_ROWS 8
// The only form of .eh_frame_hdr that linkers write: version 1, then a table of pairs of 32-bit offsets.
#define SORTED_TABLE_HEADER "\x01\x1b\x03\x3b"

enum { RBP = 6, RSP = 7, RETURN_ADDRESS = 16 };
enum { OP_DEREF = 0x06, OP_BREG_RBP = 0x70 + RBP };
// DWARF's DW_CFA_ instructions. The last three keep an operand in their low six bits.
enum { NOP, ADVANCE_1 = 2, ADVANCE_2, ADVANCE_4, OFFSET_EXTENDED, RESTORE_EXTENDED, UNDEFINED, SAME_VALUE, REGISTER,
       REMEMBER_STATE, RESTORE_STATE, DEF_CFA, DEF_CFA_REGISTER, DEF_CFA_OFFSET, DEF_CFA_EXPRESSION, EXPRESSION,
       OFFSET_EXTENDED_SF, GNU_ARGS_SIZE = 0x2e, ADVANCE = 0x40, OFFSET = 0x80, RESTORE = 0xc0 };

typedef struct { const uint8_t *at, *end; } Cursor;

typedef struct {
  uint8_t cfa;
  bool is_outermost;
  int64_t cfa_offset, rbp_offset;
} Row;

typedef struct {
  int64_t data_factor;
  uint64_t code_factor, bytes_to_go;
  Row row, remembered[MAX_REMEMBERED_ROWS];
  int remembered_count;
} Machine;

static uint64_t take_bytes(Cursor *cursor, size_t bytes) {
  uint64_t value = 0;
  memcpy(&value, cursor->at, bytes);
  cursor->at += bytes;
  return value;
}

static int64_t take_leb128(Cursor *cursor, bool is_signed) {
  uint64_t value = 0, byte, shift = 0;
  do {
    byte = *cursor->at++;
    value |= (byte & 0x7f) << shift;
    shift += 7;
  } while (byte & 0x80 && shift < 56);
  return (int64_t)(is_signed && byte & 0x40 ? value | UINT64_MAX << shift : value);
}

static int64_t take_unsigned(Cursor *cursor) { return take_leb128(cursor, false); }

static Cursor take_block(Cursor *cursor) {
  int64_t bytes = take_unsigned(cursor);
  cursor->at += bytes;
  return (Cursor){cursor->at - bytes, cursor->at};
}

static size_t pointer_bytes(uint8_t encoding) { return (encoding & 7) == 2 ? 2 : (encoding & 7) == 3 ? 4 : 8; }

static void save_register(Row *row, int64_t number, int64_t offset) {
  if (number == RBP) row->rbp_offset = offset;
}

static uint8_t cfa_from(int64_t number) { return number == RSP ? CFA_FROM_RSP : number == RBP ? CFA_FROM_RBP : CFA_UNKNOWN; }

static void define_cfa_by_expression(Row *row, Cursor expression) {
  row->cfa = CFA_UNKNOWN;
  if (*expression.at++ != OP_BREG_RBP) return;
  row->cfa_offset = take_leb128(&expression, true);
  if (expression.at + 1 == expression.end && *expression.at == OP_DEREF) row->cfa = CFA_SAVED;
}

// Runs the program up to the address. False if it has an instruction that compilers do not write.
static bool run(Machine *machine, Cursor program) {
  Row *row = &machine->row;
  while (program.at < program.end) {
    uint8_t byte = *program.at++, instruction = byte & 0xc0 ?: byte;
    int64_t operand = byte & 0x3f;
    switch (instruction) {
      case ADVANCE_1: case ADVANCE_2: case ADVANCE_4:
        operand = (int64_t)take_bytes(&program, 1u << (instruction - ADVANCE_1));
        // fall through
      case ADVANCE:
        if ((uint64_t)operand * machine->code_factor > machine->bytes_to_go) return true;
        machine->bytes_to_go -= (uint64_t)operand * machine->code_factor;
        break;
      case OFFSET_EXTENDED: case OFFSET_EXTENDED_SF:
        operand = take_unsigned(&program);
        // fall through
      case OFFSET:
        save_register(row, operand, take_leb128(&program, instruction == OFFSET_EXTENDED_SF) * machine->data_factor);
        break;
      case RESTORE: save_register(row, operand, RBP_UNCHANGED); break;
      case RESTORE_EXTENDED: case SAME_VALUE: save_register(row, take_unsigned(&program), RBP_UNCHANGED); break;
      case UNDEFINED: case REGISTER: case EXPRESSION:
        operand = take_unsigned(&program);
        save_register(row, operand, RBP_LOST);
        row->is_outermost |= operand == RETURN_ADDRESS;
        if (instruction == REGISTER) take_unsigned(&program);
        if (instruction == EXPRESSION) take_block(&program);
        break;
      case REMEMBER_STATE:
        if (machine->remembered_count == MAX_REMEMBERED_ROWS) return false;
        machine->remembered[machine->remembered_count++] = *row;
        break;
      case RESTORE_STATE:
        if (!machine->remembered_count) return false;
        *row = machine->remembered[--machine->remembered_count];
        break;
      case DEF_CFA:
        row->cfa = cfa_from(take_unsigned(&program));
        // fall through
      case DEF_CFA_OFFSET: row->cfa_offset = take_unsigned(&program); break;
      case DEF_CFA_REGISTER: row->cfa = cfa_from(take_unsigned(&program)); break;
      case DEF_CFA_EXPRESSION: define_cfa_by_expression(row, take_block(&program)); break;
      case GNU_ARGS_SIZE: take_unsigned(&program); break;
      case NOP: break;
      default: return false;
    }
  }
  return true;
}

static Cursor open_entry(const uint8_t *at) {
  Cursor entry = {at};
  uint64_t bytes = take_bytes(&entry, 4);
  return (Cursor){entry.at, entry.at + bytes};
}

// Reads what the entries of many functions share, and returns the size of their pointers, or 0.
static size_t run_common_entry(Machine *machine, Cursor entry) {
  entry.at += 5;  // its id and version
  const char *letters = (const char *)entry.at;
  entry.at += strlen(letters) + 1;
  if (*letters != 'z') return 0;
  machine->code_factor = (uint64_t)take_unsigned(&entry);
  machine->data_factor = take_leb128(&entry, true);
  take_unsigned(&entry);  // the return address's register
  Cursor data = take_block(&entry);
  size_t bytes = 8;
  while (*++letters) {
    if (!strchr("RPL", *letters)) return 0;  // such as S, a signal handler's frame
    uint8_t encoding = *data.at++;
    if (*letters == 'R') bytes = pointer_bytes(encoding);
    if (*letters == 'P') data.at += pointer_bytes(encoding);
  }
  return run(machine, entry) ? bytes : 0;
}

static FrameRule read_rule(const uint8_t *header, uintptr_t address) {
  const FrameRule unknown = {.cfa = CFA_UNKNOWN};
  if (memcmp(header, SORTED_TABLE_HEADER, 4)) return unknown;
  const struct { int32_t start, entry; } *table = (const void *)(header + 12);
  int64_t wanted = (int64_t)(address - (uintptr_t)header);
  size_t low = 0, high = *(const uint32_t *)(header + 8);
  while (low < high) {
    size_t middle = (low + high) / 2;
    if (table[middle].start <= wanted) low = middle + 1;
    else high = middle;
  }
  if (!low--) return unknown;
  Machine machine = {.bytes_to_go = (uint64_t)(wanted - table[low].start), .row.cfa = CFA_UNKNOWN};
  Cursor entry = open_entry(header + table[low].entry);
  const uint8_t *common = entry.at;
  common -= take_bytes(&entry, 4);
  size_t bytes = run_common_entry(&machine, open_entry(common));
  entry.at += bytes;  // its start
  if (!bytes || machine.bytes_to_go >= take_bytes(&entry, bytes)) return unknown;
  take_block(&entry);
  const Row *row = &machine.row;
  if (!run(&machine, entry) || row->is_outermost || row->cfa_offset != (int32_t)row->cfa_offset) return unknown;
  return (FrameRule){.cfa = row->cfa, .cfa_offset = (int32_t)row->cfa_offset,
                     .rbp_offset = row->rbp_offset == (int16_t)row->rbp_offset ? (int16_t)row->rbp_offset : RBP_LOST};
}

typedef struct {
  uintptr_t address;
  FrameRule rule;
} Search;

static int search_binary(struct dl_phdr_info *binary, size_t size, void *data) {
  (void)size;
  Search *search = data;
  if (!binary_holds(binary, search->address, PF_X)) return 0;
  const uint8_t *header = NULL;
  for (const ElfW(Phdr) *segment = binary->dlpi_phdr; segment < binary->dlpi_phdr + binary->dlpi_phnum; segment++)
    if (segment->p_type == PT_GNU_EH_FRAME) header = (const uint8_t *)(binary->dlpi_addr + segment->p_vaddr);
  // Greenlets share one stack, so what lies above the start of one has since been overwritten by the others.
  bool is_greenlet = !strncmp(basename(binary->dlpi_name), "_greenlet", strlen("_greenlet"));
  search->rule = header && !is_greenlet ? read_rule(header, search->address) : (FrameRule){.cfa = CFA_UNKNOWN};
  return 1;
}

FrameRule frame_rule_at(uintptr_t return_address) {
  // With the rule mixed into the check, a pair that two threads wrote at once matches nothing.
  static struct { _Atomic uint64_t check, rule; } cache[CACHED_RULES];
  uint64_t key = mix(return_address, names_generation), slot = key % CACHED_RULES, bits = cache[slot].rule;
  if (cache[slot].check == mix(key, bits)) return (FrameRule){.bits = bits};
  // The instruction after a call may belong to the next function.
  Search search = {.address = return_address - 1, .rule.bits = 0};
  dl_iterate_phdr(search_binary, &search);
  cache[slot].rule = search.rule.bits;
  cache[slot].check = mix(key, search.rule.bits);
  return search.rule;
}
